"""Searches that are warm from earlier ones, or start from a belief, beside cold ones.

The earlier searches are our own cold ones, and the peers get the same advice as `ladder`.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import markdown
from benchmarks.peers import PEERS as COLD_PEERS
from benchmarks.peers import Peer, no_options
from benchmarks.peers.clock import Advice, parameters_of, read_problem
from benchmarks.protocol import (
    Benchmark,
    Scores,
    TableSearch,
    as_ranks,
    read_finals,
    read_frame,
    select,
    sorted_losses,
)
from benchmarks.runs import Run, Trace, Traces, methods_in, split_method
from benchmarks.simulation import Simulation, config_of, open_table
from benchmarks.suites.tables import TableSuite
from evo import Candidate, History
from evo.core.history import EarlierSearch
from evo.warm_start.trials import Trials

COST = 25.0
"""Every search here ends at this cost, and so did the earlier ones."""
COSTS = np.arange(1, 4 * COST + 1) / 4
_PATTERNS = {
    "LCBench": "lcbench-final-*",
    "TaskSet": "taskset",
    "NAS-Bench-201": "nb201",
    "XGBoost": "xgboost",
    "DeepAR": "deepar",
}
FAMILIES = {
    title: [replace(table, horizon=COST) for table in select([pattern])]
    for title, pattern in _PATTERNS.items()
}
TABLES = {table.name: table for tables in FAMILIES.values() for table in tables}
SOURCE_SEEDS = range(20)
EXTREME = 0.05
"""A belief is one of this share of the table's best rows, or of its worst."""
BAD_SOURCES = ("reversed", "shuffled", "reversed", "shuffled")


def _warm_peer(cold: str, driver: str) -> Peer:
    """Make a peer that halves as the cold one does, on the families that have rungs."""
    peer = COLD_PEERS[cold]
    settings = {family: peer.settings[family] for family in ("taskset", "nb201")}
    return Peer(peer.library, driver, {**settings, **no_options("lcbench", "xgboost", "deepar")})


_PRIORBAND = replace(
    COLD_PEERS["priorband"], settings={"taskset": COLD_PEERS["priorband"].settings["taskset"]}
)
PEERS = {
    "optuna-best": _warm_peer("optuna-halving", "optuna_peer:warm_tpe"),
    "optuna-best-3": _warm_peer("optuna-halving", "optuna_peer:warm_tpe"),
    "zero-shot": _warm_peer("asha", "syne_tune_peer:zero_shot"),
    "quantiles": _warm_peer("asha", "syne_tune_peer:quantiles"),
    "bounding-box": _warm_peer("asha", "syne_tune_peer:bounding_box"),
    "priorband-good": _PRIORBAND,
    "priorband-bad": _PRIORBAND,
}
_ENQUEUED = {"optuna-best": {"each": 1}, "optuna-best-3": {"each": 3}}
_BELIEVERS = {"priorband-good": "near-good", "priorband-bad": "near-bad"}
"""Each of these peers has the same belief as a method of ours."""


@dataclass(frozen=True)
class ColdSearch:
    """A cold search is both the baseline on its table and a source for the family's others."""

    trace: Trace
    configs: list[dict[str, Any]]
    results: np.ndarray
    """The results are indexed by candidate and rung, and higher is better."""

    def source(self, name: str, kind: str, rng: np.random.Generator) -> EarlierSearch:
        results = rng.permutation(self.results) if kind == "shuffled" else self.results
        source = Trials(name, results, self.configs.__getitem__).source()
        if kind == "reversed":  # The whole order is turned, so that those stopped first lead.
            merits = [-merit for merit in reversed(source.merits)]
            return EarlierSearch(name, source.trials, source.configs[::-1], merits)
        return source


@cache
def cold_search(table: Benchmark, seed: int, data: Path) -> ColdSearch:
    simulation = Simulation.of(TableSearch("ladder", table, seed), data)
    trace, history = simulation.advance(COST), simulation.scheduler.history
    results = {c: _results(history, c) for c in dict.fromkeys(r.candidate for r in history.results)}
    tried = [candidate for candidate, own in results.items() if not np.isnan(own).all()]
    return ColdSearch(trace, [c.config for c in tried], np.array([results[c] for c in tried]))


def _results(history: History, candidate: Candidate) -> list[float]:
    """List the candidate's result at each rung, from the jobs that have ended."""
    objectives, results = history.objectives, [math.nan] * len(history.rungs)
    curve = candidate.curves.get(objectives.metric, {})
    for _, row, rung in candidate.attempts:
        if row.finished_s is None:
            break
        for level, epoch in enumerate(history.rungs):
            if epoch <= rung and epoch in curve:
                results[level] = objectives.goodness(curve[epoch])
        if row.status == "failed":
            results[int(np.isfinite(results).sum())] = -math.inf
    return results


def _family_of(table: Benchmark) -> list[Benchmark]:
    return next(tables for tables in FAMILIES.values() if table in tables)


def _sources(search: TableSearch, kind: str, data: Path) -> list[EarlierSearch]:
    """Draw one cold search on each other table of the family, never with the search's own seed."""
    tables, rng = _family_of(search.benchmark), np.random.default_rng(search.seed)
    others = [table for table in rng.permutation(np.array(tables)) if table != search.benchmark]
    kinds = ["warm", *BAD_SOURCES] if kind == "one-good" else [kind] * len(others)
    seeds, sources = [seed for seed in SOURCE_SEEDS if seed != search.seed], []
    for number, own_kind in enumerate(kinds):
        table = others[number % len(others)]
        choices = [seed for seed in seeds if tables[seed % len(tables)] == table]
        seeds.remove(seed := choices[rng.integers(len(choices))])
        sources.append(cold_search(table, seed, data).source(f"source {number}", own_kind, rng))
    return sources


def _believed_row(search: TableSearch, is_good: bool, data: Path) -> int:
    finals = read_finals(search.benchmark, data)
    ranked = np.argsort(search.benchmark.sign * finals)[: np.isfinite(finals).sum()]
    place = np.random.default_rng(search.seed).integers(int(EXTREME * len(ranked)))
    return int(ranked[place if is_good else -1 - place])


def _advice(search: TableSearch, sources: list[EarlierSearch], data: Path) -> Advice:
    """A source's genes are put where they would rank among those of this table."""
    frame, advice = read_frame(search.benchmark, data), []
    ranks = read_problem(search.benchmark, data).rows
    for source in sources:
        given = pd.DataFrame(source.configs)
        if search.benchmark.space:
            params = parameters_of(given, search.benchmark.space)
        else:
            params = pd.DataFrame(index=given.index)
            for name, places in pd.DataFrame(ranks).items():
                values = given[str(name).removeprefix("gene:")]
                params[name] = np.interp(values, np.sort(frame[name]), np.sort(places))
        advice.append((params, -np.array(source.merits)))
    return advice


class WarmStarts(TableSuite):
    tasks = tuple(TABLES)
    methods = ("cold", "warm", "reversed")
    other_methods = ("shuffled", "one-good", "near-good", "near-bad")
    seeds = range(10)
    peers = PEERS

    def table(self, task: str) -> Benchmark:
        return TABLES[task]

    def files(self, task: str) -> Sequence[Path]:
        return [table.path(self.options.data) for table in _family_of(TABLES[task])]

    def plan(self, method: str, task: str, seeds: range) -> list[Run]:
        """The seeds go round a family's tables. The quick cold and warm searches take two each."""
        table = TABLES[task]
        family = _family_of(table)
        steps = 2 if method in ("cold", "warm") and not table.has_rungs else 1
        runs = super().plan(method, task, seeds)
        return [run for run in runs if (family.index(table) - run.seed) % len(family) < steps]

    def search(self, run: Run) -> Trace:
        search, data = self.table_search(run), self.options.data
        if run.method == "cold":
            trace = cold_search(search.benchmark, run.seed, data).trace
        elif run.method in _BELIEVERS:
            row = _believed_row(search, run.method.endswith("good"), data)
            belief = read_problem(search.benchmark, data).rows[row]
            trace = PEERS[run.method].search(search, data, belief=belief)
        elif peer := self.peer(run.method):
            advice = _advice(search, _sources(search, "warm", data), data)
            trace = peer.search(search, data, advice=advice, **_ENQUEUED.get(run.method, {}))
        else:
            kind = split_method(run.method)[0]
            method = run.method.replace(kind, "ladder", 1)
            trace = _advised(replace(search, method=method), kind, data)
        return as_ranks(trace, search.benchmark, read_finals(search.benchmark, data))

    def report(self, traces: Traces) -> Iterator[str]:
        rows = []
        for method in methods_in(traces):
            beside = _BELIEVERS.get(method, "warm") if self.peer(method) else "cold"
            cells, differences = [], []
            for tables in FAMILIES.values():
                own, other = self._log_ranks(traces, tables, method, beside)
                if not len(own):
                    cells.append("")
                    continue
                mean, read = own.mean(axis=0), COSTS.searchsorted([10, COST])
                cost = COSTS[mean <= other[:, -1].mean()].min(initial=math.inf)
                ranks = " / ".join(f"{rank:.1f}" for rank in np.exp(mean[read]))
                cells.append(f"{ranks}, {markdown.cost(cost, COST)} ({len(own)})")
                differences.append((own - other)[:, read])
            if differences:
                ratios = [_ratio([logs[:, column] for logs in differences]) for column in (0, 1)]
                rows.append([method, *cells, beside, *ratios])
        yield "A cell has the rank at cost 10 / 25, the cost to the other's last rank, and (runs)."
        yield markdown.table(["method", *FAMILIES, "beside", "ratio at 10", "at 25"], rows)

    def _log_ranks(self, traces: Traces, tables: Sequence[Benchmark], *sides: str) -> np.ndarray:
        """Return log ranks by side, run and cost, for the runs that both sides have made."""
        pairs = []
        for table in tables:
            own, other = (traces.get((side, table.name), {}) for side in sides)
            for seed in own.keys() & other.keys():
                scores = Scores(
                    table, read_finals(table, self.options.data), [own[seed], other[seed]]
                )
                pairs.append([scores.ranks_at(cost) for cost in COSTS])
        return np.log(np.reshape(pairs, (len(pairs), len(COSTS), 2))).transpose(2, 0, 1)


def _advised(search: TableSearch, kind: str, data: Path) -> Trace:
    benchmark, space, sources = search.benchmark, {}, []
    table = open_table(benchmark, data)
    if kind.startswith("near"):
        near = dict(table.space.config(_believed_row(search, kind == "near-good", data)))
        space = {"near": near.pop("arch", None), "genes": {n: {"near": v} for n, v in near.items()}}
    else:
        sources = _sources(search, kind, data)
    optimum = benchmark.sign * sorted_losses(benchmark, read_finals(benchmark, data))[0]
    config = config_of(search, data, space)
    return Simulation(replace(search, target=optimum), config, table, sources).advance(COST)


def _ratio(by_family: list[np.ndarray]) -> str:
    """Write the ratio in which each family counts alike, with its 95% interval over the runs."""
    mean = np.mean([logs.mean() for logs in by_family])
    if min(map(len, by_family)) < 2:
        return f"{math.exp(mean):.2f}"
    error = np.sqrt(sum(logs.var(ddof=1) / len(logs) for logs in by_family)) / len(by_family)
    low, middle, high = np.exp(mean + 1.96 * error * np.array([-1, 0, 1]))
    return f"{middle:.2f} ({low:.2f} to {high:.2f})"
