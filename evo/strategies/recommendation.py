"""The candidate to choose when trainings are noisy. The best single run is often a lucky one."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from evo.core.candidate import Candidate
from evo.core.history import History
from fidelity.chain.regression import Points
from fidelity.scores import HUGE, quantiles
from fidelity.selection import TrueValuePosterior, settled

FINALISTS = 40
TAIL = 0.5
"""This is the share of a curve that steadies its last value."""


@dataclass(frozen=True)
class Recommendation:
    candidate: Candidate
    expected: float
    """This is what training it with a fresh seed should give, in the metric's units."""
    deviation: float
    """This is the standard deviation of that expectation."""
    noise: float
    """This is the deviation of one training, or 0 if none is seen. Only repeats measure it well."""
    chance: float
    """This is the probability that it is truly the best of the fully trained candidates."""
    trainings: int
    """This says how many times it was trained fully."""


def recommend(history: History) -> Recommendation | None:
    """Recommend a candidate, or return None until a feasible one is fully trained."""
    if not (finalists := history.ranking()[:FINALISTS]):
        return None
    posterior = _posterior(history, finalists)
    winner = finalists[posterior.winner]
    return Recommendation(
        candidate=winner,
        expected=history.objectives.value_of(float(posterior.means[posterior.winner])),
        deviation=float(posterior.deviations[posterior.winner]),
        noise=posterior.noise,
        chance=posterior.chance(),
        trainings=1 + len(winner.replicates),
    )


def figures_of_the_recommended(history: History) -> dict[str, Any] | None:
    """Return the recommendation as JSON, with the candidate's id."""
    found = recommend(history)
    if found is None:
        return None
    figures = vars(found) | {"candidate": found.candidate.id}
    if not found.noise and found.trainings == 1:  # to have seen no noise is not to know of none
        figures |= {"noise": None, "deviation": None, "chance": None}
    return figures


def worth_repeating(history: History) -> list[Candidate]:
    """Return those whose next training would help the choice more than a new candidate's."""
    finalists = history.ranking()[:FINALISTS]
    rows = _posterior(history, finalists).worth_repeating() if finalists else []
    return [finalists[row] for row in rows]


def _posterior(history: History, finalists: Sequence[Candidate]) -> TrueValuePosterior:
    objectives = history.objectives

    def good(values: Sequence[float | None]) -> np.ndarray:
        return np.asarray(objectives.goodness(np.clip(np.array(values, dtype=float), -HUGE, HUGE)))

    results = [good([c.value, *c.replicates.values()]) for c in finalists]
    repeats = np.array([x for values in results for x in _contrasts(values)])
    firsts = np.array([values[0] for values in results])
    steadied, jitter = settled(firsts, [good(_tail(c, objectives.metric)) for c in finalists])
    is_repeatable = repeats.size and not repeats.any()
    if objectives.score == "last" and not is_repeatable:
        results = [np.r_[first, rest[1:]] for first, rest in zip(steadied, results, strict=True)]
    return TrueValuePosterior(_points(finalists), results, jitter, repeats)


def _contrasts(values: np.ndarray) -> list[float]:
    """Return Helmert's contrasts, which are independent and each vary as one value does."""
    shifts = values - values[0]
    return [(shifts[n] - shifts[:n].mean()) * math.sqrt(n / (n + 1)) for n in range(1, len(values))]


def _tail(candidate: Candidate, metric: str) -> list[float]:
    curve = candidate.curves.get(metric, {})
    return [curve[epoch] for epoch in sorted(curve) if epoch > (1 - TAIL) * candidate.epoch]


def _points(finalists: Sequence[Candidate]) -> Points:
    """Encode the configs alone: numbers as they are spread, and anything else one-hot."""
    blocks = [np.zeros((len(finalists), 1))]
    for gene in sorted({gene for candidate in finalists for gene in candidate.config}):
        values = [candidate.config.get(gene) for candidate in finalists]
        if all(value is None or type(value) in (int, float) for value in values):
            blocks.append(_spread(np.array(values, dtype=float))[:, None])
        else:
            texts = np.array([json.dumps(value, sort_keys=True) for value in values])
            blocks.append((texts[:, None] == np.unique(texts)) / 2)
    columns = np.hstack(blocks)
    return Points(columns / (np.sqrt(2 * columns.var(axis=0).sum()) or 1), columns[:, :0])


def _spread(numbers: np.ndarray) -> np.ndarray:
    """Scale numbers to [0, 1], linearly or by their logarithms, whichever lie more evenly."""
    known = numbers[np.isfinite(numbers)]
    if not known.size or known.min() == known.max():
        return np.where(np.isfinite(numbers), 0.5, 0)
    forms = [numbers, np.log(numbers)] if known.min() > 0 else [numbers]
    units = [(form - np.nanmin(form)) / (np.nanmax(form) - np.nanmin(form)) for form in forms]
    evenest = min(units, key=lambda unit: np.nanmean((unit - quantiles(unit)) ** 2))
    return np.asarray(np.nan_to_num(evenest, nan=0.5))
