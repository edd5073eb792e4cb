"""Time `evoladder report` on a search of 10,000 jobs, and weigh its page.

The search is real, and its table is made up: only the size of the run matters here.
"""

import argparse
import csv
import math
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import evo
from benchmarks import markdown
from evo.store.directory import RunDirectory
from evo.store.reading import read_status

JOBS = 10_000
EPOCHS = 27
REPEATS = 3
MOST_SECONDS, MOST_MEGABYTES = 10, 10


def large_search(folder: Path, jobs: int = JOBS) -> Path:
    """A run directory in which every job is a new candidate, with a full curve."""
    table = folder / "table.csv"
    write_table(table, jobs)
    settings = {"metric": "val_loss", "direction": "minimize", "strategy": "random", "workers": 32}
    return evo.search(None, table, **settings, budget=jobs, dir=folder / "run", progress=False).dir


def write_table(path: Path, rows: int) -> None:
    rng, epochs = random.Random(0), range(1, EPOCHS + 1)
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        genes = ["gene:lr", "gene:width", "gene:dropout", "gene:block"]
        writer.writerow([*genes, *(f"val_loss@{epoch}" for epoch in epochs)])
        for _ in range(rows):
            lr, width = 10 ** rng.uniform(-5, -1), rng.randint(16, 512)
            dropout, block = rng.random(), rng.choice(["conv", "attention", "mixer"])
            floor = 0.1 * abs(math.log10(lr) + 3) + 4 / width + 0.1 * (block == "mixer")
            curve = [round(floor + epoch**-0.5 + rng.gauss(0, 0.01), 4) for epoch in epochs]
            writer.writerow([lr, width, dropout, block, *curve])


def time_report(run: Path, out: Path) -> tuple[float, float]:
    """The whole command's seconds, on the wall and of CPU."""
    began, before = time.perf_counter(), _children_cpu()
    command = [sys.executable, "-m", "evo", "report", run, "--out", out]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began, _children_cpu() - before


def time_reading(run: Path) -> float:
    """The CPU seconds of one of the live view's readings."""
    began = time.process_time()
    read_status(RunDirectory.at(run))
    return time.process_time() - began


def _children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=JOBS)
    jobs = parser.parse_args().jobs
    with tempfile.TemporaryDirectory() as folder:
        run, out = large_search(Path(folder), jobs), Path(folder, "report.html")
        walls, cpus = zip(*(time_report(run, out) for _ in range(REPEATS)), strict=True)
        wall, cpu = statistics.median(walls), statistics.median(cpus)
        megabytes = out.stat().st_size / 1e6
        reading = statistics.median(time_reading(run) for _ in range(REPEATS))
    holds = markdown.verdict(wall < MOST_SECONDS and megabytes < MOST_MEGABYTES)
    target = f"under {MOST_SECONDS} s and {MOST_MEGABYTES} MB"
    header = ["jobs", "seconds", "CPU seconds", "MB", target, "live view's reading, CPU ms"]
    figures = [f"{wall:.1f}", f"{cpu:.1f}", f"{megabytes:.2f}", holds, f"{1000 * reading:.0f}"]
    print(markdown.table(header, [[f"{jobs:,}", *figures]]))


if __name__ == "__main__":
    main()
