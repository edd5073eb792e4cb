"""Searches of tables for one objective: hyperparameters, architectures and noisy trainings.

A trace holds the rank of each improvement, at its cost in mean full trainings.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import ClassVar

import numpy as np
from scipy import stats

from benchmarks import markdown
from benchmarks.peers import PEERS, Peer, missing
from benchmarks.protocol import (
    CATALOGUE,
    GENE_FAMILIES,
    SET_ASIDE,
    Benchmark,
    Scores,
    TableSearch,
    as_ranks,
    read_finals,
    read_frame,
    select,
)
from benchmarks.runs import Run, Suite, Trace, Traces, methods_in, split_method, tasks_in

COSTS = (15, 25)
"""A method's rank is a geometric mean over these costs."""
NO_CHOICE = -1
TITLES = {
    "boosting": "LightGBM",
    "arlbench": "ARLBench",
    "opda": "OPDA",
    "lcbench": "LCBench",
    "xgboost": "XGBoost",
    "deepar": "DeepAR",
    "taskset": "TaskSet",
}

Ranks = Mapping[tuple[str, str], float]
"""Ranks are looked up by method and table."""


def _names(*families: str) -> list[str]:
    return [table.name for table in select(families)]


class TableSuite(Suite):
    """A suite whose tasks are tables, which our strategies and the peers search alike."""

    peers: ClassVar[Mapping[str, Peer]] = PEERS

    def table(self, task: str) -> Benchmark:
        return CATALOGUE[task]

    def peer(self, method: str) -> Peer | None:
        return self.peers.get(split_method(method)[0])

    def files(self, task: str) -> Sequence[Path]:
        return [self.table(task).path(self.options.data)]

    def plan(self, method: str, task: str, seeds: range) -> list[Run]:
        peer, table = self.peer(method), self.table(task)
        if peer and table.family not in peer.settings:
            return []
        if peer and peer.without_rungs and not table.has_rungs:
            return self.plan(peer.without_rungs, task, seeds)
        return super().plan(method, task, seeds)

    def setting(self, peer: str, task: str) -> str:
        return self.peer(peer).setting(peer, self.table(task).family)

    def missing_library(self, run: Run) -> str | None:
        peer = self.peer(run.method)
        return missing(peer.library) if peer and peer.library else None

    def table_search(self, run: Run) -> TableSearch:
        return TableSearch(run.method, self.table(run.task), run.seed)

    def search(self, run: Run) -> Trace:
        search, data = self.table_search(run), self.options.data
        if peer := self.peer(run.method):
            trace = peer.search(search, data)
        else:
            from benchmarks.simulation import Simulation  # DEHB's environment lacks the product.

            trace = Simulation.of(search, data).advance(search.benchmark.horizon)
        return as_ranks(trace, search.benchmark, read_finals(search.benchmark, data))

    def scores(self, traces: Traces, tasks: Sequence[str]) -> dict[str, list[Scores]]:
        """Score the methods that ran on every one of these tables, so that their means compare."""
        tables = [self.table(task) for task in tasks]
        return {
            method: [
                Scores(table, read_finals(table, self.options.data), traces[method, task].values())
                for task, table in zip(tasks, tables, strict=True)
            ]
            for method in methods_in(traces)
            if tasks and all((method, task) in traces for task in tasks)
        }

    def by_family(self, traces: Traces) -> dict[str, list[str]]:
        families: dict[str, list[str]] = {}
        for task in tasks_in(traces):
            families.setdefault(self.table(task).family, []).append(task)
        return families


def _with_seeds(method: str, by_table: Sequence[Scores]) -> str:
    return markdown.with_seeds(method, [len(scores.traces) for scores in by_table])


def _rank(by_table: Sequence[Scores], *costs: float) -> float:
    return geometric_mean(scores.rank(*costs) for scores in by_table)


def over_best_rival(ranks: Ranks, method: str, tables: Sequence[str]) -> tuple[float, str] | None:
    """Divide the method's rank by that of the best peer that ran on all tables, and name it."""
    means = {
        name: geometric_mean(ranks[name, table] for table in tables)
        for name in (method, *PEERS)
        if tables and all((name, table) in ranks for table in tables)
    }
    own = means.pop(method, None)
    if own is None or not means:
        return None
    best = min(means, key=means.__getitem__)
    return own / means[best], best


class Tables(TableSuite):
    """This suite has seven families of hyperparameter tables, and NAS-Bench-201."""

    tasks = _names(*GENE_FAMILIES, "nb201")
    set_aside = SET_ASIDE
    other_methods = ("rea", "mpenas", "hotnas")

    def report(self, traces: Traces) -> Iterator[str]:
        families = self.by_family(traces)
        cells = families.pop("nb201", None)
        if families:
            yield from self._hyperparameters(traces, families)
        if cells:
            yield from self._cells(traces, cells)

    def _hyperparameters(self, traces: Traces, families: Mapping[str, list[str]]) -> Iterator[str]:
        panels = {TITLES[family]: self.scores(traces, tasks) for family, tasks in families.items()}
        rows = []
        for method in methods_in(traces):
            found = {title: panel[method] for title, panel in panels.items() if method in panel}
            if means := {title: _rank(by_table, *COSTS) for title, by_table in found.items()}:
                name = _with_seeds(method, [s for by_table in found.values() for s in by_table])
                cells = [f"{means[title]:.1f}" if title in means else "" for title in panels]
                rows.append(
                    [name, *cells, f"{geometric_mean(means.values()):.1f}" if all(cells) else ""]
                )
        yield "Rank, as a geometric mean over a family's tables and costs 15 and 25:"
        yield markdown.table(["method (seeds)", *panels, "all"], rows)
        ranks = {
            (method, task): _rank(by_table, *COSTS)
            for tasks in families.values()
            for task in tasks
            for method, by_table in self.scores(traces, [task]).items()
        }
        for method in methods_in(traces):
            if method.startswith("ladder"):
                yield from _against_rivals(ranks, method, families)

    def _cells(self, traces: Traces, tasks: Sequence[str]) -> Iterator[str]:
        rows = []
        for method, by_table in self.scores(traces, tasks).items():
            cells = [
                " / ".join(f"{s.values_at(cost).mean():.2f}" for s in by_table) for cost in (25, 50)
            ]
            costs = [
                markdown.cost(scores.median_cost_to(table.published), table.horizon)
                for scores, table in zip(by_table, map(self.table, tasks), strict=True)
            ]
            rows.append([_with_seeds(method, by_table), *cells, " / ".join(costs)])
        yield f"Mean validation accuracy on {' / '.join(tasks)}:"
        header = ["method (seeds)", "at cost 25", "at cost 50", "median cost to MPENAS's result"]
        yield markdown.table(header, rows)


def _against_rivals(ranks: Ranks, method: str, families: Mapping[str, list[str]]) -> Iterator[str]:
    def cell(ratio: tuple[float, str] | None) -> str:
        return f"{markdown.bold_if(ratio[0] > 1, f'{ratio[0]:.2f}')} ({ratio[1]})" if ratio else ""

    columns = [
        [
            over_best_rival(ranks, method, [t for t in tasks if t in only])
            for tasks in families.values()
        ]
        for only in (CATALOGUE, SET_ASIDE)
    ]
    if not all(columns[0]):
        return
    rows = [
        [TITLES[family], *map(cell, ratios)]
        for family, *ratios in zip(families, *columns, strict=True)
    ]
    means = [
        f"{geometric_mean(r[0] for r in column):.2f}" if all(column) else "" for column in columns
    ]
    yield f"The rank of {method} over that of each family's best peer:"
    yield markdown.table(
        ["family", "all tables", "those set aside"], [*rows, ["geometric mean", *means]]
    )
    by_table = {
        t: over_best_rival(ranks, method, [t]) for tasks in families.values() for t in tasks
    }
    lost = [[table, cell(ratio)] for table, ratio in by_table.items() if ratio and ratio[0] > 1]
    yield f"Some peer is ahead on {len(lost)} of {len(by_table)} tables:"
    yield markdown.table(["table", "ratio to its best peer"], lost)


class TransNas(TableSuite):
    tasks = _names("transnas")
    other_methods = ("rea", "mpenas", "hotnas")

    def report(self, traces: Traces) -> Iterator[str]:
        tasks = tasks_in(traces)
        by_method = self.scores(traces, tasks)
        parts = {task: slice(n, n + 1) for n, task in enumerate(tasks)} | {"all": slice(None)}
        rows = [
            [
                name,
                *(
                    f"{_rank(s[part], 15):.1f} / {_rank(s[part], 50):.1f}"
                    for s in by_method.values()
                ),
            ]
            for name, part in parts.items()
        ]
        yield "Rank at cost 15 / 50:"
        yield markdown.table(["table", *(_with_seeds(*item) for item in by_method.items())], rows)


class Noisy(TableSuite):
    """This suite asks what a search's choice is really worth, where one training is noisy.

    A table's `return` is one seed's, and `test_return`, which no method sees, is the mean of nine
    others. Every method chooses the best result that it saw, but for `recommended`: that is
    `ladder`'s recommendation, and its trace has the row that is recommended at each cost.
    """

    tasks = _names("noisy-arlbench")
    methods = ("recommended", "ladder")

    def search(self, run: Run) -> Trace:
        if run.method != "recommended":
            return super().search(run)
        from benchmarks.simulation import Simulation
        from evo.strategies.recommendation import recommend

        search = self.table_search(run._replace(method="ladder"))
        simulation, rows, seconds = Simulation.of(search, self.options.data), [], 0.0
        for cost in COSTS:
            seconds += simulation.advance(cost).seconds
            advice = recommend(simulation.scheduler.history)
            rows.append(simulation.table.space.row(advice.candidate.key) if advice else NO_CHOICE)
        return Trace(COSTS, rows, seconds)

    def report(self, traces: Traces) -> Iterator[str]:
        tasks = tasks_in(traces)
        logs = {
            method: [
                self._log_ranks(method, task, scores)
                for task, scores in zip(tasks, by_table, strict=True)
            ]
            for method, by_table in self.scores(traces, tasks).items()
        }
        rows = []
        for method, by_table in logs.items():
            means = [by_seed.mean() for by_seed in by_table]
            cells = [f"{math.exp(mean):.1f}" for mean in (*means, np.mean(means))]
            rows.append([f"{method} ({min(map(len, by_table))})", *cells])
        yield "The choice's rank by `test_return`, as a geometric mean over costs 15 and 25:"
        yield markdown.table(
            ["choice (seeds)", *tasks, "all"], sorted(rows, key=lambda row: float(row[-1]))
        )
        if {"recommended", "ladder"} <= logs.keys():
            seeds = min(map(len, logs["recommended"] + logs["ladder"]))
            pairs = zip(logs["recommended"], logs["ladder"], strict=True)
            gains = np.mean([own[:seeds] - other[:seeds] for own, other in pairs], axis=0)
            yield f"Recommended over best observed: {markdown.ratio(gains)}."

    def _log_ranks(self, method: str, task: str, scores: Scores) -> np.ndarray:
        table, data = self.table(task), self.options.data
        if method == "recommended":
            rows = [trace.values for trace in scores.traces]
        else:
            values = np.transpose([scores.values_at(cost) for cost in COSTS])
            rows = (values[..., None] == read_finals(table, data)).argmax(axis=-1).tolist()
        worth = read_frame(table, data)["test_return"].to_numpy()
        return np.log(true_ranks(rows, worth)).mean(axis=1)


def true_ranks(rows: Sequence[Sequence[float]], worth: np.ndarray) -> np.ndarray:
    """Rank the chosen rows by what they are worth. No choice at all ranks last."""
    places = stats.rankdata(-worth, method="min")
    return np.array(
        [[len(worth) if row == NO_CHOICE else places[int(row)] for row in r] for r in rows]
    )
