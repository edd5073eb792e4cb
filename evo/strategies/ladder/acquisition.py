"""What makes a candidate promising, and the breeding and ranking that turn a fit into a forecast.

With several objectives, `front.py` replaces the acquisition function.
"""

import random
from collections.abc import Callable, Sequence

import numpy as np
from scipy.spatial.distance import cdist

from evo.core.candidate import Candidate
from evo.spaces import Space
from evo.strategies.base import Json, Problem
from evo.strategies.breeding import Breeder, Proposal
from evo.strategies.ladder import config
from evo.strategies.ladder.evidence import Evidence
from evo.strategies.ladder.forecast import FitMemory, FitRequest, Forecast, Prospect, RungForecast
from evo.strategies.ladder.model import Advisers, Encoder, Features, Prediction, Surrogate
from fidelity.chain import priors
from fidelity.chain.links import Rows
from fidelity.chain.proposals import ascend, spread_out

Subjects = Sequence[Candidate | Proposal]


class Acquisition:
    """The acquisition function is an upper confidence bound on the final score."""

    needs_scoring = False
    """This says whether scoring jobs are of use even if no proxy is."""

    def __init__(
        self, surrogate: Surrogate, features: Features, evidence: Evidence, rng: random.Random
    ) -> None:
        self._surrogate, self._features = surrogate, features
        self._evidence, self._rng = evidence, rng
        self.known = self._predict_the_known()
        """These are the predictions for the rows of the evidence."""

    def predict(self, rows: Rows, subjects: Subjects = ()) -> Prediction:
        """Predict candidates that might be started.

        A point that is no candidate's has no subject.
        """
        return self._surrogate.predict(rows)

    def parents(self) -> np.ndarray:
        """Return the rows to breed from, best first."""
        order = best_first(self.known.worth)
        return np.asarray(order[self._evidence.viable[order]][: config.PARENTS])

    def ranked(self, rows: np.ndarray, optimism: float) -> np.ndarray:
        """Sort these rows of the evidence, most promising first."""
        return rows.take(best_first(self.known[rows].bounds(optimism)))

    def batch(self, rows: Rows, prediction: Prediction, pending: int, count: int) -> np.ndarray:
        """Choose which rows to start, in order. The first `pending` are in training already."""
        covariance, noise = self._surrogate.chain.first_covariance(rows)
        return spread_out(
            prediction.promise,
            prediction.variances,
            covariance,
            noise=noise,
            pending=pending,
            count=count,
            optimism=config.START_OPTIMISM,
        )

    def _predict_the_known(self) -> Prediction:
        return self._surrogate.predict(self._surrogate.known)


Acquire = Callable[[Surrogate, Features, Evidence, random.Random], Acquisition]


def best_first(scores: np.ndarray) -> np.ndarray:
    return np.argsort(-scores, kind="stable")


def refined(
    proposals: Sequence[Proposal],
    space: Space,
    features: Features,
    surrogate: Surrogate,
    predict: Callable[[Rows], Prediction],
    rng: random.Random,
) -> list[Proposal]:
    """Move real genes to where the model likes them best. A result may have been tried already."""
    columns = {p: features.encoder.genes + column for p, column in space.real_columns().items()}
    if not (columns and proposals):
        return []
    weights = surrogate.chain.links[0].regression.kernel.logs
    places = sorted(columns, key=lambda place: -weights[columns[place]])[
        : config.MOST_REFINED_GENES
    ]
    moving = [columns[place] for place in places]
    points, unit = features.encoder(proposals), features.encoder.gene_unit

    def score(units: np.ndarray) -> np.ndarray:
        variants = points[np.repeat(np.arange(len(points)), units.shape[1])]
        variants.columns[:, moving] = units.reshape(-1, len(moving)) / unit
        prediction = predict(features.untrained(variants))
        return prediction.bounds(config.START_OPTIMISM).reshape(units.shape[:2])

    place_in_space, moved = space.placer((), rng), []
    found = ascend(score, np.clip(points.columns[:, moving] * unit, 0, 1))
    for proposal, units in zip(proposals, found.tolist(), strict=True):
        genome = list(space.genome(proposal.config))
        for place, along in zip(places, units, strict=True):
            if genome[place] is not None:
                genome[place] = space.genes[place].at(along)
        if (placed := place_in_space(genome)) is not None:
            moved.append(
                Proposal(space.key(placed), space.identity(placed), placed, proposal.parents)
            )
    return moved


# Left alone, the model spends them on near copies of the first rung's leader. Those say nothing new
# of the space, and if that leader is only a quick starter, nobody else is left to promote.

_NARROWING, _MOST_NARROWINGS = 0.8, 20


def least_gap(genes: int, started: int) -> float:
    """Return the least distance between starts, where random pairs are 1 apart.

    It narrows with time.
    """
    crowd = config.GAP_STARTS
    return float(config.GAP * crowd ** (-1 / genes) * min(1, (crowd / max(started, 1)) ** 0.5))


def spaced(
    proposals: np.ndarray, bounds: np.ndarray, started: np.ndarray, gap: float, count: int
) -> list[int]:
    """Choose rows of `proposals`, which come most promising first, that keep their distance.

    A good region can fill up, soonest where few genes are active. The gap then narrows for those
    that promise nearly the most, or only poor candidates would be left to start.
    """
    apart = kept_apart(proposals, started, gap, count)
    promising = proposals[bounds >= bounds.max(initial=-np.inf) - config.DEAREST_GAP]
    for _ in range(_MOST_NARROWINGS):
        close = kept_apart(promising, started, gap, count)
        if len(close) >= min(config.FEWEST_PROMISING, len(promising)):
            break
        gap *= _NARROWING
    return sorted({*close, *apart})


def kept_apart(proposals: np.ndarray, started: np.ndarray, gap: float, count: int) -> list[int]:
    """Return the first `count` rows that are `gap` from the `started`, and from each other."""
    nearest = cdist(proposals, started).min(axis=1, initial=np.inf)
    rows: list[int] = []
    while len(rows) < count and (free := np.flatnonzero(nearest >= gap)).size:
        rows.append(int(free[0]))
        nearest = np.minimum(nearest, cdist(proposals, proposals[free[:1]])[:, 0])
    return rows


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
        self._floor = self._surrogate.assessment.floor
        self._is_full = self._floor == len(problem.rungs) - 1
        self._is_coarse = bool(problem.space.real_columns()) and not self._is_full
        """Short runs are too rough a guide for the last decimals to matter."""

    def forecast(self) -> Forecast:
        request, surrogate = self._request, self._surrogate
        pool = self._paused(self._evidence.levels < self._floor, config.START_OPTIMISM)
        pool = pool[: config.SHORTLIST]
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
        """Return the rows of the paused candidates among these, most promising first."""
        return self._acquisition.ranked(np.flatnonzero(self._evidence.trainable & among), optimism)

    def _predict(self, proposals: Sequence[Proposal]) -> Prediction:
        return self._acquisition.predict(self._features.of(proposals), proposals)

    def _breed(self) -> list[Proposal]:
        """Breed new candidates, and return them most promising first."""
        evidence, breeder, rng = self._evidence, self._breeder, self._rng
        informed = self._surrogate.chain.links or evidence.proxy_names
        parents = self._acquisition.parents()[: None if informed else 0]
        ranked = [evidence.candidates[row].config for row in parents]
        favourites = breeder.untaken(self._features.advisers.favourites)
        if favourites and len(evidence.tried) < config.FEWEST_PARENTS:
            ranked = [*(p.config for p in self._ranked(favourites)[: config.MUTATED]), *ranked]
        broods: float = 1 + self._request["starts"] // config.STARTS_PER_BROOD
        space = self._problem.space
        refines = self._surrogate.chain.links and self._is_full
        if refines:
            broods *= 1 - config.SAVED_BY_REFINING * len(space.real_columns()) / len(space.genes)
        mutated, is_coarse = ranked[: config.MUTATED], self._is_coarse
        mutants = round(broods * config.MUTANTS)
        proposals = self._ranked(
            [
                *favourites,
                *breeder.offspring(ranked, round(broods * config.OFFSPRING), rng),
                *breeder.mutants(mutated, mutants, rng, config.MOST_EDITS, drift=is_coarse),
                *breeder.random(round(broods * config.RANDOM_IMMIGRANTS), rng),
            ]
        )
        if is_coarse:
            return self._spaced(proposals)
        best = proposals[: config.REFINED] if refines else []
        moved = refined(
            best, space, self._features, self._surrogate, self._acquisition.predict, rng
        )
        return self._ranked([*proposals, *moved]) if moved else proposals

    def _spaced(self, proposals: list[Proposal]) -> list[Proposal]:
        evidence, encode, request = self._evidence, self._features.encoder, self._request
        started = [evidence.candidates[row] for row in (*evidence.tried, *evidence.starting)]
        gap = least_gap(len(self._problem.space.genes), evidence.counts.tried)
        count = max(2 * request["starts"], request["to_score"])
        bounds = self._predict(proposals).bounds(config.START_OPTIMISM)
        rows = spaced(encode(proposals).columns, bounds, encode(started).columns, gap, count)
        return [proposals[row] for row in rows] or proposals

    def _ranked(self, proposals: Sequence[Proposal]) -> list[Proposal]:
        proposals = list({proposal.identity: proposal for proposal in proposals}.values())
        bounds = self._predict(proposals).bounds(config.START_OPTIMISM)
        return [proposals[row] for row in best_first(bounds)]

    def _starts(self, pool: np.ndarray, bred: Sequence[Proposal]) -> list[Prospect]:
        evidence, count = self._evidence, self._request["starts"]
        contenders = 2 * count + 20
        starting = evidence.starting[evidence.levels[evidence.starting] < self._floor]
        known, bred = np.concatenate([starting, pool[:contenders]]), bred[:contenders]
        rows = self._surrogate.known[known] + self._features.of(bred)
        subjects: list[Candidate | Proposal] = [*(evidence.candidates[row] for row in known), *bred]
        prediction = self._acquisition.predict(rows, subjects)
        picks = self._acquisition.batch(rows, prediction, len(starting), count)
        return self._prospects([subjects[row] for row in picks], prediction[picks])

    def _explorers(self) -> list[Prospect]:
        size = (
            config.TOURNAMENT_SIZE_WITH_PROXIES
            if self._evidence.proxy_names
            else config.TOURNAMENT_SIZE
        )
        size = config.TOURNAMENT_SIZE_WITH_GAPS if self._is_coarse else size
        drawn = self._breeder.random(size * self._request["explorers"], self._rng)
        if not drawn:
            return []
        prospects = self._prospects(drawn, self._predict(drawn))
        tournaments = (prospects[first : first + size] for first in range(0, len(drawn), size))
        return [max(entrants, key=lambda prospect: prospect.bound) for entrants in tournaments]

    def _standing(self, level: int) -> RungForecast:
        evidence, rungs = self._evidence, self._problem.rungs
        rows = self._paused(evidence.levels == level, config.CLIMB_OPTIMISM)
        paused = [evidence.candidates[row] for row in rows]
        prospects = self._prospects(paused, self._acquisition.known[rows])
        return RungForecast(
            prospects=list(zip(paused, prospects, strict=True)),
            mae=evidence.errors.mae(rungs[level]),
        )

    def _trusts_proxies(self) -> bool:
        trust = self._surrogate.chain.earned()[: len(self._evidence.proxy_names)]
        is_early = self._evidence.counts.reached[self._floor] < config.FEWEST_TO_DISTRUST
        return bool(is_early or not trust.size or np.abs(trust).sum() >= config.LEAST_TRUST)

    def _prospects(
        self, subjects: Sequence[Candidate | Proposal], prediction: Prediction
    ) -> list[Prospect]:
        expected = deviations = [None] * len(subjects)
        if self._evidence.training[-1].size:
            values = self._surrogate.chain.links[-1].scale.values
            means, spread = prediction.means, np.sqrt(prediction.variances)
            expected = self._problem.objectives.value_of(values(means)).tolist()
            deviations = (values(means + spread) / 2 - values(means - spread) / 2).tolist()
        bounds, chances = (
            prediction.bounds(config.CLIMB_OPTIMISM).tolist(),
            prediction.chances.tolist(),
        )
        known = self._surrogate.prices
        prices = (known.usual * prediction.prices).tolist() if known else [None] * len(subjects)
        return list(map(Prospect, subjects, bounds, chances, expected, deviations, prices))

    def _memory(self, pool: np.ndarray) -> FitMemory:
        memory = FitMemory(
            kernels=self._surrogate.kernels,
            floor=self._floor,
            turning=self._surrogate.assessment.turning,
            hurried=self._surrogate.is_hurried,
            shortlist=[self._evidence.candidates[row].id for row in pool],
            scored=self._evidence.counts.scored,
        )
        if self._surrogate.tree_weight:
            memory["trees"] = self._surrogate.tree_weight
        return memory

    def _summary(self, standings: Sequence[RungForecast]) -> Json:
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
            "turning": surrogate.assessment.turning,
            "trust": dict(zip(evidence.proxy_names, trust, strict=False)),
            "advisers": surrogate.standing_of_advisers(),
            "ngboost": surrogate.tree_weight["weight"] if surrogate.tree_weight else None,
            "kernels": surrogate.kernels,
        }
