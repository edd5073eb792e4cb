"""Ensemble selection (Caruana et al., 2004), with a cross-validated estimate of what it gains."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

Loss = Callable[[np.ndarray], float]

POOL = 25
"""Members come from this many of the best. More would mostly add chances to overfit."""
ROUNDS = 25
PATIENCE = 5
FOLDS = 5


class Selection(NamedTuple):
    weights: dict[int, float]
    """These are the members' weights by their index, heaviest first. They sum to 1."""
    first: int
    """This model is the best alone."""


def select(models: Sequence[np.ndarray], loss: Loss) -> Selection:
    """Add, again and again, the model that most lowers the loss of the mean prediction."""
    alone = [_finite(loss(np.array(model, dtype=float))) for model in models]
    order = sorted(range(len(models)), key=alone.__getitem__)[:POOL]
    pool = {index: np.asarray(models[index], dtype=float) for index in order}
    picks, losses, total = order[:1], [alone[order[0]]], pool[order[0]]
    while len(picks) < ROUNDS and len(picks) - 1 - np.argmin(losses) < PATIENCE and order[1:]:
        tried = {i: _finite(loss((total + model) / (len(picks) + 1))) for i, model in pool.items()}
        picks.append(pick := min(tried, key=tried.__getitem__))
        losses.append(tried[pick])
        total = total + pool[pick]
    kept = picks[: int(np.argmin(losses)) + 1]
    heaviest_first = sorted(dict.fromkeys(kept), key=kept.count, reverse=True)
    return Selection({index: kept.count(index) / len(kept) for index in heaviest_first}, order[0])


def blend(models: Sequence[np.ndarray], weights: dict[int, float]) -> np.ndarray:
    return np.asarray(sum(w * np.asarray(models[i], dtype=float) for i, w in weights.items()))


def cross_validated(
    models: Sequence[np.ndarray], loss: Loss, groups: np.ndarray
) -> tuple[float, float]:
    """Return the losses of the ensemble and of the best model, each chosen on other rows.

    The loss takes only whole predictions. So while members are chosen, every model is given the
    same predictions on the held-out rows, which then favour none.

    Args:
        models: Each model's predictions, with a row for each sample.
        loss: It takes predictions of that shape. Lower is better.
        groups: A label for each row. Rows with one label are held out together.
    """
    names, labels = np.unique(groups, return_inverse=True)
    folds = np.random.default_rng(0).permutation(len(names))[labels] % FOLDS
    neutral = blend(models, dict.fromkeys(range(len(models)), 1 / len(models)))
    together, alone = neutral.copy(), neutral.copy()
    for fold in np.unique(folds):
        held = folds == fold

        def loss_on_the_rest(predictions: np.ndarray, held: np.ndarray = held) -> float:
            predictions[held] = neutral[held]  # `select` gives each call an array of its own
            return loss(predictions)

        chosen = select(models, loss_on_the_rest)
        together[held] = blend(models, chosen.weights)[held]
        alone[held] = models[chosen.first][held]
    return float(loss(together)), float(loss(alone))


def _finite(value: float) -> float:
    return float(value) if math.isfinite(value) else math.inf
