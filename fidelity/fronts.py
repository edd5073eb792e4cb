"""Pareto fronts, and the expected gain to one. A row is a point, and higher is better."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from fidelity.scores import HUGE


def layers(points: ArrayLike) -> np.ndarray:
    """Return 0 for each point on the front, 1 for the next front, and so on.

    NaN is the worst value.
    """
    import moocore

    known = np.nan_to_num(np.asarray(points, dtype=float), nan=-HUGE)
    return np.asarray(moocore.pareto_rank(known, maximise=True))


def leaders(points: ArrayLike, count: int) -> np.ndarray:
    """Return the rows of the first few layers. Within a layer, later rows come first."""
    depths = layers(points)
    return np.lexsort((-np.arange(len(depths)), depths))[:count]


# One objective is the score. A limit bounds each of the others, and has a record: the best score
# that meets it. The mean of the records is the front's hypervolume, on the scale on which the
# limits are spread evenly. So any number of objectives costs the same.

_TINY = 1e-9
# Steps whose multiples fill the unit square or cube evenly (Roberts's sequences).
_RATIOS = {2: 1.618033988749895, 3: 1.324717957244746}


def even_shares(count: int, objectives: int, shift: np.ndarray) -> np.ndarray:
    """Return rows that fill the unit cube of up to three objectives evenly, each moved on by its
    shift.
    """
    steps = [1 / count, *(_RATIOS[objectives] ** -power for power in range(1, objectives))]
    return np.asarray((np.outer(np.arange(count), steps) + shift) % 1)


def chances_to_meet(means: np.ndarray, deviations: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Return each candidate's (row's) chance of reaching each limit.

    With no deviation it is 0 or 1.
    """
    from scipy.special import ndtr

    margins = means[:, None] - limits
    chances, unsure = (margins >= 0).astype(float), deviations > 0
    chances[unsure] = ndtr(margins[unsure] / deviations[unsure, None])
    return np.asarray(chances)


@dataclass(frozen=True)
class Contenders:
    means: np.ndarray
    deviations: np.ndarray
    """With `means`, these describe the candidates' scores."""
    meets: np.ndarray
    """This is the chance that each candidate (row) is viable, and meets each limit (column)."""

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(self.means[rows], self.deviations[rows], self.meets[rows])

    def gains(self, records: np.ndarray) -> np.ndarray:
        """Return what each is expected to add to each record."""
        from scipy.special import ndtr

        levels, places = np.unique(records, return_inverse=True)
        spread = self.deviations[:, None] + _TINY
        lead = (self.means[:, None] - levels) / spread
        excess = spread * (lead * ndtr(lead) + np.exp(-(lead**2) / 2) / np.sqrt(2 * np.pi))
        return np.asarray(self.meets * np.maximum(excess, 0)[:, places])

    def records(self, before: np.ndarray) -> np.ndarray:
        """Return the records as they would be if each candidate turned out just as expected."""
        scores = np.where(self.meets > 0.5, self.means[:, None], -np.inf)
        return np.asarray(np.maximum(before, scores.max(axis=0, initial=-np.inf)))

    def after(self, records: np.ndarray) -> np.ndarray:
        """Return the records to expect once all of them have been trained."""
        for row in range(len(self.means)):
            records = records + self[np.array([row])].gains(records)[0]
        return records

    def in_turn(self, records: np.ndarray, prices: np.ndarray, count: int) -> np.ndarray:
        """Return up to `count` rows: each gains most for its price, after those before it."""
        left, picks = np.arange(len(self.means)), list[int]()
        while len(left) and len(picks) < count:
            gains = self[left].gains(records)
            place = int((gains.mean(axis=1) / prices[left]).argmax())
            records = records + gains[place]
            picks.append(left[place])
            left = np.delete(left, place)
        return np.array(picks, dtype=int)
