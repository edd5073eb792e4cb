"""Searches of tables for the front of two objectives.

A trace holds the table's row of each gain to the front. A peer learns the second objective with a
training's result, as neither library takes it sooner.
"""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from pathlib import Path

import moocore
import numpy as np

from benchmarks import markdown
from benchmarks.peers import Peer, no_options
from benchmarks.protocol import CATALOGUE, Benchmark, TableSearch, read_finals, read_frame
from benchmarks.runs import Run, Trace, Traces, methods_in
from benchmarks.simulation import Simulation, config_of
from benchmarks.suites.tables import TableSuite
from evaluators.tables import Table, read_table
from evo.backends import simulated
from evo.config.config import SearchConfig
from evo.session.assembly import open_benchmark

HIDDEN = "ladder-hidden"
"""This `ladder` learns the second objective from training, though it could be known before."""
_EVERYWHERE = no_options("hardware", "nmt", "lcbench")
_POPULATIONS = {
    "hardware": {"population": 8},
    "nmt": {"population": 6},
    "lcbench": {"population": 6},
}
PEERS = {
    "optuna-tpe": Peer("optuna", "optuna_peer:tpe_front", _EVERYWHERE),
    "optuna-nsga2": Peer("optuna", "optuna_peer:nsga2_front", _POPULATIONS),
    "optuna-gp": Peer("optuna", "optuna_peer:gp_front", _EVERYWHERE),
    "mo-asha": Peer("syne-tune", "syne_tune_peer:mo_asha", {"hardware": {"eta": 32}}),
}
COST = 50.0
"""Our searches are read at this cost."""
DEVICES = ("edgegpu", "raspi4", "pixel3")
REFERENCE = 1.1
"""This is the hypervolume's corner, where each objective runs from 0, the table's best, to 1."""


@dataclass(frozen=True)
class TradeOff:
    """A benchmark's metric, which is maximised, against a column, which is minimised."""

    benchmark: Benchmark
    column: str
    is_known: bool
    """This is true if a user could have the column before training."""
    is_logarithmic: bool = False
    """If this is true, the regret and the peers' models take the column's logarithm."""


def _list_trade_offs() -> list[TradeOff]:
    file = "nb201-cifar100-hardware.csv.gz"
    hardware = replace(CATALOGUE["nb201-cifar100"], file=file, family="hardware", horizon=4 * COST)
    return [
        *(TradeOff(replace(hardware, name=name), f"{name}_ms", True) for name in DEVICES),
        *(
            TradeOff(Benchmark(n, f"{n}.csv.gz", "nmt", None, "val_bleu"), "decode_seconds", False)
            for n in ("nmt-ru-en", "nmt-sw-en")
        ),
        *(
            TradeOff(replace(table, horizon=COST), "params", True, is_logarithmic=True)
            for name, table in CATALOGUE.items()
            if name.startswith("lcbench-final-")
        ),
    ]


TRADE_OFFS = {trade_off.benchmark.name: trade_off for trade_off in _list_trade_offs()}


@cache
def read_losses(benchmark: Benchmark, data: Path) -> np.ndarray:
    """Read each row's two objectives after full training. Lower is better."""
    trade_off = TRADE_OFFS[benchmark.name]
    second = np.asarray(read_frame(benchmark, data)[trade_off.column], dtype=float)
    second = np.log(second) if trade_off.is_logarithmic else second
    return np.column_stack([-read_finals(benchmark, data), second])


def trained_by(trace: Trace, cost: float) -> np.ndarray:
    return np.asarray(trace.values, dtype=int)[np.asarray(trace.costs) <= cost]


def gap(losses: np.ndarray, trained: np.ndarray) -> float:
    """Return what the best trained row lacks of the table's best, as a mean under ten limits.

    They are the deciles of the second objective. With none under one, the median there counts.
    """
    gaps = []
    for limit in np.quantile(losses[:, 1], np.arange(1, 11) / 10):
        allowed = losses[losses[:, 1] <= limit, 0]
        found = losses[trained[losses[trained, 1] <= limit], 0]
        gaps.append((found.min() if found.size else np.nanmedian(allowed)) - np.nanmin(allowed))
    return float(np.mean(gaps))


def regret(losses: np.ndarray, trained: np.ndarray) -> float:
    """Return the share of the table's hypervolume that the trained rows lack, in percent."""
    low, high = np.nanmin(losses, axis=0), np.nanmax(losses, axis=0)
    scaled = (losses - low) / (high - low)
    whole = moocore.hypervolume(scaled[np.isfinite(scaled).all(axis=1)], ref=REFERENCE)
    found = moocore.hypervolume(scaled[trained], ref=REFERENCE) if trained.size else 0.0
    return float(100 * (1 - found / whole))


def _config(search: TableSearch, data: Path) -> SearchConfig:
    table = search.benchmark
    return config_of(
        search,
        data,
        objectives={table.metric: "maximize", TRADE_OFFS[table.name].column: "minimize"},
    )


@lru_cache(maxsize=2)
def _open_table(benchmark: Benchmark, data: Path, is_hidden: bool) -> simulated.Benchmark:
    table, trade_off = read_table(benchmark.path(data)), TRADE_OFFS[benchmark.name]
    if is_hidden or not trade_off.is_known:
        columns = dict(table.columns)
        second = columns.pop(trade_off.column)
        columns |= {f"{trade_off.column}@{e}": second for e in table.curves[benchmark.metric]}
        table = Table(columns, table.source)
    return open_benchmark(_config(TableSearch("ladder", benchmark, 0), data), table)


class Fronts(TableSuite):
    tasks = tuple(TRADE_OFFS)
    methods = ("ladder", HIDDEN)
    other_methods = ("nsga2", "random")
    peers = PEERS

    def table(self, task: str) -> Benchmark:
        return TRADE_OFFS[task].benchmark

    def plan(self, method: str, task: str, seeds: range) -> list[Run]:
        return [] if method == HIDDEN and task not in DEVICES else super().plan(method, task, seeds)

    def search(self, run: Run) -> Trace:
        table, data = self.table(run.task), self.options.data
        losses = read_losses(table, data)
        if peer := self.peer(run.method):
            trace = peer.search(self.table_search(run), data, second=losses[:, 1])
        else:
            method = "ladder" if run.method == HIDDEN else run.method
            search = TableSearch(method, replace(table, horizon=COST), run.seed)
            opened = _open_table(table, data, run.method == HIDDEN)
            trace = Simulation(search, _config(search, data), opened).advance(COST)
        points = losses[np.asarray(trace.values, dtype=int)]
        gains = [n for n, point in enumerate(points) if not (points[:n] <= point).all(axis=1).any()]
        return replace(
            trace, costs=[trace.costs[n] for n in gains], values=[trace.values[n] for n in gains]
        )

    def report(self, traces: Traces) -> Iterator[str]:
        for family, tasks in self.by_family(traces).items():
            measure, rows = gap if family == "hardware" else regret, []
            for method in methods_in(traces):
                if not all((method, task) in traces for task in tasks):
                    continue
                horizon = self.table(tasks[0]).horizon if self.peer(method) else COST
                for cost in sorted({COST, horizon}):
                    by_table = [
                        [
                            measure(
                                read_losses(self.table(task), self.options.data),
                                trained_by(trace, cost),
                            )
                            for trace in traces[method, task].values()
                        ]
                        for task in tasks
                    ]
                    seeds = min(map(len, by_table))
                    by_seed = np.mean([values[:seeds] for values in by_table], axis=0)
                    margin = f" ± {markdown.margin(by_seed):.2f}" if seeds >= 5 else ""
                    means = [f"{statistics.mean(values):.2f}" for values in by_table]
                    rows.append(
                        [
                            f"{method} ({seeds})",
                            f"{cost:g}",
                            *means,
                            f"{by_seed.mean():.2f}{margin}",
                        ]
                    )
            yield f"The {measure.__name__} on {family}:"
            yield markdown.table(["method (seeds)", "cost", *tasks, "mean"], rows)
