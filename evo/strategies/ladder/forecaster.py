"""Turn a fit into a forecast: whom to start, whom to score, and who is in each rung's range."""

import random
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from evo.strategies.base import Json
from evo.strategies.breeding import Breeder, Proposal
from evo.strategies.ladder.acquisition import Acquisition
from evo.strategies.ladder.forecast import FitMemory, Forecast, Prospect, RungForecast
from evo.strategies.ladder.model import Prediction, Subjects, Surrogate
from evo.strategies.ladder.proposer import Proposer


class Forecaster:
    def __init__(
        self, surrogate: Surrogate, acquisition: Acquisition, breeder: Breeder, rng: random.Random
    ) -> None:
        self._surrogate, self._acquisition = surrogate, acquisition
        self._problem, self._config = surrogate.problem, surrogate.config
        self._evidence, self._request = surrogate.evidence, surrogate.request
        self._proposer = Proposer(surrogate, acquisition, breeder, rng)

    def forecast(self) -> Forecast:
        request, surrogate, evidence = self._request, self._surrogate, self._evidence
        first = surrogate.stops[0]
        # Those who wait at a rung that is now passed over compete with new candidates.
        pool = self._paused(evidence.levels < first)[: 2 * self._config.sample]
        pool_suffices = request["scored_only"] and len(pool) >= request["starts"]
        bred = self._proposer.brood() if request["to_score"] or not pool_suffices else []
        standings = [self._standing(level) for level in range(len(self._problem.rungs) - 1)]
        explorers, even = self._proposer.explorers(), self._proposer.even_allocation()
        return Forecast(
            standings=standings,
            costs=tuple(surrogate.costs.tolist()),
            stops=surrogate.stops,
            seconds=surrogate.prices.usual if surrogate.prices and request["timed"] else None,
            power=surrogate.prices.power if surrogate.prices else 1.0,
            starts=self._starts(pool, [] if pool_suffices else bred),
            explorers=self._prospects(explorers, self._proposer.predict(explorers)),
            even=self._prospects(even, self._proposer.predict(even)) if even else [],
            to_score=bred[: request["to_score"]],
            counts=evidence.counts,
            memory=FitMemory(
                kernels=surrogate.kernels,
                turning=surrogate.is_turning,
                shortlist=[evidence.candidates[row].id for row in pool],
                scored=evidence.counts.scored,
            ),
            summary=self._summary(standings),
        )

    def _paused(self, among: np.ndarray) -> np.ndarray:
        """Return the rows of those of them who wait, most promising first."""
        return self._acquisition.ranked(np.flatnonzero(self._evidence.trainable & among))

    def _starts(self, pool: np.ndarray, bred: Sequence[Proposal]) -> list[Prospect]:
        evidence, count = self._evidence, self._request["starts"]
        contenders = 2 * count + self._config.brood
        starting = evidence.starting[evidence.levels[evidence.starting] < self._surrogate.stops[0]]
        known, bred = np.concatenate([starting, pool[:contenders]]), bred[:contenders]
        rows = self._surrogate.known[known] + self._surrogate.features.of(bred)
        subjects: Subjects = [*(evidence.candidates[row] for row in known), *bred]
        prediction = self._acquisition.predict(rows, subjects)
        picks = self._acquisition.batch(rows, prediction, len(starting), count)
        return self._prospects([subjects[row] for row in picks], prediction[picks])

    def _standing(self, level: int) -> RungForecast:
        rows, mae = self._paused(self._evidence.levels == level), self._surrogate.errors.mae(level)
        reach = self._config.range_width * mae
        paused = [self._evidence.candidates[row] for row in rows]
        prospects = self._prospects(paused, self._acquisition.known[rows])
        in_range = self._acquisition.could_win(rows, reach).tolist()
        cutoff = None if self._problem.objectives.are_several else self._below_the_best(reach)
        return RungForecast(
            [replace(p, is_in_range=flag) for p, flag in zip(prospects, in_range, strict=True)],
            self._in_units(mae),
            cutoff,
        )

    def _below_the_best(self, scores: float) -> float | None:
        """Return the metric's value that lies this far below the best finished result."""
        surrogate = self._surrogate
        if not np.isfinite(surrogate.best_score):
            return None
        goodness = surrogate.chain.links[-1].scale.values(np.array(surrogate.best_score - scores))
        return float(self._problem.objectives.value_of(goodness))

    def _in_units(self, error: float) -> float | None:
        """Convert an error in scores, as the scale stretches across the effective range."""
        width = min(self._config.range_width, 3)
        best, cutoff = self._below_the_best(0), self._below_the_best(width * error)
        return None if best is None or cutoff is None else abs(best - cutoff) / width

    def _prospects(self, subjects: Subjects, prediction: Prediction) -> list[Prospect]:
        expected = deviations = [None] * len(subjects)
        if self._evidence.training[-1].size:
            values = self._surrogate.chain.links[-1].scale.values
            means, spread = prediction.means, np.sqrt(prediction.variances)
            expected = self._problem.objectives.value_of(values(means)).tolist()
            deviations = (values(means + spread) / 2 - values(means - spread) / 2).tolist()
        bounds, chances = prediction.bounds.tolist(), prediction.chances.tolist()
        known = self._surrogate.prices
        prices = (known.usual * prediction.prices).tolist() if known else [None] * len(subjects)
        return list(map(Prospect, subjects, bounds, chances, expected, deviations, prices))

    def _summary(self, standings: Sequence[RungForecast]) -> Json:
        surrogate, rungs = self._surrogate, self._problem.rungs
        untrained = {"epoch": 0, "mae": self._in_units(surrogate.errors.mae(-1))}
        trained = [
            {"epoch": epoch, "mae": rung.mae, "range": rung.in_range, "cutoff": rung.cutoff}
            for epoch, rung in zip(rungs, standings, strict=False)
        ]
        # A rung may also be passed over as its jobs are short, or as its results are foreseen.
        misleading = [
            epoch
            for level, epoch in enumerate(rungs[: surrogate.stops[0]])
            if (surrogate.is_turning and not level) or surrogate.errors.misleads(level)
        ]
        trust = surrogate.chain.earned().round(3).tolist()
        return {
            "rungs": [untrained, *trained],
            "passed_over": [e for level, e in enumerate(rungs) if level not in surrogate.stops],
            "misleading": misleading,
            "first_epoch": rungs[surrogate.stops[0]],
            "turning": surrogate.is_turning,
            "trust": dict(zip(self._evidence.proxy_names, trust, strict=False)),
            "advisers": surrogate.standing_of_advisers(),
            "kernels": surrogate.kernels,
        }
