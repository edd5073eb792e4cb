"""The warm start of MPENAS, and the generations that climb the rungs by its Algorithm 1."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from random import Random

import numpy as np
from pydantic import Field

from evaluators.settings import Section
from evo.core.budget import Budget
from evo.core.candidate import Candidate
from evo.core.history import History
from evo.spaces import Space
from evo.strategies.base import Action, Fit, Json, Problem, Score, Strategy, Train, Turn, Wait
from evo.strategies.breeding import Breeder, Proposal
from evo.strategies.mpenas.surrogates import (
    Surrogates,
    labelled,
    prepare_fit,
    proxy_matrix,
    proxy_names,
    reported,
)
from fidelity.mpenas import next_rung, portions, round_up, vote
from fidelity.scores import rank_correlation

_SCORES_A_JOB = 25


class CandidatePool:
    """This breeds candidates that can be trained, whether new or passed over before.

    The warm start samples thousands and a generation drops most of its members. If none of those
    could be bred again, evolution would have to avoid the best part of a small space.
    """

    def __init__(self, space: Space, history: History) -> None:
        self._known = history.identities.get
        self._breeder = Breeder(space, taken=self)

    def __contains__(self, identity: object) -> bool:
        """Say whether the breeder must avoid this network."""
        known = self._known(str(identity))
        return known is not None and not known.trainable

    def random(self, count: int, turn: Turn) -> list[Candidate]:
        return self._admit(self._breeder.random(count, turn.rng), turn)

    def offspring(self, ranked: Sequence[Candidate], count: int, turn: Turn) -> list[Candidate]:
        parents = [parent.config for parent in ranked]
        children = self._admit(self._breeder.offspring(parents, count, turn.rng), turn)
        # No child is its own parent, so the last untrained candidates must be drawn.
        return children or self.random(count, turn)

    def _admit(self, proposals: Iterable[Proposal], turn: Turn) -> list[Candidate]:
        return [self._known(proposal.identity) or turn.enrol(proposal) for proposal in proposals]


def scoring_batch(budget: Budget) -> int:
    """Return how many candidates the next job of scoring may take."""
    return min(_SCORES_A_JOB, budget.affordable_scores)


def score_some(candidates: Iterable[Candidate], budget: Budget) -> Score | None:
    """Return a job for as many of the unscored among these as the budget can afford, if any."""
    unscored = [c for c in candidates if c.proxies is None and c.trainable and not c.epoch]
    batch = unscored[: scoring_batch(budget)]
    return Score(batch) if batch else None


_SAMPLES_A_MEMBER = 30
_SHARE_OF_SCORES = 0.75  # The generations need the rest.
_RESULTS_TO_LEARN_A_SIGN = 4
_MOST_SPENT_ON_RESTARTS = 0.5
_PUBLISHED_PROXIES = frozenset(
    {"epe_nas", "fisher", "flops", "grad_norm", "grasp", "jacov", "l2_norm", "logsynflow"}
    | {"nwot", "params", "plain", "snip", "synflow", "zen"}
)
"""Higher is better for these. The sign of any other proxy is learnt from the first results."""


class WarmStart:
    """The warm start scores a large sample, then fully trains the best by the proxies' vote.

    It keeps no state, as where it stands can be read from the history.
    """

    def __init__(self, problem: Problem, history: History, pool: CandidatePool, size: int) -> None:
        self._problem = problem
        self._history = history
        self._pool = pool
        self._size = size
        self._newcomers = Breeder(problem.space, history.identities)
        self._ballot: tuple[int, list[int]] | None = None
        self._elected: list[Candidate] = []

    def decide(self, turn: Turn) -> Action | None:
        """Return the next step, or None once evolution can begin."""
        labels = labelled(self._history)
        targets = [c.target for c in self._history.in_flight.values() if c.target]
        # Spare workers go further down the vote until there is something to learn from.
        if len(labels) + len(targets) < self._size or 2 * len(labels) < self._size:
            return self._sample(turn) or self._train(labels, turn)
        if any(target < self._problem.full_epochs for target in targets):
            return Wait("the warm start's last candidates are still climbing")
        return None

    def _sample(self, turn: Turn) -> Score | None:
        if not self._problem.has_proxies:
            return None
        sampled = len(self._history.candidates)
        affordable = int(_SHARE_OF_SCORES * (sampled + self._problem.budget.affordable_scores))
        missing = min(_SAMPLES_A_MEMBER * self._size, affordable) - sampled
        count = min(missing, scoring_batch(self._problem.budget))
        proposals = self._newcomers.random(count, turn.rng) if count > 0 else []
        return Score([turn.enrol(proposal) for proposal in proposals]) if proposals else None

    def _train(self, labels: list[Candidate], turn: Turn) -> Action:
        paused = (result.candidate for result in self._history.results if result.outcome == "done")
        candidate = next((c for c in paused if c.trainable), None)
        why = "The warm start trains all its candidates fully."
        if candidate is None:
            candidate = next((c for c in self._vote(labels) if c.trainable), None)
            why = "Warm start: first in the proxies' vote among the untrained."
        if candidate is None and all(c.target for c in self._history.in_flight.values()):
            candidate = next(iter(self._pool.random(1, turn)), None)
            why = "Warm start: drawn at random."
        if candidate is None:
            return Wait("no candidate is ready to be trained")
        return Train(candidate, self._next_stop(candidate, labels), {"why": why})

    def _vote(self, labels: list[Candidate]) -> list[Candidate]:
        scored = self._history.scored
        pool = scored[-_SAMPLES_A_MEMBER * self._size :]  # A resume may have lowered the size.
        names = proxy_names(pool)
        signs = [self._sign(name, labels) for name in names]
        if self._ballot != (len(scored), signs):
            self._ballot = (len(scored), signs)
            scores = (proxy_matrix(pool, names) * signs)[:, np.flatnonzero(signs)]
            self._elected = [pool[row] for row in vote(scores)]
        return self._elected

    def _sign(self, proxy: str, labels: list[Candidate]) -> int:
        """Return which way a proxy votes, or 0 while it abstains."""
        if proxy in _PUBLISHED_PROXIES:
            return 1
        scored = [label for label in labels if proxy in (label.proxies or ())]
        if len(scored) < _RESULTS_TO_LEARN_A_SIGN:
            return 0
        values = np.array([label.value for label in scored], dtype=float)
        goodness = self._problem.objectives.goodness(values)
        return int(np.sign(rank_correlation(proxy_matrix(scored, [proxy]), goodness)))

    def _next_stop(self, candidate: Candidate, labels: list[Candidate]) -> int:
        """Choose a full training, unless the rungs' surrogates would then learn nothing.

        Some evaluators report only a job's last epoch, so their curves need a stop at each rung.
        """
        problem = self._problem
        stops = problem.rungs[:-1]
        if not self._history.resumes:
            wasted = np.cumsum(problem.rung_costs)
            stops = stops[: np.count_nonzero(wasted <= _MOST_SPENT_ON_RESTARTS)]
        silent = (
            rung
            for rung in stops
            if rung > candidate.epoch
            and not all(reported(c, rung, problem.objectives.metric) for c in labels)
        )
        return next(silent, problem.full_epochs)


_MODEL = "surrogates"


class MpenasOptions(Section):
    population: int = Field(100, ge=1, le=200)
    """The size of the warm start and of each generation. Half the budget, if that is less."""


@dataclass(frozen=True)
class Generation:
    """This is the strategy's whole state. Candidates are given by id."""

    number: int
    visitors: dict[str, list[int]]
    """This holds, by rung, the last survivors of any generation to be predicted there."""
    members: list[int]
    survivors: list[int]
    """The survivors come best first, once they have been predicted."""
    rung: int = 0
    """This says where the survivors are bound."""
    judged_at: int = -1
    """This is the rung at which they were last predicted and cut."""
    evidence: Json = field(default_factory=dict)
    """These are the figures behind that cut."""

    @property
    def fit(self) -> Fit:
        return Fit(_MODEL, self.visitors)


class Mpenas(Strategy):
    Options = MpenasOptions
    options: MpenasOptions

    def __init__(self, problem: Problem, history: History, options: MpenasOptions) -> None:
        super().__init__(problem, history, options)
        self._population = max(1, int(min(options.population, problem.budget.total / 2)))
        self._portions = portions(self._population)
        self._fallback_size = self._portions[:2][-1]
        """This says how many are trained fully when no rung can cut the survivors any further."""
        self._pool = CandidatePool(problem.space, history)
        self._warm_start = WarmStart(problem, history, self._pool, self._population)

    @property
    def surrogates(self) -> Surrogates:
        model: Surrogates = self.models[_MODEL]
        return model

    def decide(self, turn: Turn) -> Action:
        if not self.state:
            return self._warm_start.decide(turn) or self._breed(Generation(0, {}, [], []), turn)
        generation = Generation(**self.state)
        survivors = self._candidates(generation.survivors)
        if action := self._advance(generation, survivors, turn):
            return action
        if generation.rung >= self.problem.full_epochs:
            # Its last trainings need not end first: they teach the generation after the next.
            return self._breed(generation, turn)
        if any(survivor.target is not None for survivor in survivors):
            return Wait(f"generation {generation.number} is reaching epoch {generation.rung}")
        if _MODEL in turn.fitting:
            return Wait("the surrogates are being fitted")
        if _MODEL not in self.models:
            return generation.fit
        self.state = asdict(self.judge(generation, turn))
        return self.decide(turn)

    def fitter(self, fit: Fit, rng: Random) -> Callable[[], Surrogates]:
        return prepare_fit(self.problem, self.history, fit.settings, rng.getrandbits(32))

    def plan(self, generation: Generation, ranked: list[Candidate], turn: Turn) -> tuple[int, int]:
        """Decide by Algorithm 1 how many of the survivors go on, and to which rung."""
        kept = ranked[: round_up(self._range_among(ranked, generation.rung), self._portions)]
        # A step must leave half of the remaining budget, and enough for a full training.
        remaining = self.problem.budget.remaining
        allowance = min(remaining / 2, remaining - 1)
        costs = {r: self._cost(kept, r) for r in self.surrogates.rungs if r > generation.rung}
        rungs = [rung for rung, cost in costs.items() if cost <= allowance]
        ranges = [(rung, self._expected_range(generation, rung)) for rung in rungs]
        if rung := next_rung(len(kept), ranges, self._portions):
            return len(kept), rung
        # No rung would cut, so only the best few will be trained. Rather than choose them
        # untrained, first spend as much again on everybody's curves.
        cheap = [rung for rung in rungs if costs[rung] <= self._fallback_size]
        if cheap and generation.rung == 0 and len(kept) > self._fallback_size:
            return len(kept), cheap[-1]
        return min(len(kept), self._fallback_size), self.problem.full_epochs

    def _range_among(self, survivors: list[Candidate], rung: int) -> int:
        surrogate = self.surrogates.rungs.get(rung)
        estimates = [_estimate(survivor) for survivor in survivors]
        return surrogate.range_of(estimates) if surrogate else len(survivors)

    def _expected_range(self, generation: Generation, rung: int) -> int:
        if rung not in self.surrogates.ranges:
            # Only the fully trained have been there, and they are too alike to judge it by: try it.
            return 1
        effective = self.surrogates.ranges[rung]
        cut_anyone = effective < len(generation.visitors[str(rung)])
        return effective if cut_anyone else self._population

    def _advance(
        self, generation: Generation, survivors: list[Candidate], turn: Turn
    ) -> Action | None:
        """Return a job that brings a survivor to its generation's rung, unless all are there."""
        if generation.rung == 0:
            return score_some(survivors, self.problem.budget) if self.problem.has_proxies else None
        for place, survivor in enumerate(survivors, start=1):
            if survivor.trainable and survivor.epoch < generation.rung:
                reasons = {
                    "why": f"Number {place} by predicted result of the {len(survivors)} "
                    f"kept at epoch {generation.judged_at}.",
                    "generation": generation.number,
                    "prediction": _estimate(survivor),
                    **generation.evidence,
                }
                return Train(survivor, generation.rung, reasons)
        return None

    def judge(self, generation: Generation, turn: Turn) -> Generation:
        """Predict the survivors where they stand, cut them, and choose their next rung."""
        survivors = [c for c in self._candidates(generation.survivors) if c.trainable]
        visitors = dict(generation.visitors)
        # Rungs that were passed on the way are predicted too, to keep their ranges up to date.
        for rung in self.surrogates.rungs:
            if rung > generation.judged_at:
                predicted = self._predict(survivors, rung, turn)
                if predicted and rung <= generation.rung:
                    visitors[str(rung)] = [survivor.id for survivor in predicted]
        ranked = self._best_first(survivors)

        keep, next_stop = self.plan(generation, ranked, turn)
        evidence: Json = {"rivals": len(ranked), "kept": keep}
        if surrogate := self.surrogates.rungs.get(generation.rung):
            evidence |= surrogate.figures(self._range_among(ranked, generation.rung))
        return replace(
            generation,
            visitors=visitors,
            survivors=[survivor.id for survivor in ranked[:keep]],
            rung=next_stop,
            judged_at=generation.rung,
            evidence=evidence,
        )

    def _breed(self, last: Generation, turn: Turn) -> Action:
        """Begin a generation, from the best of the last one and of all the fully trained."""
        labels = labelled(self.history)
        members = self._candidates(last.members)
        alive = [c for c in members if c.predictions and not (c.full or c.failed)]
        parents = self._best_first([c for c in labels + alive if c.feasible])[: self._population]
        size = self._population
        if self.problem.has_proxies:
            size = min(size, max(self.problem.budget.affordable_scores, 2 * self._fallback_size))
        children = [child.id for child in self._pool.offspring(parents, size, turn)]
        if not children:
            return Wait("every candidate has been tried")
        generation = Generation(last.number + 1, last.visitors, children, children)
        self.state = asdict(generation)
        if _MODEL in self.models:
            if len(labels) == self.surrogates.labels:
                return self.decide(turn)
            self._test_on(labels[self.surrogates.labels :], turn)
        return generation.fit

    def _test_on(self, unseen: list[Candidate], turn: Turn) -> None:
        """Record all the out-of-sample predictions that the next fit's errors will need."""
        for rung, surrogate in self.surrogates.rungs.items():
            for label, value in surrogate.out_of_fold.items():
                turn.predict(self.history.candidates[label], rung, value)
            self._predict([c for c in unseen if rung not in c.predictions], rung, turn)

    def _predict(self, candidates: list[Candidate], rung: int, turn: Turn) -> list[Candidate]:
        """Record the predictions for those that have this rung's features, and return them."""
        ready = [c for c in candidates if reported(c, rung, self.problem.objectives.metric)]
        if ready:
            values = self.surrogates.rungs[rung].predict(ready)
            for candidate, value in zip(ready, values, strict=True):
                turn.predict(candidate, rung, value)
        return ready

    def _cost(self, candidates: list[Candidate], rung: int) -> float:
        costs = dict(zip(self.problem.rungs, self.problem.rung_costs, strict=True))
        paid = costs if self.history.resumes else {}
        return sum(costs[rung] - paid.get(c.epoch, 0) for c in candidates if c.epoch < rung)

    def _best_first(self, candidates: list[Candidate]) -> list[Candidate]:
        return self.problem.objectives.best_first(candidates, _estimate)

    def _candidates(self, ids: list[int]) -> list[Candidate]:
        return [self.history.candidates[index] for index in ids]


def _estimate(candidate: Candidate) -> float:
    """Return the fitness: the final result, or its prediction at the highest rung reached."""
    if candidate.full and candidate.value is not None:
        return candidate.value
    return candidate.predictions[max(candidate.predictions)]
