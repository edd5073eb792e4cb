"""The slow part of a fit: learn from the evidence, breed, and rank all that could be done next."""

import random
from collections.abc import Sequence

import numpy as np

from evo.core.candidate import Candidate
from evo.strategies.base import Json, Problem
from evo.strategies.breeding import Breeder, Proposal
from evo.strategies.ladder import tuning
from evo.strategies.ladder.acquisition import Acquire, Acquisition, best_first
from evo.strategies.ladder.advisers import Advisers
from evo.strategies.ladder.evidence import Evidence
from evo.strategies.ladder.features import Encoder, Features
from evo.strategies.ladder.forecast import FitMemory, FitRequest, Forecast, Prospect, Standing
from evo.strategies.ladder.refinement import refined
from evo.strategies.ladder.spacing import least_gap, spaced
from evo.strategies.ladder.surrogate import Appraisal, Surrogate
from fidelity.chain import priors


class Forecaster:
    def __init__(
        self,
        problem: Problem,
        breeder: Breeder,
        encoder: Encoder,
        advisers: Advisers,
        evidence: Evidence,
        request: FitRequest,
        rng: random.Random,
        acquire: Acquire = Acquisition,
    ) -> None:
        self._problem, self._breeder, self._rng = problem, breeder, rng
        self._evidence, self._request = evidence, request
        self._features = Features(encoder, advisers, evidence)
        self._surrogate = Surrogate(problem, self._features, evidence, request)
        self._acquisition = acquire(self._surrogate, self._features, evidence, rng)
        self._floor = self._surrogate.verdict.floor
        self._is_full = self._floor == len(problem.rungs) - 1
        self._is_coarse = bool(problem.space.real_columns()) and not self._is_full
        """Short runs are too rough a guide for the last decimals to matter."""

    def forecast(self) -> Forecast:
        request, surrogate = self._request, self._surrogate
        pool = self._paused(self._evidence.levels < self._floor, tuning.START_OPTIMISM)
        pool = pool[: tuning.SHORTLIST]
        pool_suffices = request["scored_only"] and len(pool) >= request["starts"]
        bred = self._breed() if request["to_score"] or not pool_suffices else []
        standings = [self._standing(level) for level in range(len(self._problem.rungs) - 1)]
        return Forecast(
            standings=standings,
            costs=tuple(surrogate.costs.tolist()),
            floor=self._floor,
            seconds=surrogate.prices.usual if surrogate.prices and request["timed"] else None,
            power=surrogate.prices.power if surrogate.prices else 1.0,
            starts=self._starts(pool, [] if pool_suffices else bred),
            explorers=self._explorers(),
            to_score=bred[: request["to_score"]],
            trusts_proxies=self._trusts_proxies() or self._acquisition.needs_scoring,
            credence=surrogate.chain.trust.credence(priors.SOURCES),
            counts=self._evidence.counts,
            memory=self._memory(pool),
            summary=self._summary(standings),
        )

    def _paused(self, among: np.ndarray, optimism: float) -> np.ndarray:
        """Rows, most promising first."""
        return self._acquisition.ranked(np.flatnonzero(self._evidence.trainable & among), optimism)

    def _appraise(self, young: Sequence[Proposal]) -> Appraisal:
        return self._acquisition.appraise(self._features.of(young), young)

    def _breed(self) -> list[Proposal]:
        """New candidates, most promising first."""
        evidence, breeder, rng = self._evidence, self._breeder, self._rng
        informed = self._surrogate.chain.links or evidence.proxy_names
        parents = self._acquisition.parents()[: None if informed else 0]
        ranked = [evidence.candidates[row].config for row in parents]
        favourites = breeder.untaken(self._features.advisers.favourites)
        if favourites and len(evidence.tried) < tuning.FEWEST_PARENTS:
            ranked = [*(p.config for p in self._ranked(favourites)[: tuning.MUTATED]), *ranked]
        broods: float = 1 + self._request["starts"] // tuning.STARTS_PER_BROOD
        space = self._problem.space
        refines = self._surrogate.chain.links and self._is_full
        if refines:
            broods *= 1 - tuning.SAVED_BY_REFINING * len(space.real_columns()) / len(space.genes)
        mutated, is_coarse = ranked[: tuning.MUTATED], self._is_coarse
        mutants = round(broods * tuning.MUTANTS)
        young = self._ranked(
            [
                *favourites,
                *breeder.offspring(ranked, round(broods * tuning.OFFSPRING), rng),
                *breeder.mutants(mutated, mutants, rng, tuning.MOST_EDITS, drift=is_coarse),
                *breeder.random(round(broods * tuning.STRANGERS), rng),
            ]
        )
        if is_coarse:
            return self._spaced(young)
        best = young[: tuning.REFINED] if refines else []
        moved = refined(
            best, space, self._features, self._surrogate, self._acquisition.appraise, rng
        )
        return self._ranked([*young, *moved]) if moved else young

    def _spaced(self, young: list[Proposal]) -> list[Proposal]:
        evidence, encode, request = self._evidence, self._features.encoder, self._request
        started = [evidence.candidates[row] for row in (*evidence.tried, *evidence.starting)]
        gap = least_gap(len(self._problem.space.genes), evidence.counts.tried)
        count = max(2 * request["starts"], request["to_score"])
        bounds = self._appraise(young).bounds(tuning.START_OPTIMISM)
        rows = spaced(encode(young).columns, bounds, encode(started).columns, gap, count)
        return [young[row] for row in rows] or young

    def _ranked(self, young: Sequence[Proposal]) -> list[Proposal]:
        young = list({proposal.identity: proposal for proposal in young}.values())
        bounds = self._appraise(young).bounds(tuning.START_OPTIMISM)
        return [young[row] for row in best_first(bounds)]

    def _starts(self, pool: np.ndarray, bred: Sequence[Proposal]) -> list[Prospect]:
        evidence, count = self._evidence, self._request["starts"]
        contenders = 2 * count + 20
        starting = evidence.starting[evidence.levels[evidence.starting] < self._floor]
        known, bred = np.concatenate([starting, pool[:contenders]]), bred[:contenders]
        rows = self._surrogate.known[known] + self._features.of(bred)
        subjects: list[Candidate | Proposal] = [*(evidence.candidates[row] for row in known), *bred]
        appraisal = self._acquisition.appraise(rows, subjects)
        picks = self._acquisition.batch(rows, appraisal, len(starting), count)
        return self._prospects([subjects[row] for row in picks], appraisal[picks])

    def _explorers(self) -> list[Prospect]:
        size = tuning.HEAT_WITH_PROXIES if self._evidence.proxy_names else tuning.HEAT
        size = tuning.HEAT_WITH_GAPS if self._is_coarse else size
        drawn = self._breeder.random(size * self._request["explorers"], self._rng)
        if not drawn:
            return []
        prospects = self._prospects(drawn, self._appraise(drawn))
        heats = (prospects[first : first + size] for first in range(0, len(drawn), size))
        return [max(heat, key=lambda prospect: prospect.bound) for heat in heats]

    def _standing(self, level: int) -> Standing:
        evidence, rungs = self._evidence, self._problem.rungs
        rows = self._paused(evidence.levels == level, tuning.CLIMB_OPTIMISM)
        paused = [evidence.candidates[row] for row in rows]
        prospects = self._prospects(paused, self._acquisition.known[rows])
        return Standing(
            prospects=list(zip(paused, prospects, strict=True)),
            mae=evidence.errors.mae(rungs[level]),
        )

    def _trusts_proxies(self) -> bool:
        trust = self._surrogate.chain.earned()[: len(self._evidence.proxy_names)]
        is_early = self._evidence.counts.reached[self._floor] < tuning.FEWEST_TO_DISTRUST
        return bool(is_early or not trust.size or np.abs(trust).sum() >= tuning.LEAST_TRUST)

    def _prospects(
        self, subjects: Sequence[Candidate | Proposal], appraisal: Appraisal
    ) -> list[Prospect]:
        expected = deviations = [None] * len(subjects)
        if self._evidence.training[-1].size:
            values = self._surrogate.chain.links[-1].scale.values
            means, spread = appraisal.means, np.sqrt(appraisal.variances)
            expected = self._problem.objectives.value_of(values(means)).tolist()
            deviations = (values(means + spread) / 2 - values(means - spread) / 2).tolist()
        bounds, chances = (
            appraisal.bounds(tuning.CLIMB_OPTIMISM).tolist(),
            appraisal.chances.tolist(),
        )
        known = self._surrogate.prices
        prices = (known.usual * appraisal.prices).tolist() if known else [None] * len(subjects)
        return list(map(Prospect, subjects, bounds, chances, expected, deviations, prices))

    def _memory(self, pool: np.ndarray) -> FitMemory:
        memory = FitMemory(
            kernels=self._surrogate.kernels,
            floor=self._floor,
            turning=self._surrogate.verdict.turning,
            hurried=self._surrogate.is_hurried,
            shortlist=[self._evidence.candidates[row].id for row in pool],
            scored=self._evidence.counts.scored,
        )
        if self._surrogate.tree_weight:
            memory["trees"] = self._surrogate.tree_weight
        return memory

    def _summary(self, standings: Sequence[Standing]) -> Json:
        surrogate, evidence = self._surrogate, self._evidence
        untrained = {"epoch": 0, "mae": evidence.errors.mae(0)}
        trained = [
            {"epoch": epoch, "mae": s.mae}
            for epoch, s in zip(self._problem.rungs, standings, strict=False)
        ]
        trust = surrogate.chain.earned().round(3).tolist()
        return {
            "rungs": [untrained, *trained],
            "misleading": list(self._problem.rungs[surrogate.too_short : self._floor]),
            "first_epoch": self._problem.rungs[self._floor],
            "turning": surrogate.verdict.turning,
            "trust": dict(zip(evidence.proxy_names, trust, strict=False)),
            "advisers": surrogate.standing_of_advisers(),
            "ngboost": surrogate.tree_weight["weight"] if surrogate.tree_weight else None,
            "kernels": surrogate.kernels,
        }
