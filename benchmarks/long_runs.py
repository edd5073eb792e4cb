"""Time and memory of a search, its resumption and `status`, at 10,000 and 100,000 jobs."""

import argparse
import os
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

CONFIG = """
[search]
metric = "loss"
direction = "minimize"
epochs = 27
workers = 32
[space.genes]
block = { choices = ["conv", "attention"] }
width = { low = 16, high = 512, log = true }
lr = { low = 1e-4, high = 1e-1, log = true }
[evaluator]
function = "train.py:train"
"""
# It takes no time and runs in the coordinator's own process, so all that is measured is ours.
EVALUATOR = """
import math, random
async def train(job):
    rng = random.Random(job.seed)
    floor = abs(math.log10(job.config["lr"]) + 2) + 8 / job.config["width"] + rng.random() / 5
    for epoch in job.epochs:
        job.report(epoch, loss=floor + rng.uniform(1, 1.2) / epoch, train_loss=floor / epoch)
"""


@dataclass(frozen=True)
class Usage:
    seconds: float
    megabytes: float


def count(folder: Path, table: str) -> int:
    if not (folder / "run/search.db").exists():
        return 0
    with closing(sqlite3.connect(folder / "run/search.db")) as db:
        return db.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


def measure(folder: Path, arguments: list[str], until_jobs: int | None = None) -> Usage:
    """Run a command to its end, or until the search has so many jobs, and then kill it."""
    began = time.monotonic()
    quiet = subprocess.DEVNULL
    command = [sys.executable, "-m", "evo", *arguments]
    process = subprocess.Popen(command, cwd=folder, stdout=quiet, stderr=quiet)
    if until_jobs is not None:
        while count(folder, "jobs") < until_jobs:
            assert process.poll() is None, "the search ended early"
            time.sleep(0.2)
        os.kill(process.pid, signal.SIGKILL)
    _, _, usage = os.wait4(process.pid, 0)
    return Usage(time.monotonic() - began, usage.ru_maxrss / 1024)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--strategy", default="ladder")
    args = parser.parse_args()
    print("| jobs | metric rows | search | kill to next job | `status` | peak memory | database |")
    print("| --- " * 7 + "|")
    for jobs in args.jobs:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "search.toml").write_text(CONFIG)
            (folder / "train.py").write_text(EVALUATOR)
            run = ["run", "search.toml", "--dir=run", "--budget=1e9", "--strategy", args.strategy]
            search = measure(folder, run, until_jobs=jobs)
            resume = measure(folder, run, until_jobs=count(folder, "jobs") + 1)
            status = measure(folder, ["status", "run"])
            size = (folder / "run/search.db").stat().st_size / 1e6
            print(
                f"| {jobs:,} | {count(folder, 'metrics'):,} | {search.seconds:.0f} s "
                f"| {resume.seconds:.1f} s | {status.seconds:.2f} s "
                f"| {max(search.megabytes, resume.megabytes):.0f} MB | {size:.0f} MB |",
                flush=True,
            )


if __name__ == "__main__":
    main()
