"""Rank candidates by what they are expected to add to the front.

The first objective that needs training is the score, and the rest are bounded by limits, spread
as the candidates of the space are. See `fidelity/gains.py`.
"""

import random
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from evo.strategies.ladder import tuning
from evo.strategies.ladder.acquisition import Acquisition, Subjects, best_first
from evo.strategies.ladder.evidence import Evidence
from evo.strategies.ladder.features import Features
from evo.strategies.ladder.front.estimates import (
    Estimate,
    Trained,
    estimate_of,
    final_deviations,
    scores_on,
)
from evo.strategies.ladder.front.measures import Measure, Measures
from evo.strategies.ladder.surrogate import Appraisal, Surrogate
from fidelity.chain.links import Rows
from fidelity.gains import Contenders, chances_to_meet, even_shares


@dataclass(frozen=True)
class FrontAppraisal(Appraisal):
    contenders: Contenders
    gains: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(*(getattr(self, part.name)[rows] for part in fields(self)))

    def bounds(self, optimism: float) -> np.ndarray:
        """An expected gain allows for doubt by itself."""
        return np.asarray(np.log(self.gains / _weighed(self.prices) + 1e-300))


class FrontGain(Acquisition):
    known: FrontAppraisal

    def __init__(
        self,
        measures: Measures,
        surrogate: Surrogate,
        features: Features,
        evidence: Evidence,
        rng: random.Random,
    ) -> None:
        objectives = measures.objectives
        self._measures = measures
        self._scored = next((m for m in objectives if not m.is_attribute), objectives[0])
        is_first = self._scored is objectives[0]
        self._own_chain = None if is_first else Trained(self._scored, surrogate, evidence)
        self._bounded = [
            (measure, estimate_of(measure, surrogate, evidence))
            for measure in objectives
            if measure is not self._scored
        ]
        self.needs_scoring = any(m.is_attribute and not m.look_up for m in objectives)
        super().__init__(surrogate, features, evidence, rng)

    def appraise(self, rows: Rows, subjects: Subjects = ()) -> FrontAppraisal:
        plain = self._surrogate.appraise(rows)
        contenders = self._contenders(plain, rows, subjects)
        gains = contenders.gains(self._to_start).mean(axis=1)
        return FrontAppraisal(**vars(plain), contenders=contenders, gains=gains)

    def parents(self) -> np.ndarray:
        """The best under each of some random limits, so that all of the front is bred from."""
        contenders, chosen = self.known.contenders, []
        scores = contenders.means[:, None] + tuning.CAUTION * np.log(contenders.meets + 1e-300)
        scores[~self._evidence.viable] = -np.inf
        for _ in range(min(tuning.PARENTS, self._evidence.viable.sum())):
            chosen.append(row := scores[:, self._rng.randrange(scores.shape[1])].argmax())
            scores[row] = -np.inf
        return np.array(chosen, dtype=int)

    def ranked(self, rows: np.ndarray, optimism: float) -> np.ndarray:
        """The first few are promoted together, and so must not fill the same gap."""
        rows = super().ranked(rows, optimism)
        if not len(rows) or (level := self._evidence.levels[rows[0]]) not in self._to_climb:
            return rows
        first = self.known[rows[: tuning.RIVALS]]
        picks = first.contenders.in_turn(
            self._to_climb[level], _weighed(first.prices), tuning.PROMOTED_IN_TURN
        )
        return np.concatenate([rows[picks], np.delete(rows, picks)])

    def batch(self, rows: Rows, appraisal: Appraisal, pending: int, count: int) -> np.ndarray:
        assert isinstance(appraisal, FrontAppraisal)
        others = np.arange(pending, len(appraisal.means))
        others = others[best_first(appraisal[others].bounds(0))][: count + tuning.RIVALS]
        # Those on their way to the last epoch are in the records already.
        is_one_rung = self._surrogate.verdict.floor == rows.values.shape[1] - 1
        started = appraisal.contenders[np.arange(0 if is_one_rung else pending)]
        new = appraisal[others]
        picks = new.contenders.in_turn(started.after(self._to_start), _weighed(new.prices), count)
        return np.asarray(others[picks])

    def _appraise_the_known(self) -> FrontAppraisal:
        """Each must beat the front, those about to join it, and those paused at higher rungs."""
        evidence, rows = self._evidence, self._surrogate.known
        self._limits = self._draw_limits()
        plain = self._surrogate.appraise(rows)
        contenders = self._contenders(plain, rows, evidence.candidates)
        poor = np.quantile(contenders.means, tuning.POOR) if len(plain.means) else 0.0
        records = contenders[self._measures.finishing].after(self._records_of_the_front(poor))
        floor, gains = self._surrogate.verdict.floor, np.zeros(len(plain.means))
        waiting = evidence.trainable.copy()
        waiting[np.setdiff1d(evidence.starting, self._measures.finishing)] = True
        self._to_climb: dict[int, np.ndarray] = {}
        for level in reversed(range(floor, rows.values.shape[1] - 1)):
            paused = np.flatnonzero(waiting & (evidence.levels == level))
            self._to_climb[level] = records
            gains[paused] = contenders[paused].gains(records).mean(axis=1)
            records = contenders[paused].records(records)
        self._to_start = records
        new = np.flatnonzero(evidence.levels < floor)
        gains[new] = contenders[new].gains(records).mean(axis=1)
        return FrontAppraisal(**vars(plain), contenders=contenders, gains=gains)

    def _contenders(self, plain: Appraisal, rows: Rows, subjects: Subjects) -> Contenders:
        meets = plain.chances[:, None]
        for (_, estimate), limits in zip(self._bounded, self._limits, strict=True):
            meets = meets * chances_to_meet(*estimate.predict(rows, subjects), limits)
        if self._own_chain:
            return Contenders(*self._own_chain.predict(rows, subjects), meets)
        deviations = final_deviations(self._surrogate.chain, plain.variances, rows)
        return Contenders(plain.means, deviations, meets)

    def _records_of_the_front(self, poor: float) -> np.ndarray:
        values, chain = self._scored.front, self._own_chain
        scores = chain.scores(values) if chain else scores_on(self._surrogate.chain, values)
        meets = np.ones((len(values), self._limits.shape[1]))
        for (measure, estimate), limits in zip(self._bounded, self._limits, strict=True):
            meets *= estimate.scores(measure.front)[:, None] >= limits
        with_none = np.full(meets.shape[1], scores.min(initial=poor) - tuning.FIRST_RECORD)
        return Contenders(scores, np.zeros(len(scores)), meets).records(with_none)

    def _draw_limits(self) -> np.ndarray:
        """A row an objective. Each fit draws anew, so that no narrow gap is missed for long."""
        count = len(self._bounded)
        shifts = np.array([self._rng.random() for _ in range(count)])
        shares = even_shares(tuning.LIMITS * count, count, shifts).T * (1 + tuning.UNLIMITED)
        return np.array(
            [
                np.where(share < 1, np.quantile(self._usual(*bounded), 1 - share % 1), -np.inf)
                for bounded, share in zip(self._bounded, shares, strict=True)
            ]
        )

    def _usual(self, measure: Measure, estimate: Estimate) -> np.ndarray:
        """The values that feasible candidates have, at random, and those of the front."""
        front = estimate.scores(measure.front)
        if measure.usual is not None:
            return np.concatenate([measure.usual, front])
        strangers = self._measures.strangers
        means, deviations = estimate.predict(self._features.of(strangers), strangers)
        usual = means + deviations * [self._rng.gauss() for _ in strangers]
        seen = estimate.scores(np.fmax(measure.attributes, np.fmax.reduce(measure.values, axis=1)))
        worst = np.nanmin(seen[self._evidence.viable], initial=np.inf)
        if worst < np.inf and (seen < worst).any():  # a constraint cuts the range short
            usual = np.append(usual[usual > worst], worst)
        return np.concatenate([usual, front])


def _weighed(prices: np.ndarray) -> np.ndarray:
    return np.asarray(prices**tuning.FRONT_THRIFT)
