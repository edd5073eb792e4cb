"""Our own strategies on a table or a function: the real scheduler, on its simulated clock."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from benchmarks.protocol import WORKERS, Benchmark, TableSearch
from benchmarks.runs import Trace, split_method
from evaluators.tables import lookup
from evo.backends import simulated
from evo.config.config import Carryover, SearchConfig, parse_config
from evo.core.rows import AttemptRow
from evo.engine.scheduler import Scheduler
from evo.session.assembly import open_benchmark, table_scheduler
from evo.spaces import build_space
from evo.strategies.ladder import Ladder, LadderConfig

BUDGET_PER_HORIZON = 1.2
"""Results are read before the budget ends, so that no strategy gains by knowing when that is."""


def variant_of(method: str) -> type[Ladder] | None:
    """Return a `ladder` whose config has the method's options, as in `ladder:gap=0`."""
    strategy, options = split_method(method)
    if strategy != "ladder":
        return None
    return type("Ladder", (Ladder,), {"config": LadderConfig(**options)})


def config_of(
    search: TableSearch, data: Path, space: dict[str, Any] | None = None, **keys: Any
) -> SearchConfig:
    """Make the search's config. `space` and `keys` add to its [space] and its [search]."""
    benchmark, (strategy, options) = search.benchmark, split_method(search.method)
    goal = (
        {}
        if "objectives" in keys
        else {"metric": benchmark.metric, "direction": benchmark.direction}
    )
    usual = {"strategy": strategy, "seed": search.seed, "workers": search.workers}
    tables = {
        "search": {**goal, **usual, "budget": BUDGET_PER_HORIZON * benchmark.horizon, **keys},
        "space": ({"name": benchmark.space} if benchmark.space else {}) | (space or {}),
        "evaluator": {"table": benchmark.file, "resumable": benchmark.resumable},
        "options": {} if strategy == "ladder" else {strategy: options},
    }
    return parse_config(tables, benchmark.path(data).parent, benchmark.name)


@lru_cache(maxsize=8)
def open_table(benchmark: Benchmark, data: Path) -> simulated.Benchmark:
    return open_benchmark(config_of(TableSearch("ladder", benchmark, 0), data))


class Simulation:
    """One search, which can be advanced to any cost and looked at there."""

    def __init__(
        self,
        search: TableSearch,
        config: SearchConfig,
        table: simulated.Benchmark,
        sources: Any = (),
    ) -> None:
        self.table = table
        self.scheduler = table_scheduler(
            config, table, variant_of(search.method), Carryover(sources={"advice": sources})
        )
        self.unit_seconds = table.lookup.unit_seconds / search.workers
        """This much simulated time makes a cost of one."""
        self._search = search
        self._clock = simulated.Simulation(self.scheduler, table)

    @classmethod
    def of(cls, search: TableSearch, data: Path) -> "Simulation":
        return cls(search, config_of(search, data), open_table(search.benchmark, data))

    def advance(self, cost: float) -> Trace:
        """Search up to the cost or the target, and return the rows fully trained on the way."""
        started, costs, rows, is_reached = time.process_time(), [], [], False
        history = self.scheduler.history
        # The tolerance keeps a training that ends exactly at the cost, whatever the rounding.
        while not is_reached and self._clock.step(until=(cost + 1e-9) * self.unit_seconds):
            for row in self.scheduler.take_rows():
                is_done = isinstance(row, AttemptRow) and row.status == "done"
                if is_done and row.to_epoch == self.table.lookup.epochs[-1]:
                    costs.append(self._clock.now / self.unit_seconds)
                    job = next(a.job for a in reversed(history.attempts) if a.job.id == row.job)
                    rows.append(self.table.space.row(history.candidates[job.candidate].key))
                    is_reached |= self._search.reaches_target(row.value)
        return Trace(costs, rows, time.process_time() - started, self.scheduler.jobs)


Curve = Callable[[Mapping[str, Any], Sequence[int]], Iterable[float]]
"""A curve gives a config's loss at each of the epochs."""


def search_function(
    method: str,
    seed: int,
    genes: Mapping[str, Any],
    curve: Curve,
    horizon: float,
    epochs: int = 1,
    workers: int = WORKERS,
) -> Trace:
    """Minimise a function whose epochs all cost the same, and return each improvement."""
    strategy, options = split_method(method)
    search = {"metric": "loss", "direction": "minimize", "strategy": strategy, "seed": seed}
    tables = {
        "search": search
        | {"epochs": epochs, "workers": workers, "budget": BUDGET_PER_HORIZON * horizon},
        "space": {"genes": genes},
        "evaluator": {"function": curve},
        "options": {} if strategy == "ladder" else {strategy: options},
    }
    config = parse_config(tables, Path(), method)
    started, costs, values = time.process_time(), [], []
    function = _Function(curve, epochs)
    function.scheduler = scheduler = table_scheduler(
        config, _Priced(build_space(config.space), function, True), variant_of(method)
    )
    clock = simulated.Simulation(scheduler, simulated.Benchmark(function, function, True))
    while clock.step(until=horizon * epochs / workers):
        for row in scheduler.take_rows():
            if isinstance(row, AttemptRow) and row.status == "done" and row.to_epoch == epochs:
                costs.append(clock.now * workers / epochs)
                values.append(row.value)
    return Trace(costs, values, time.process_time() - started, scheduler.jobs).improvements()


class _Function:
    """This stands in for a table's lookup on the simulated clock. An epoch takes a second."""

    scheduler: Scheduler
    has_proxies = False
    table = SimpleNamespace(replicates=None)
    known = ()

    def __init__(self, curve: Curve, epochs: int) -> None:
        self._curve = curve
        self.epochs = tuple(range(1, epochs + 1))
        self.unit_seconds = float(epochs)

    def mean_seconds(self, epoch: int) -> float:
        return float(epoch)

    def row(self, key: str) -> Mapping[str, Any]:
        """A candidate's config takes the place of its row."""
        running = (s for job in self.scheduler.running() for s in job.assignment.specs)
        return next(spec.config for spec in running if spec.key == key)

    def attributes(self, config: Mapping[str, Any]) -> dict[str, float]:
        return {}

    def train(self, config: Mapping[str, Any], start: int, end: int, replicate: int) -> lookup.Run:
        epochs = range(start + 1, end + 1)
        losses = zip(epochs, self._curve(config, epochs), strict=True)
        metrics = {epoch: {"loss": float(loss)} for epoch, loss in losses}
        return lookup.Run(metrics, end, len(epochs), failed=False)


class _Priced(simulated.Benchmark):
    def training(self, key: str, from_epoch: int, to_epoch: int) -> float:
        return (to_epoch - from_epoch) / self.lookup.unit_seconds

    def replicates(self, key: str) -> int:
        return 0

    def affordable_scores(self, usage: object, budget: float, ratio: float) -> int:
        return 0
