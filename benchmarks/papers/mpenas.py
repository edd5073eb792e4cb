"""MPENAS at the paper's budget of 200 full trainings, beside its baselines."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path

import numpy as np

from benchmarks import markdown
from benchmarks.arguments import available
from benchmarks.cache import Cache
from benchmarks.catalogue import Benchmark, read_finals, select
from benchmarks.papers.hyperband import MpenasHyperband
from benchmarks.papers.setting import simulation, version
from benchmarks.protocol import Run, Scores, Trace

BUDGET = 200
WARM_START = 100


def nb201(data: Path, seeds: Sequence[int]) -> Iterator[str]:
    rivals = ("mpenas-hb", "rea", "random")
    rows = []
    for table in available(select(["nb201"]), data):
        ours = _scores("mpenas", table, data, seeds)
        holds = markdown.verdict(ours.value(np.inf) >= table.published)
        others = [_spread(_scores(method, table, data, seeds)) for method in rivals]
        warm = np.mean([max(trace.values[:WARM_START]) for trace in ours.traces])
        rows.append([table.name, table.published, holds, _spread(ours), f"{warm:.2f}", *others])
    yield markdown.table(["table", "published", "reached", "mpenas", "warm start", *rivals], rows)


def transnas(data: Path, seeds: Sequence[int]) -> Iterator[str]:
    methods = ("mpenas", "rea", "random")
    rows = []
    for table in available(select(["transnas"]), data):
        scores = [_scores(method, table, data, seeds) for method in methods]
        cells = [f"{s.value(np.inf):.4g} ({s.rank(np.inf):.1f})" for s in scores]
        rows.append([table.name, f"{np.nanmax(read_finals(table, data)):.4g}", *cells])
    yield markdown.table(["table", "optimum", *(f"{name} (rank)" for name in methods)], rows)


def _spread(scores: Scores) -> str:
    values = scores.values_at(np.inf)
    return f"{values.mean():.2f} ± {values.std():.2f}"


def _scores(method: str, table: Benchmark, data: Path, seeds: Sequence[int]) -> Scores:
    strategy, _, variant = method.partition("-")

    def search(run: Run) -> Trace:
        subclass = MpenasHyperband if variant else None
        running = simulation(table, data, subclass, strategy=strategy, seed=run.seed, budget=BUDGET)
        attempts = running.run()
        full_epochs = running.scheduler.problem.full_epochs
        full = [
            (spent, attempt.value)
            for spent, attempt in zip(accumulate(a.cost for a in attempts), attempts, strict=True)
            if attempt.status == "done" and attempt.to_epoch == full_epochs
        ]
        return Trace(*zip(*full, strict=True))

    cache = Cache(version(strategy))
    traces = [cache.fetch(Run(method, table, seed, BUDGET), search) for seed in seeds]
    return Scores(table, read_finals(table, data), traces)
