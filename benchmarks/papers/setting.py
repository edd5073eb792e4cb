"""The tables outside the common catalogue, and searches that run until their budget is spent."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from benchmarks.protocol import Benchmark, TableSearch
from benchmarks.simulation import config_of, open_table
from evo.backends.simulated import Simulation
from evo.session.assembly import table_scheduler
from evo.strategies.base import Strategy

PAPERS_RUNGS = (4, 8, 16, 32, 64, 128, 200)


def _table(name: str, space: str, resumable: bool = False) -> Benchmark:
    return Benchmark(name, f"{name}.csv.gz", "papers", space, "val_acc", resumable=resumable)


CURVES = _table("nb201-cifar10-200curves", "nb201", resumable=True)
NB101 = _table("nb101-20001cells", "nb101")
THIRTEEN_PROXIES = [
    _table(f"nb201-{name}-13proxies", "nb201") for name in ("cifar10", "imagenet16")
]


def available(benchmarks: Iterable[Benchmark], data: Path) -> list[Benchmark]:
    """List those whose table is there, and say why the others are skipped."""
    found = []
    for benchmark in benchmarks:
        if benchmark.path(data).exists():
            found.append(benchmark)
        else:
            print(f"Skipped {benchmark.name}: there is no {benchmark.path(data)}.", file=sys.stderr)
    return found


def simulation(
    search: TableSearch, data: Path, subclass: type[Strategy] | None = None, **keys: Any
) -> Simulation:
    """Make a search with these [search] keys. `subclass` stands in for its strategy."""
    table = open_table(search.benchmark, data)
    return Simulation(table_scheduler(config_of(search, data, **keys), table, subclass), table)
