"""Our own strategies on a trade-off: the real scheduler on its simulated clock."""

import time
from functools import cache, lru_cache
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks.catalogue import Benchmark
from benchmarks.fronts.trade_offs import TRADE_OFFS
from benchmarks.ours import BUDGET_PER_HORIZON
from benchmarks.protocol import Run, Trace
from evaluators.tables import Table, read_table
from evo.backends import simulated
from evo.config.config import SearchConfig, parse_config
from evo.session.assembly import open_benchmark, table_scheduler

HIDDEN = "ladder:hidden=true"
"""With the second objective reported by training, even where it could be known before."""

_read_table = cache(read_table)


def _config(benchmark: Benchmark, data: Path) -> SearchConfig:
    objectives = {benchmark.metric: "maximize", TRADE_OFFS[benchmark.name].column: "minimize"}
    tables = {
        "search": {"objectives": objectives},
        "space": {"name": benchmark.space} if benchmark.space else {},
        "evaluator": {"table": benchmark.file, "resumable": benchmark.resumable},
    }
    return parse_config(tables, benchmark.path(data).parent, benchmark.name)


@lru_cache(maxsize=1)
def _open_table(benchmark: Benchmark, data: Path, is_hidden: bool) -> simulated.Benchmark:
    table, trade_off = _read_table(benchmark.path(data)), TRADE_OFFS[benchmark.name]
    if is_hidden or not trade_off.is_known:
        columns = dict(table.columns)
        second = columns.pop(trade_off.column)
        columns |= {f"{trade_off.column}@{e}": second for e in table.curves[benchmark.metric]}
        table = Table(columns, table.source)
    return open_benchmark(_config(benchmark, data), table)


def search(run: Run, data: Path) -> Trace:
    table = _open_table(run.benchmark, data, run.method == HIDDEN)
    config = _config(run.benchmark, data).with_search(
        strategy=run.method_name,
        seed=run.seed,
        workers=run.workers,
        budget=BUDGET_PER_HORIZON * run.horizon,
    )
    scheduler, started = table_scheduler(config, table), time.process_time()
    simulation = simulated.Simulation(scheduler, table)
    unit = table.lookup.unit_seconds / run.workers
    with threadpool_limits(1):
        while simulation.step(until=run.horizon * unit):
            scheduler.take_rows()
    full = [result.candidate for result in scheduler.history.results if result.full]
    costs = [candidate.attempts[-1].row.finished_s / unit for candidate in full]
    rows = [table.space.row(candidate.key) for candidate in full]
    return Trace(costs, rows, time.process_time() - started, scheduler.jobs)
