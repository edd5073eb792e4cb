"""Carry out the pickled runs that `benchmarks.methods` sends on standard input."""

import importlib
import pickle
import sys
import warnings
from functools import partial
from pathlib import Path

from benchmarks.peers.clock import Clock
from benchmarks.peers.problem import read_problem
from benchmarks.peers.settings import halving_of, peer_cache, peer_of
from benchmarks.protocol import Run, Trace


def search(run: Run, data: Path) -> Trace:
    module, name = peer_of(run).driver.split(":")
    driver = getattr(importlib.import_module(f"benchmarks.peers.{module}"), name)
    problem = read_problem(run.benchmark, data)
    with warnings.catch_warnings(action="ignore"):
        return Clock(run, problem, driver(problem, halving_of(run), run.seed)).search()


def main() -> None:
    runs, data = pickle.load(sys.stdin.buffer)
    for run in runs:
        peer_cache(run).fetch(run, partial(search, data=data))


if __name__ == "__main__":
    main()
