"""One search, killed again and again, as it changes hands between workers and ask-and-tell."""

import hashlib
import os
import random
import signal
import sqlite3
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import psutil

from benchmarks.soak.project import EPOCHS, FILES


class Soak:
    def __init__(self, folder: Path, rng: random.Random) -> None:
        self.folder = folder
        self.rng = rng
        self.search: subprocess.Popen[bytes] | None = None
        self.done: set[tuple[Any, ...]] = set()
        self.starts_checked = 0
        for name, text in FILES.items():
            (folder / name).write_text(text)

    def kill(self, victim: str) -> None:
        is_asked = victim in ("study", "shell")
        if is_asked:
            self.stop()
        if victim != "shell":
            self._give_up_jobs_that_are_out()
        starts = len(self._starts())
        self.search = self.search or self._launch([f"{victim}.py"] if is_asked else _run(1e9))
        if victim not in ("worker", "both") and self.rng.random() < 0.3:
            time.sleep(self.rng.uniform(0, 1.5))  # perhaps while it starts or resumes
        else:
            _wait_until(lambda: len(self._starts()) > starts or self._has_exited())
            time.sleep(self.rng.uniform(0, 0.3))
        assert not self._has_exited(), (self.folder / "output").read_text()
        if victim in ("worker", "both"):
            with suppress(ProcessLookupError):
                os.kill(int(self._starts()[-1][0]), signal.SIGKILL)
        if victim != "worker":
            self.stop()

    def stop(self) -> None:
        if self.search is not None:
            self.search.kill()
            self.search.wait()
            self.search = None
            self._check()

    def finish(self) -> str:
        self.stop()
        self._give_up_jobs_that_are_out()
        ((spent,),) = self._query("SELECT total(cost) FROM attempts")
        assert self._launch(_run(spent + 3)).wait() == 0, (self.folder / "output").read_text()
        self._check()
        verdicts = self._query("SELECT count(*) FROM attempts WHERE status = 'done' GROUP BY job")
        assert verdicts == [(1,)] * len(self._query("SELECT id FROM jobs")), (
            "a job is not done once"
        )
        for cost, epochs in self._query(
            """SELECT total(cost), jobs.to_epoch - jobs.from_epoch FROM attempts
            JOIN jobs ON id = job GROUP BY job"""
        ):
            assert abs(cost * EPOCHS - epochs) < 1e-6, "an epoch was not charged once"
        reports = self._query(
            """SELECT key, epoch, metrics.value FROM metrics JOIN trainings USING (job, attempt)
            WHERE name = 'witness'"""
        )
        assert all(value == _witness(key, epoch) for key, epoch, value in reports), "miscredited"
        statuses = Counter(status for (status,) in self._query("SELECT status FROM attempts"))
        assert set(statuses) <= {"done", "interrupted"}, statuses
        return f"attempts {dict(statuses)}, {len(reports)} epochs"

    def _give_up_jobs_that_are_out(self) -> None:
        """Only the user knows that a shell is dead, so no other way in discards what it saved."""
        waits = "SELECT * FROM search WHERE name = 'waiting_since' AND value != 'null'"
        if self.search is None and (self.folder / "run/search.db").exists() and self._query(waits):
            for (job,) in self._query("SELECT job FROM trainings WHERE status = 'running'"):
                assert self._launch(["-m", "evo", "tell", "run", str(job), "--lost"]).wait() == 0

    def _check(self) -> None:
        _wait_until(lambda: not self._orphans())
        if not (self.folder / "run/search.db").exists():
            return
        assert self._query("PRAGMA integrity_check") == [("ok",)]
        assert not self._query("PRAGMA foreign_key_check")
        for (name,) in self._query("SELECT name FROM checkpoints"):
            assert (self.folder / "run/checkpoints" / name / "weights").is_file(), f"{name} is gone"
        starts = self._starts()
        finished = {(key, str(epoch)) for key, epoch, *_ in self.done}
        for _, _, last, key in starts[self.starts_checked :]:
            assert (key, last) not in finished, f"{key} was trained to epoch {last} again"
        done = set(
            self._query("SELECT key, to_epoch, job, value FROM trainings WHERE status='done'")
        )
        assert done >= self.done, f"lost: {self.done - done}"
        told = set((self.folder / "told").read_text().splitlines())
        assert not (lost := told - {f"{epoch} {key}" for key, epoch, *_ in done}), f"lost: {lost}"
        self.done, self.starts_checked = done, len(starts)

    def _launch(self, command: list[str]) -> subprocess.Popen[bytes]:
        with (self.folder / "output").open("w") as output:
            return subprocess.Popen(
                [sys.executable, *command], cwd=self.folder, stdout=output, stderr=output
            )

    def _has_exited(self) -> bool:
        return self.search is None or self.search.poll() is not None

    def _starts(self) -> list[list[str]]:
        return [line.split(" ", 3) for line in (self.folder / "starts").read_text().splitlines()]

    def _orphans(self) -> list[psutil.Process]:
        return [p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(self.folder)]

    def _query(self, sql: str) -> list[Any]:
        with closing(sqlite3.connect(self.folder / "run/search.db")) as db:
            return db.execute(sql).fetchall()


def _run(budget: float) -> list[str]:
    return ["-m", "evo", "run", "search.toml", "--dir", "run", "--budget", str(budget)]


def _witness(key: str, epochs: int) -> int:
    weights = key.encode()
    for _ in range(epochs):
        weights = hashlib.sha256(weights).digest() * 32
    return int.from_bytes(weights[:4])


def _wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "the search stalled, or left an orphan"
        time.sleep(0.01)
