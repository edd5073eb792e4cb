"""Carry out the pickled runs that `benchmarks.methods` sends on standard input."""

import importlib
import pickle
import sys
import warnings
import zlib
from functools import partial
from pathlib import Path

import sklearn

from benchmarks.peers.clock import Clock
from benchmarks.peers.problem import read_problem
from benchmarks.peers.settings import halving_of, peer_cache, peer_of
from benchmarks.protocol import Run, Trace


def search(run: Run, data: Path) -> Trace:
    module, name = peer_of(run).driver.split(":")
    problem = read_problem(run.benchmark, data)
    # A family's tables often share their rows. With one seed for all, a slow peer's few runs
    # would be lucky or unlucky on all of them at once.
    seed = zlib.crc32(f"{run.benchmark.name} {run.seed}".encode()) >> 1
    with warnings.catch_warnings(action="ignore"):
        driver = getattr(importlib.import_module(f"benchmarks.peers.{module}"), name)
        return Clock(run, problem, driver(problem, halving_of(run), seed)).search()


def main() -> None:
    runs, data = pickle.load(sys.stdin.buffer)
    sklearn.set_config(assume_finite=True, skip_parameter_validation=True)  # Only quicker.
    for done, run in enumerate(runs):
        print(f"{len(runs) - done} to go: {run.method} on {run.benchmark.name}", file=sys.stderr)
        peer_cache(run).fetch(run, partial(search, data=data))


if __name__ == "__main__":
    main()
