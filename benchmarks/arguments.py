"""The flags that the search benchmarks share."""

import argparse
import sys
from collections.abc import Iterable
from pathlib import Path

from benchmarks.catalogue import Benchmark
from benchmarks.methods import METHODS


def seed_range(text: str) -> range:
    first, _, last = text.partition("-")
    seeds = range(int(first), int(last or first) + 1)
    if not seeds:
        raise argparse.ArgumentTypeError(f"{text} holds no seed: write the lower one first")
    return seeds


def method_argument(text: str) -> str:
    if text.partition(":")[0] not in METHODS:
        raise argparse.ArgumentTypeError(f"{text} is not one of {', '.join(METHODS)}")
    return text


def search_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add("--data", type=Path, default=Path("../shared"), help="the folder that holds tables/")
    add("--seeds", type=seed_range, help="such as 0-9; by default the reporting seeds")
    add("--cached", action="store_true", help="run nothing; report the runs that are on disk")
    return parser


def available(benchmarks: Iterable[Benchmark], data: Path) -> list[Benchmark]:
    """Those whose table is there. It says why the others are skipped."""
    found = []
    for benchmark in benchmarks:
        if benchmark.path(data).exists():
            found.append(benchmark)
        else:
            reason = f"there is no {benchmark.path(data)}; see --data"
            print(f"Skipped {benchmark.name}: {reason}.", file=sys.stderr)
    return found
