"""The tables outside the common catalogue, and searches that run until their budget is spent."""

from functools import cache
from pathlib import Path
from typing import Any

from benchmarks.cache import digest, source_digest
from benchmarks.catalogue import Benchmark
from benchmarks.ours import open_table, strategy_cache
from benchmarks.protocol import WORKERS
from evo.backends.simulated import Simulation
from evo.config.config import parse_config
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


@cache
def version(strategy: str) -> str:
    """Of the strategy, and of how this package runs it."""
    here = Path(__file__).parent
    ours = source_digest(here / name for name in ("setting.py", "hyperband.py"))
    return digest(strategy_cache(strategy).version, ours)


def simulation(
    benchmark: Benchmark,
    data: Path,
    subclass: type[Strategy] | None = None,
    options: dict[str, Any] | None = None,
    **search: Any,
) -> Simulation:
    """A search with these [search] keys; `subclass` stands in for the strategy that they name."""
    tables = {
        "search": {"metric": benchmark.metric, "direction": benchmark.direction, **search},
        "space": {"name": benchmark.space},
        "evaluator": {"table": benchmark.file, "resumable": benchmark.resumable},
        "options": {search["strategy"]: options or {}},
    }
    config = parse_config(tables, benchmark.path(data).parent, benchmark.name)
    table = open_table(benchmark, data)
    return Simulation(table_scheduler(config.with_search(workers=WORKERS), table, subclass), table)
