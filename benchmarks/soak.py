"""Kill a real search at random moments, and check that nothing is lost, doubled or miscredited."""

import argparse
import hashlib
import os
import random
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import psutil

EPOCHS = 9
CONFIG = f"""
[search]
metric = "loss"
direction = "minimize"
epochs = {EPOCHS}
workers = 2
retries = 1000
checkpoint_limit = "200kB"
[space.genes]
x = {{ low = 0.0, high = 1.0 }}
[evaluator]
function = "train.py:train"
"""
# The weights depend on the candidate and on every epoch before, so a wrong checkpoint shows.
EVALUATOR = """
import hashlib, os, subprocess, time
helper = subprocess.Popen(["sleep", "3600"], start_new_session=True)
def train(job):
    with open("starts", "a") as starts:
        print(os.getpid(), job.epochs.start, job.epochs.stop - 1, job.key, file=starts)
    weights = (job.checkpoint / "weights").read_bytes() if job.checkpoint else job.key.encode()
    for epoch in job.epochs:
        time.sleep(0.01)
        weights = hashlib.sha256(weights).digest() * 32
        job.report(epoch, loss=job.config["x"] + 1 / epoch, witness=int.from_bytes(weights[:4]))
        with job.save() as folder:
            (folder / "weights").write_bytes(weights)
"""
VICTIMS = ("coordinator", "worker", "both")


class Soak:
    def __init__(self, folder: Path, seed: int) -> None:
        self.folder = folder
        self.rng = random.Random(seed)
        self.search: subprocess.Popen[bytes] | None = None
        self.done: set[tuple[Any, ...]] = set()
        self.starts_checked = 0
        (folder / "search.toml").write_text(CONFIG)
        (folder / "train.py").write_text(EVALUATOR)
        (folder / "starts").touch()

    def kill(self, victim: str) -> None:
        starts = len(self._starts())
        self.search = self.search or self._launch(budget=1e9)
        if victim == "coordinator" and self.rng.random() < 0.3:
            time.sleep(self.rng.uniform(0, 1.5))  # perhaps while it starts or resumes
        else:
            _wait_until(lambda: len(self._starts()) > starts or self._has_exited())
            time.sleep(self.rng.uniform(0, 0.3))
        assert not self._has_exited(), (self.folder / "output").read_text()
        if victim != "coordinator":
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
        ((spent,),) = self._query("SELECT total(cost) FROM attempts")
        assert self._launch(budget=spent + 3).wait() == 0, (self.folder / "output").read_text()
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
        self.done, self.starts_checked = done, len(starts)

    def _launch(self, budget: float) -> subprocess.Popen[bytes]:
        command = ["-m", "evo", "run", "search.toml", "--dir", "run", "--budget", str(budget)]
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


def soak(folder: Path, kills: int, seed: int) -> str:
    """Raises AssertionError at the first broken promise."""
    trial = Soak(folder.resolve(), seed)
    victims = [VICTIMS[number % len(VICTIMS)] for number in range(kills)]
    trial.rng.shuffle(victims)
    try:
        for victim in victims:
            trial.kill(victim)
        return f"{kills} kills {dict(Counter(victims))}: {trial.finish()}, all accounted for."
    finally:
        if trial.search:
            trial.search.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        print(soak(Path(folder), args.kills, args.seed))


if __name__ == "__main__":
    main()
