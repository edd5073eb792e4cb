"""MPENAS at the paper's budget of 200 full trainings, beside its baselines."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path

import numpy as np

from benchmarks import markdown
from benchmarks.papers.hyperband import MpenasHyperband
from benchmarks.papers.setting import available, simulation
from benchmarks.protocol import Benchmark, Scores, TableSearch, as_ranks, read_finals, select
from benchmarks.runs import Trace

BUDGET = 200
WARM_START = 100


def nb201(data: Path, seeds: Sequence[int]) -> Iterator[str]:
    rivals = ("mpenas-hb", "rea", "random")
    rows = []
    for table in available(select(["nb201"]), data):
        ours = _scores("mpenas", table, data, seeds)
        holds = markdown.verdict(ours.values_at(np.inf).mean() >= table.published)
        others = [_spread(_scores(method, table, data, seeds)) for method in rivals]
        warm = ours.values_at(WARM_START).mean()
        rows.append([table.name, table.published, holds, _spread(ours), f"{warm:.2f}", *others])
    yield markdown.table(
        ["table", "published", "reached", "mpenas", f"at cost {WARM_START}", *rivals], rows
    )


def transnas(data: Path, seeds: Sequence[int]) -> Iterator[str]:
    methods = ("mpenas", "rea", "random")
    rows = []
    for table in available(select(["transnas"]), data):
        scores = [_scores(method, table, data, seeds) for method in methods]
        cells = [f"{s.values_at(np.inf).mean():.4g} ({s.rank(np.inf):.1f})" for s in scores]
        rows.append([table.name, f"{np.nanmax(read_finals(table, data)):.4g}", *cells])
    yield markdown.table(["table", "optimum", *(f"{name} (rank)" for name in methods)], rows)


def _spread(scores: Scores) -> str:
    values = scores.values_at(np.inf)
    return f"{values.mean():.2f} ± {values.std():.2f}"


def _scores(method: str, table: Benchmark, data: Path, seeds: Sequence[int]) -> Scores:
    strategy, _, variant = method.partition("-")

    finals, traces = read_finals(table, data), []
    for seed in seeds:
        subclass = MpenasHyperband if variant else None
        running = simulation(TableSearch(strategy, table, seed), data, subclass, budget=BUDGET)
        attempts, history = running.run(), running.scheduler.history
        space = running.scheduler.problem.space
        full = [
            (spent, space.row(history.candidates[attempt.candidate].key))
            for spent, attempt in zip(accumulate(a.cost for a in attempts), attempts, strict=True)
            if attempt.status == "done" and attempt.to_epoch == history.rungs[-1]
        ]
        traces.append(as_ranks(Trace(*zip(*full, strict=True)), table, finals))
    return Scores(table, finals, traces)
