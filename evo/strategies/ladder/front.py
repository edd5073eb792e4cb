"""With several objectives, `ladder` starts, promotes and breeds by the expected gain to the front.

The first objective that needs training is the score, and the rest are bounded by limits, spread
as the candidates of the space are. See `fidelity/fronts.py`.
"""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from evo.core.candidate import Candidate
from evo.core.history import History, Result
from evo.core.objectives import Point
from evo.strategies.base import Problem
from evo.strategies.breeding import Proposal
from evo.strategies.ladder.acquisition import Acquisition, best_first
from evo.strategies.ladder.config import LadderConfig
from evo.strategies.ladder.evidence import Evidence, Rung, RungIndex
from evo.strategies.ladder.model import Prediction, Subjects, Surrogate
from fidelity import fronts
from fidelity.chain import priors
from fidelity.chain.links import Chain, Rows
from fidelity.chain.side_models import is_constant
from fidelity.fronts import Contenders, chances_to_meet, even_shares
from fidelity.scores import HUGE

MOST_LOOKED_UP = 1024
"""This many random candidates of a table show what range an objective has."""


class FrontIndex(RungIndex):
    def __init__(self, problem: Problem, history: History, config: LadderConfig) -> None:
        super().__init__(problem, history, config)
        self._best: dict[int, dict[Candidate, Point]] = defaultdict(dict)

    def leaders(self, rung: Rung) -> list[Candidate]:
        best = self._best[id(rung)]
        if not (members := list(best)):
            return []
        return [members[row] for row in fronts.leaders([*best.values()], self.config.sample)]

    def _place(self, rung: Rung, result: Result) -> None:
        objectives, best = self.problem.objectives, self._best[id(rung)]
        best[result.candidate] = objectives.point_at(result.candidate, result.epoch)
        if len(best) > 2 * self.config.sample:
            for candidate in best.keys() - self.leaders(rung):
                del best[candidate]


@dataclass(frozen=True)
class Measure:
    """This is one objective, for each row of the evidence. Higher is better, and NaN is unknown."""

    name: str
    values: np.ndarray
    """These are the reported values, with a column for each rung."""
    attributes: np.ndarray
    front: np.ndarray
    """These are the values of the members of the front."""
    look_up: Callable[[str], float] | None
    """This returns the objective for any key, where a table has it beforehand."""
    usual: np.ndarray | None
    """This is a random sample of such a table's values."""

    @property
    def is_attribute(self) -> bool:
        return self.look_up is not None or bool(np.isfinite(self.attributes).any())


@dataclass(frozen=True)
class Measures:
    objectives: list[Measure]
    random_sample: list[Proposal]
    """These are random candidates, which show what range the objectives have."""
    finishing: np.ndarray
    """These are the rows that are on their way to the last epoch."""


class MeasureSampler:
    def __init__(self, index: RungIndex) -> None:
        self._index = index
        problem, rng = index.problem, random.Random(index.problem.seed)
        space, objectives = problem.space, problem.objectives
        self._random_sample = [
            Proposal.of(space.sample(rng), space) for _ in range(index.config.limits)
        ]
        signs = objectives.point(dict.fromkeys(objectives.names, 1.0))
        self._signs = dict(zip(objectives.names, signs, strict=True))
        keys = [space.key(space.sample(rng)) for _ in range(MOST_LOOKED_UP * bool(problem.known))]
        self._usual = {
            name: self._signed(name, [*map(value, keys)]) for name, value in problem.known.items()
        }

    def gather(self, evidence: Evidence) -> Measures:
        problem, candidates = self._index.problem, evidence.candidates
        objectives = problem.objectives
        points = np.reshape(
            [self._by_rung(candidate) for candidate in candidates],
            (len(candidates), len(problem.rungs), len(objectives.names)),
        ).clip(-HUGE, HUGE)
        front = [objectives.values_of(member) for member in self._index.history.front]
        measures = [
            Measure(
                name,
                points[:, :, column],
                self._signed(name, [c.attributes.get(name, math.nan) for c in candidates]),
                self._signed(name, [values[name] for values in front]),
                self._look_up(name),
                self._usual.get(name),
            )
            for column, name in enumerate(objectives.names)
        ]
        finishing = [candidate.target == problem.full_epochs for candidate in candidates]
        return Measures(measures, self._random_sample, np.flatnonzero(finishing))

    def _by_rung(self, candidate: Candidate) -> list[tuple[float, ...]]:
        rungs, objectives = self._index.problem.rungs, self._index.problem.objectives
        reached = rungs[: self._index.level(candidate) + 1]
        unknown = [(math.nan,) * len(self._signs)] * (len(rungs) - len(reached))
        return [*(objectives.point_at(candidate, epoch) for epoch in reached), *unknown]

    def _signed(self, name: str, values: Sequence[float]) -> np.ndarray:
        return np.asarray(self._signs[name] * np.array(values, dtype=float).clip(-HUGE, HUGE))

    def _look_up(self, name: str) -> Callable[[str], float] | None:
        value, sign = self._index.problem.known.get(name), self._signs[name]
        return None if value is None else lambda key: sign * value(key)


class Estimate(Protocol):
    """An estimate predicts one objective on a scale of its own, where higher is better."""

    def scores(self, values: np.ndarray) -> np.ndarray: ...

    def predict(self, rows: Rows, subjects: Subjects) -> tuple[np.ndarray, np.ndarray]:
        """Return means and deviations."""


def estimate_of(measure: Measure, surrogate: Surrogate) -> Estimate:
    if measure.look_up:
        return _LookedUp(measure)
    if measure.is_attribute or is_constant(measure.values):
        return _Constant(measure, surrogate)
    return Trained(measure, surrogate)


class _LookedUp:
    def __init__(self, measure: Measure) -> None:
        assert measure.look_up is not None
        self._look_up = measure.look_up

    def scores(self, values: np.ndarray) -> np.ndarray:
        return values

    def predict(self, rows: Rows, subjects: Subjects) -> tuple[np.ndarray, np.ndarray]:
        values = np.array([self._look_up(subject.key) for subject in subjects], dtype=float)
        return values, np.zeros(len(values))


class _Constant:
    """This is exact for those that were measured, at any rung, and predicts the rest from those."""

    def __init__(self, measure: Measure, surrogate: Surrogate) -> None:
        values = measure.attributes
        for at_rung in measure.values.T:
            values = np.where(np.isnan(at_rung), values, at_rung)
        self._scale, self._model = surrogate.fit_constant(measure.name, values)
        scores, candidates = self.scores(values), surrogate.evidence.candidates
        self._measured = {c.key: score for c, score in zip(candidates, scores, strict=True)}

    def scores(self, values: np.ndarray) -> np.ndarray:
        return self._scale.scores(values)

    def predict(self, rows: Rows, subjects: Subjects) -> tuple[np.ndarray, np.ndarray]:
        means, deviations = np.full(len(rows.points), np.nan), np.zeros(len(rows.points))
        means[: len(subjects)] = [self._measured.get(s.key, np.nan) for s in subjects]
        if (unknown := np.isnan(means)).any():
            guesses = self._model.predict(rows.points[unknown]) if self._model else (0.0, 1.0)
            means[unknown], deviations[unknown] = guesses
        return means, deviations


class Trained:
    """An objective that changes with training has a chain, as the first objective has."""

    def __init__(self, measure: Measure, surrogate: Surrogate) -> None:
        keys = (candidate.key for candidate in surrogate.evidence.candidates)
        self._values = dict(zip(keys, measure.values, strict=True))
        known = replace(surrogate.known, values=measure.values)
        self._chain = surrogate.fit_chain(known, f"{measure.name}, ")

    def scores(self, values: np.ndarray) -> np.ndarray:
        return self._chain.scores(values)

    def predict(self, rows: Rows, subjects: Subjects) -> tuple[np.ndarray, np.ndarray]:
        values = np.full_like(rows.values, np.nan)
        for row, subject in enumerate(subjects):
            values[row] = self._values.get(subject.key, np.nan)
        posterior = self._chain.predict(replace(rows, values=values))
        return posterior.means, final_deviations(self._chain, posterior.variances, rows)


def final_deviations(chain: Chain, variances: np.ndarray, rows: Rows) -> np.ndarray:
    """Return the deviations, widened where the chain does not reach the last rung yet."""
    is_short = bool(chain.links) and chain.links[-1].rung < rows.values.shape[1] - 1
    return np.asarray(np.sqrt(variances + priors.UNEXPLAINED / 2 * is_short))


@dataclass(frozen=True)
class FrontPrediction(Prediction):
    contenders: Contenders


class FrontGain(Acquisition):
    known: FrontPrediction

    def __init__(self, measures: Measures, surrogate: Surrogate, rng: random.Random) -> None:
        objectives = measures.objectives
        self._measures = measures
        self._scored = next((m for m in objectives if not m.is_attribute), objectives[0])
        is_first = self._scored is objectives[0]
        self._own_chain = None if is_first else Trained(self._scored, surrogate)
        self._bounded = [
            (measure, estimate_of(measure, surrogate))
            for measure in objectives
            if measure is not self._scored
        ]
        super().__init__(surrogate, rng)

    def predict(self, rows: Rows, subjects: Subjects = ()) -> FrontPrediction:
        plain = self._surrogate.predict(rows)
        contenders = self._contenders(plain, rows, subjects)
        gains = contenders.gains(self._to_start).mean(axis=1)
        return self._with_gains(plain, contenders, gains)

    def parents(self) -> np.ndarray:
        """Return the best under each of some random limits, so as to breed from the whole front."""
        contenders, chosen = self.known.contenders, []
        scores = contenders.means[:, None] + np.log(contenders.meets + 1e-300)
        scores[~self._evidence.viable] = -np.inf
        for _ in range(min(self._config.parents, self._evidence.viable.sum())):
            chosen.append(row := scores[:, self._rng.randrange(scores.shape[1])].argmax())
            scores[row] = -np.inf
        return np.array(chosen, dtype=int)

    def ranked(self, rows: np.ndarray) -> np.ndarray:
        """Rank the rows. The first few are promoted together, and so must not fill the same gap."""
        rows = super().ranked(rows)
        if not len(rows) or (level := self._evidence.levels[rows[0]]) not in self._to_climb:
            return rows
        first = self.known[rows[: self._config.brood]]
        prices = self._weighed(first.prices)
        picks = first.contenders.in_turn(self._to_climb[level], prices, self._config.elite)
        return np.concatenate([rows[picks], np.delete(rows, picks)])

    def could_win(self, rows: np.ndarray, error: float) -> np.ndarray:
        """Say which rows would set a record under some limit, were they better by `error`."""
        contenders = self.known.contenders[rows]
        worth = contenders.means[:, None] + np.log(contenders.meets + 1e-300)
        return np.asarray((worth + error >= self._of_the_front).any(axis=1))

    def batch(self, rows: Rows, prediction: Prediction, pending: int, count: int) -> np.ndarray:
        assert isinstance(prediction, FrontPrediction)
        others = np.arange(pending, len(prediction.means))
        others = others[best_first(prediction.bounds[others])][: count + self._config.brood]
        # Those on their way to the last epoch are in the records already.
        started = prediction.contenders[np.arange(pending * (len(self._surrogate.stops) > 1))]
        new, records = prediction[others], started.after(self._to_start)
        return np.asarray(others[new.contenders.in_turn(records, self._weighed(new.prices), count)])

    def _predict_the_known(self) -> FrontPrediction:
        """Predict gains over the front, those about to join it, and those paused higher up."""
        evidence, rows = self._evidence, self._surrogate.known
        self._limits = self._draw_limits()
        plain = self._surrogate.predict(rows)
        contenders = self._contenders(plain, rows, evidence.candidates)
        poor = np.quantile(contenders.means, 0.1) if len(plain.means) else 0.0
        self._of_the_front = self._records_of_the_front(poor)
        records = contenders[self._measures.finishing].after(self._of_the_front)
        gains, waiting = np.zeros(len(plain.means)), evidence.trainable.copy()
        waiting[np.setdiff1d(evidence.starting, self._measures.finishing)] = True
        self._to_climb: dict[int, np.ndarray] = {}
        for level in reversed(range(rows.values.shape[1] - 1)):
            paused = np.flatnonzero(waiting & (evidence.levels == level))
            self._to_climb[level] = records
            gains[paused] = contenders[paused].gains(records).mean(axis=1)
            records = contenders[paused].records(records)
        self._to_start = records
        new = np.flatnonzero(evidence.levels < 0)
        gains[new] = contenders[new].gains(records).mean(axis=1)
        return self._with_gains(plain, contenders, gains)

    def _with_gains(
        self, plain: Prediction, contenders: Contenders, gains: np.ndarray
    ) -> FrontPrediction:
        """An expected gain allows for doubt by itself, so it takes the place of the bound."""
        bounds = np.log(gains / self._weighed(plain.prices) + 1e-300)
        return FrontPrediction(**vars(plain) | {"bounds": bounds}, contenders=contenders)

    def _weighed(self, prices: np.ndarray) -> np.ndarray:
        return np.asarray(prices**self._config.thrift)

    def _contenders(self, plain: Prediction, rows: Rows, subjects: Subjects) -> Contenders:
        meets = plain.chances[:, None]
        for (_, estimate), limits in zip(self._bounded, self._limits, strict=True):
            meets = meets * chances_to_meet(*estimate.predict(rows, subjects), limits)
        if self._own_chain:
            return Contenders(*self._own_chain.predict(rows, subjects), meets)
        deviations = final_deviations(self._surrogate.chain, plain.variances, rows)
        return Contenders(plain.means, deviations, meets)

    def _records_of_the_front(self, poor: float) -> np.ndarray:
        values = self._scored.front
        scores = (self._own_chain or self._surrogate.chain).scores(values)
        meets = np.ones((len(values), self._limits.shape[1]))
        for (measure, estimate), limits in zip(self._bounded, self._limits, strict=True):
            meets *= estimate.scores(measure.front)[:, None] >= limits
        # A limit that nobody meets has a record one deviation below the poor, and the front.
        with_none = np.full(meets.shape[1], scores.min(initial=poor) - 1)
        return Contenders(scores, np.zeros(len(scores)), meets).records(with_none)

    def _draw_limits(self) -> np.ndarray:
        """Draw a row of limits for each objective, anew in each fit, so that no narrow gap is
        missed.
        """
        count, config = len(self._bounded), self._config
        shifts = np.array([self._rng.random() for _ in range(count)])
        shares = even_shares(config.limits * count, count, shifts).T * (1 + config.unlimited)
        return np.array(
            [
                np.where(share < 1, np.quantile(self._usual(*bounded), 1 - share % 1), -np.inf)
                for bounded, share in zip(self._bounded, shares, strict=True)
            ]
        )

    def _usual(self, measure: Measure, estimate: Estimate) -> np.ndarray:
        """Return the values that feasible candidates have, at random, and those of the front."""
        front = estimate.scores(measure.front)
        if measure.usual is not None:
            return np.concatenate([measure.usual, front])
        random_sample = self._measures.random_sample
        means, deviations = estimate.predict(
            self._surrogate.features.of(random_sample), random_sample
        )
        usual = means + deviations * [self._rng.gauss() for _ in random_sample]
        seen = estimate.scores(np.fmax(measure.attributes, np.fmax.reduce(measure.values, axis=1)))
        worst = np.nanmin(seen[self._evidence.viable], initial=np.inf)
        if worst < np.inf and (seen < worst).any():  # a constraint cuts the range short
            usual = np.append(usual[usual > worst], worst)
        return np.concatenate([usual, front])
