"""How well MPENAS's parts predict by themselves: the proxies' vote, and each rung's surrogate."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
from scipy.stats import kendalltau

from benchmarks import markdown
from benchmarks.papers.setting import CURVES, PAPERS_RUNGS, THIRTEEN_PROXIES, available, simulation
from benchmarks.protocol import Benchmark, TableSearch, read_finals, read_frame, select
from benchmarks.simulation import open_table
from evo.backends import simulated
from evo.core.candidate import Candidate
from evo.strategies.mpenas.surrogates import Surrogate
from fidelity.mpenas import vote

SAMPLE_SIZES = (1, 10, 100, 1000, 3000)
POPULATION = 100
BINS = 10


def proxies_alone(data: Path, seeds: Sequence[int]) -> Iterator[str]:
    """The final accuracy of the vote's winner among so many random cells."""
    rows = []
    for table in available([*select(["nb201"]), *THIRTEEN_PROXIES], data):
        scores, finals = _proxies(table, data), read_finals(table, data)
        orders = [np.random.default_rng(seed).permutation(len(finals)) for seed in seeds]
        winners = [[_elect(scores, order[:size])[0] for order in orders] for size in SAMPLE_SIZES]
        rows.append([table.name, *(f"{finals[row].mean():.2f}" for row in winners)])
    yield markdown.table(["table", *map(str, SAMPLE_SIZES)], rows)


def surrogates(data: Path, seeds: Sequence[int]) -> Iterator[str]:
    """Trained on one warm start's worth of cells, and tested on another."""
    rows = []
    for table in available([*select(["nb201"]), CURVES], data):
        trials = [dict(_trial(table, data, seed)) for seed in seeds]
        for rung in trials[0]:
            truths, predictions = np.stack([trial[rung] for trial in trials], axis=1)
            errors = np.abs(predictions - truths)
            tau = np.mean([kendalltau(*trial[rung]).statistic for trial in trials])
            bins = [part.mean() for part in np.array_split(errors, BINS, axis=1)]
            rows.append([table.name, rung, *(f"{x:.2f}" for x in (errors.mean(), tau, *bins))])
    tenths = ["best tenth", *map(str, range(2, BINS)), "worst"]
    yield markdown.table(["table", "epoch", "MAE", "τ", *tenths], rows)


def _trial(table: Benchmark, data: Path, seed: int) -> Iterator[tuple[int, np.ndarray]]:
    """For each rung, the test cells' true and predicted results, with the truly best first."""
    scores, finals = _proxies(table, data), read_finals(table, data)
    opened = open_table(table, data)
    # Two disjoint samples of 3,000. The table of curves has only 200 cells, and keeps half.
    samples = np.split(np.random.default_rng(seed).permutation(len(finals))[:6000], 2)
    train, test = (_elect(scores, rows)[: min(POPULATION, len(rows) // 2)] for rows in samples)
    test = test[np.argsort(-finals[test])]
    rungs = PAPERS_RUNGS if table == CURVES else opened.lookup.epochs
    labels, unseen = ([_trained(opened, row, rungs) for row in rows] for rows in (train, test))
    problem = simulation(TableSearch("mpenas", table, 0), data).scheduler.problem
    known = {label.id: label.value for label in labels}  # Spares the fits for its own MAE.
    for rung in (0, *rungs[:-1]):
        surrogate = Surrogate(problem, rung, labels, known, seed)
        yield rung, np.array([finals[test], surrogate.predict(unseen)])


def _trained(table: simulated.Benchmark, row: int, rungs: Sequence[int]) -> Candidate:
    config, lookup = table.space.config(row), table.lookup
    curves: dict[str, dict[int, float]] = {}
    for start, rung in pairwise((0, *rungs)):
        for epoch, metrics in lookup.train(row, start, rung).metrics.items():
            for name, value in metrics.items():
                curves.setdefault(name, {})[epoch] = value
    key, proxies, final = table.space.key(config), lookup.scores(row)[0], lookup.finals()[row]
    return Candidate(row, key, config, proxies, curves=curves, epoch=rungs[-1], value=final)


def _proxies(table: Benchmark, data: Path) -> np.ndarray:
    return read_frame(table, data).filter(like="proxy:").to_numpy()


def _elect(scores: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return rows[vote(scores[rows])]
