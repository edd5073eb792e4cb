"""Limits that are known before training, as on parameters or latency.

The best candidates mostly lie on such a limit. There a useful mutation gives to one gene what it
takes from others, so new candidates are moved back onto it.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from evo.spaces import Config
from evo.strategies.breeding import Breeder, Proposal
from evo.strategies.ladder.model import Surrogate
from fidelity.chain.regression import Points
from fidelity.chain.side_models import ConstantModel, size_direction


@dataclass(frozen=True)
class _Limit:
    """One bound on one attribute, signed so that it is a ceiling."""

    model: ConstantModel
    sign: int
    ceiling: float
    direction: np.ndarray
    """A shift of the genes by this adds about one to the signed score."""

    def room(self, points: Points) -> tuple[np.ndarray, np.ndarray]:
        """Return how far each candidate is expected to lie under the ceiling, and the doubt."""
        means, deviations = self.model.predict(points)
        return self.ceiling - self.sign * means, deviations


class Limits:
    def __init__(self, surrogate: Surrogate, breeder: Breeder, rng: random.Random) -> None:
        self._space, self._features = surrogate.problem.space, surrogate.features
        self._breeder, self._rng = breeder, rng
        self._can_tell = False
        self._limits: list[_Limit] = []
        self._evidence = evidence = surrogate.evidence
        for name, values in evidence.bounded.items() if surrogate.config.uses_limits else ():
            low, high = surrogate.problem.constraints.limits[name]
            # A limit that nobody has broken gives no reason to go near it.
            broken = [(s, end) for s, end in ((1, high), (-1, low)) if (s * values > s * end).any()]
            if not broken:
                continue
            scale, model = surrogate.fit_constant(name, values)
            assert model is not None
            rows = np.flatnonzero(np.isfinite(values))
            self._can_tell |= len(rows) >= 3 * len(self._space.genes)
            units = self._space.units([evidence.candidates[row].config for row in rows])
            direction = size_direction(np.nan_to_num(units, nan=0.5), scale.scores(values[rows]))
            for sign, bound in broken:
                ceiling = sign * float(scale.scores(np.array(bound)))
                self._limits.append(_Limit(model, sign, ceiling, sign * direction))

    def __bool__(self) -> bool:
        return bool(self._limits)

    def applied(self, proposals: list[Proposal]) -> list[Proposal]:
        """Return those that may be feasible, and copies of all that lie on the nearest limit."""
        if not self._limits:
            return proposals
        return self.within([*proposals, *self.onto(proposals)]) or proposals

    def within(self, proposals: list[Proposal]) -> list[Proposal]:
        """Drop those that probably break a limit."""
        if not (self._limits and proposals):
            return proposals
        rooms = self._rooms(proposals)[0]
        return [proposals[row] for row in np.flatnonzero(rooms.min(axis=0) >= 0)]

    def onto(self, proposals: list[Proposal]) -> list[Proposal]:
        """Grow or shrink all the genes that count, to just within the nearest limit."""
        for _ in range(2 * bool(self._limits)):  # The second step mends the first's error.
            if proposals:
                rooms, doubts = self._rooms(proposals)
                rooms = rooms - doubts
                directions = np.array([limit.direction for limit in self._limits])
                shifts = rooms.min(axis=0)[:, None] * directions[rooms.argmin(axis=0)]
                proposals = self._breeder.shifted(proposals, shifts, self._rng)
        return proposals

    def even_allocation(self, configs: Sequence[Config]) -> list[Proposal]:
        """Set each gene that counts to the same share of its range, on the limit.

        The other genes are those of the first config. There is none once such a candidate has
        started, or until enough are measured to tell which genes count.
        """
        evidence, space = self._evidence, self._space
        if not (self._limits and configs and self._can_tell):
            return []
        counts = np.any([limit.direction for limit in self._limits], axis=0)
        shifts = counts * np.nan_to_num(0.5 - space.units(configs[:1]))
        middle = self._breeder.shifted([Proposal.of(configs[0], space)], shifts, self._rng)
        started = [evidence.candidates[row].config for row in (*evidence.tried, *evidence.starting)]
        units = np.nan_to_num(space.units(started)[:, counts])
        for even in self.onto(middle):
            gaps = np.abs(units - np.nan_to_num(space.units([even.config])[:, counts]))
            if (gaps > 0.1).any(axis=1).all():
                return [even]
        return []

    def _rooms(self, proposals: Sequence[Proposal]) -> np.ndarray:
        """Return the rooms and the doubts, each by limit and candidate."""
        points = self._features.of(proposals).points
        return np.swapaxes([limit.room(points) for limit in self._limits], 0, 1)
