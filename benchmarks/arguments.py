"""The flags that the search benchmarks share."""

import argparse
import sys
from collections.abc import Iterable
from pathlib import Path

from benchmarks.catalogue import Benchmark
from benchmarks.methods import check_method


def seed_range(text: str) -> range:
    first, _, last = text.partition("-")
    seeds = range(int(first), int(last or first) + 1)
    if not seeds:
        raise argparse.ArgumentTypeError(f"{text} holds no seed: write the lower one first")
    return seeds


def method_argument(text: str) -> str:
    try:
        check_method(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"{text}: {error}") from None
    return text


def data_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, default="../shared", help="the folder with tables/")
    return parser


def search_parser(description: str | None) -> argparse.ArgumentParser:
    parser = data_parser(description)
    add = parser.add_argument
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
