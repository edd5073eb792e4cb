"""Run the real command on small projects, and look at what it leaves."""

import json
import os
import sqlite3
import subprocess
import sys
import textwrap
import time
from contextlib import closing, suppress
from pathlib import Path

import psutil

from evo.store.directory import RunDirectory
from evo.store.reading import read_status, read_trainings

ROOT = Path(__file__).parents[1]
EVOLADDER = str(Path(sys.executable).with_name("evoladder"))
ONE_GENE = "x = { low = 0.0, high = 1.0 }"
PRELUDE = "import os, signal, subprocess, sys, time\nfrom pathlib import Path\n"


class Project:
    """A folder with search.toml and train.py, whose search is kept in `run/`."""

    def __init__(self, folder):
        self.folder = folder
        self.directory = RunDirectory.at(folder / "run")
        self._started = []

    def write(self, code=None, *, genes=ONE_GENE, evaluator="", extra="", **search):
        if code is not None:
            (self.folder / "train.py").write_text(PRELUDE + textwrap.dedent(code))
        defaults = {"metric": "loss", "direction": "minimize", "strategy": "random", "workers": 1}
        keys = [f"{k} = {json.dumps(v)}" for k, v in (defaults | search).items() if v is not None]
        tables = ["[search]", *keys, "[space.genes]", genes, "[evaluator]"]
        evaluator = evaluator or 'function = "train.py:train"'
        (self.folder / "search.toml").write_text("\n".join([*tables, evaluator, extra]))
        return self

    def command(self, *arguments, status=0, prefix=()):
        done = subprocess.run(
            [*prefix, EVOLADDER, *map(str, arguments)],
            cwd=self.folder,
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def run(self, *flags, **how):
        return self.command("run", "search.toml", "--dir", "run", *flags, **how)

    def refusal(self, *arguments):
        """The message of a command that must be refused as bad input."""
        message = self.command(
            *arguments or ("run", "search.toml", "--dir", "run"), status=2
        ).stderr
        assert "Traceback" not in message
        return message

    def start(self, *flags):
        process = subprocess.Popen(
            [EVOLADDER, "run", "search.toml", "--dir", "run", *map(str, flags)],
            cwd=self.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        self._started.append(process)
        return process

    def close(self):
        for process in self._started:
            with process:
                process.kill()

    def status(self):
        return read_status(self.directory)

    def trainings(self, status=None):
        return [r for r in read_trainings(self.directory) if status in (None, r["status"])]

    def query(self, sql, *parameters):
        if not self.directory.database.exists():
            return []
        with closing(sqlite3.connect(self.directory.database, timeout=60)) as db, db:
            return db.execute(sql, parameters).fetchall()

    def wait_for_file(self, name):
        wait_until((self.folder / name).exists)

    def survivors(self):
        """The processes that still work in this folder."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.cwd() == str(self.folder) and process.pid != os.getpid():
                    found.append(process)
        return found


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {condition}"
        time.sleep(0.04)
    return result


def write_curves_table(path, rows=150, epochs=9):
    """Made-up curves over three genes, with proxies and some diverged runs. It tests logic only."""
    import random

    rng = random.Random(0)
    curve = [f"loss@{epoch}" for epoch in range(1, epochs + 1)]
    header = ["gene:a", "gene:b", "gene:c", *curve, f"seconds@{epochs}", "proxy:p", "size"]
    lines = [",".join([*header, "seconds:proxies", "test_loss"])]
    for row in range(rows):
        a, b, c = row % 5, row // 5 % 6, row // 30
        final = (a - 2) ** 2 / 4 + abs(b - 4) / 3 + c / 5 + rng.random() / 5
        losses = [final + rng.uniform(1, 2) / epoch for epoch in range(1, epochs + 1)]
        if row % 13 == 0:
            losses[4:] = [""] * (epochs - 4)
        cells = [
            a,
            b,
            f"c{c}",
            *losses,
            rng.uniform(50, 150),
            rng.random() - final,
            row,
            0.1,
            final,
        ]
        lines.append(",".join(map(str, cells)))
    path.write_text("\n".join(lines) + "\n")
    return path
