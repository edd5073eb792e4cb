"""Our own strategies on a table: the real scheduler on its simulated clock, with no database."""

import importlib.util
import time
from functools import cache, lru_cache
from pathlib import Path

import grimp
from threadpoolctl import threadpool_limits

from benchmarks.cache import Cache, source_digest
from benchmarks.catalogue import Benchmark, read_frame
from benchmarks.protocol import Run, Trace
from evaluators.tables import Table, read_table
from evo.backends import simulated
from evo.config.config import SearchConfig, parse_config
from evo.core.rows import AttemptRow
from evo.session.assembly import open_benchmark, table_scheduler
from evo.strategies import STRATEGIES

BUDGET_PER_HORIZON = 1.2
"""Results are read before the budget ends, so that no strategy gains by knowing when that is."""


@cache
def strategy_cache(strategy: str) -> Cache:
    """Its version is a digest of the strategy, the simulation, and all that they import."""
    graph = grimp.build_graph("evo", "fidelity", "evaluators", cache_dir=None)
    roots = {STRATEGIES[strategy].partition(":")[0], simulated.__name__}
    roots |= graph.find_descendants("evo.spaces")  # Built-in spaces are imported by name.
    modules = roots.union(*map(graph.find_upstream_modules, roots))
    modules |= {__name__, "evo.session.assembly", "fidelity.rungs"}
    return Cache(source_digest(_file_of(module) for module in modules))


def _file_of(module: str) -> Path:
    spec = importlib.util.find_spec(module)
    assert spec and spec.origin
    return Path(spec.origin)


def _config(benchmark: Benchmark, data: Path, options: dict[str, object]) -> SearchConfig:
    tables = {
        "search": {"metric": benchmark.metric, "direction": benchmark.direction},
        "space": {"name": benchmark.space} if benchmark.space else {},
        "evaluator": {"table": benchmark.file, "resumable": benchmark.resumable},
        "options": options,
    }
    return parse_config(tables, benchmark.path(data).parent, benchmark.name)


@lru_cache(maxsize=1)
def open_table(benchmark: Benchmark, data: Path) -> simulated.Benchmark:
    table = read_table(benchmark.path(data))
    if benchmark.last_epoch_only:
        visible = read_frame(benchmark, data).columns
        table = Table({name: table.columns[name] for name in visible}, table.source)
    return open_benchmark(_config(benchmark, data, {}), table)


def config_of(run: Run, data: Path) -> SearchConfig:
    return _config(run.benchmark, data, {run.method_name: run.options}).with_search(
        strategy=run.method_name,
        seed=run.seed,
        workers=run.workers,
        budget=BUDGET_PER_HORIZON * run.horizon,
    )


def start(run: Run, data: Path) -> simulated.Simulation:
    table = open_table(run.benchmark, data)
    return simulated.Simulation(table_scheduler(config_of(run, data), table), table)


def search(run: Run, data: Path) -> Trace:
    simulation = start(run, data)
    with threadpool_limits(1):
        return follow(simulation, open_table(run.benchmark, data), run)


def follow(simulation: simulated.Simulation, table: simulated.Benchmark, run: Run) -> Trace:
    started = time.process_time()
    costs: list[float] = []
    values: list[float] = []
    while not (values and run.reaches_target(values[-1])) and simulation.step():
        cost = run.workers * simulation.now / table.lookup.unit_seconds
        if cost > run.horizon:
            break
        for row in simulation.scheduler.take_rows():
            done = isinstance(row, AttemptRow) and row.status == "done"
            if done and row.to_epoch == table.lookup.epochs[-1]:
                costs.append(cost)
                values.append(row.value)
    return Trace(costs, values, time.process_time() - started, simulation.scheduler.jobs)
