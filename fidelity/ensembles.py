"""Ensemble selection (Caruana et al., 2004), with a cross-validated estimate of what it gains."""

import math
from collections import Counter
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
    predictions: np.ndarray
    best: np.ndarray
    """These are the predictions of the model that is the best alone."""
    stand_in: np.ndarray
    """This is the ensemble of the whole models, which fills in the rows that another lacks."""
    coverage: float
    """This share of the weighted predictions is the members' own."""


def select(models: Sequence[np.ndarray], loss: Loss) -> Selection:
    """Choose the members and their weights.

    A model may have only the first rows, as a candidate does that was dropped after some folds.
    On the other rows it stands as the ensemble of the whole ones, and so neither helps nor harms.

    Args:
        models: Each model's predictions, with a row for each sample.
        loss: It takes predictions of all the rows, and may overwrite them. Lower is better.
    """
    lengths = [len(model) for model in models]
    whole = [index for index, length in enumerate(lengths) if length == max(lengths)]

    def filled(index: int) -> np.ndarray:
        return np.concatenate([models[index], stand_in[lengths[index] :]], dtype=float)

    weights, best, stand_in = _greedily(whole, lambda index: models[index].astype(float), loss)
    predictions = stand_in
    if len(whole) < len(models):
        weights, _, predictions = _greedily(range(len(models)), filled, loss)
    coverage = sum(weight * lengths[index] for index, weight in weights.items()) / max(lengths)
    return Selection(weights, predictions, best, stand_in, coverage)


def _greedily(
    among: Sequence[int], read: Callable[[int], np.ndarray], loss: Loss
) -> tuple[dict[int, float], np.ndarray, np.ndarray]:
    """Add, again and again, the model that most lowers the loss of the mean prediction.

    Returns the weights, the first model's predictions, and the mean's.
    """
    alone = {index: _finite(loss(read(index))) for index in among}
    pool = {index: read(index) for index in sorted(alone, key=alone.__getitem__)[:POOL]}
    first = next(iter(pool))
    picks, losses, total = [first], [alone[first]], pool[first]
    while len(pool) > 1 and len(picks) < min(ROUNDS, int(np.argmin(losses)) + 1 + PATIENCE):
        tried = {i: _finite(loss((total + model) / (len(picks) + 1))) for i, model in pool.items()}
        picks.append(pick := min(tried, key=tried.__getitem__))
        losses.append(tried[pick])
        total = total + pool[pick]
    kept = Counter(picks[: np.argmin(losses) + 1])
    weights = {index: count / kept.total() for index, count in kept.most_common()}
    return weights, pool[first], np.asarray(sum(w * pool[i] for i, w in weights.items()))


def cross_validated(
    models: Sequence[np.ndarray], loss: Loss, groups: np.ndarray
) -> tuple[float, float]:
    """Return the losses of the ensemble and of the best model, each chosen on other rows.

    The loss takes only whole predictions. So while members are chosen, every model is given the
    same predictions on the held-out rows, which then favour none.

    Args:
        models: The predictions, as for `select`.
        loss: It takes predictions of all the rows. Lower is better.
        groups: A label for each row. Rows with one label are held out together.
    """
    names, labels = np.unique(groups, return_inverse=True)
    folds = np.random.default_rng(0).permutation(len(names))[labels] % FOLDS
    neutral, count = np.zeros((len(groups), *models[0].shape[1:])), 0
    for model in (model for model in models if len(model) == len(groups)):
        neutral, count = neutral + model, count + 1
    neutral /= count
    together, alone, stand_in, coverage = neutral.copy(), neutral.copy(), neutral.copy(), 0.0
    for fold in np.unique(folds):
        held = folds == fold

        def loss_on_the_rest(predictions: np.ndarray, held: np.ndarray = held) -> float:
            predictions[held] = neutral[held]
            return loss(predictions)

        chosen = select(models, loss_on_the_rest)
        together[held], alone[held] = chosen.predictions[held], chosen.best[held]
        stand_in[held] = chosen.stand_in[held]
        coverage += chosen.coverage * held.mean()
    seen, safe = float(loss(together)), float(loss(stand_in))
    # Harm that members do on the rows that they have is taken to hold on the others too.
    return max(seen, safe + (seen - safe) / coverage), float(loss(alone))


def _finite(value: float) -> float:
    return float(value) if math.isfinite(value) else math.inf
