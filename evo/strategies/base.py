"""The interface of a strategy: a synchronous state machine with no I/O.

A resumed table search must continue exactly as an unbroken one, and no decision is ever run
again. So a decision may depend only on:

- `history`, and caches that are a function of it alone, however often they were brought up to date;
- `state`, a small JSON object that is committed with each decision;
- `models`, which a resume computes again from their stored `Fit`;
- `problem.budget`;
- the `turn`, whose `rng` derives from the seed and the decision's number.
"""

import random
from abc import ABC, abstractmethod
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

from evaluators.settings import Section
from evo.core.budget import Budget
from evo.core.candidate import Candidate
from evo.core.constraints import Constraints
from evo.core.history import EarlierSearch, History
from evo.core.objectives import Objectives, Point
from evo.spaces import Space
from evo.strategies.breeding import Breeder, Proposal
from fidelity.fronts import layers


class RungRanks:
    """This ranks a candidate among all who have stopped at its rung, from the history alone."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._losses: dict[int, list[float]] = defaultdict(list)
        self._points: dict[int, dict[Candidate, Point]] = defaultdict(dict)
        self._read = 0

    def of(self, candidate: Candidate) -> tuple[int, int]:
        """Return how many did better at the candidate's rung, and how many have been there."""
        if self._history.objectives.are_several:
            return self._by_fronts(candidate)
        goodness, results = self._history.objectives.goodness, self._history.results
        for result in results[self._read :]:
            if result.value is not None and not result.full:
                insort(self._losses[result.epoch], -goodness(result.value))
        self._read = len(results)
        assert candidate.value is not None
        losses = self._losses[candidate.epoch]
        return bisect_left(losses, -goodness(candidate.value)), len(losses)

    def _by_fronts(self, candidate: Candidate) -> tuple[int, int]:
        """Rank by several objectives: those on an earlier front of the rung did better."""
        objectives, results = self._history.objectives, self._history.results
        for result in results[self._read :]:
            if result.value is not None and not result.full:
                point = objectives.point_at(result.candidate, result.epoch)
                self._points[result.epoch][result.candidate] = point
        self._read = len(results)
        rivals = self._points[candidate.epoch]
        depths = layers([*rivals.values()])
        return int((depths < depths[list(rivals).index(candidate)]).sum()), len(rivals)


Json = dict[str, Any]


@dataclass(frozen=True)
class Problem:
    """A problem is what a strategy is told of its search, apart from the history.

    Attributes:
        space: the configs that may be tried.
        has_proxies: whether `Score` gives a candidate any proxy scores.
        workers: how many jobs run at once.
        objectives: the metrics to optimise, and their directions.
        budget: what has been spent, what is left, and the price of a job.
        seed: the search's seed. Decisions draw from `Turn.rng`, which derives from it.
    """

    space: Space
    rungs: tuple[int, ...]
    """These are the epochs at which trainings may pause, rising. The last is a full training."""
    rung_costs: tuple[float, ...]
    """This is the mean cost of training from scratch to each rung; the last is 1."""
    has_proxies: bool
    workers: int
    objectives: Objectives
    budget: Budget
    seed: int
    can_repeat: bool = True
    """This says whether a fresh seed gives a fresh result, as on a table only its replicates do."""
    replicates: Callable[[str], int] | None = None
    """On a table, this returns how many further results the candidate of a key has."""
    report_every: int = 1
    """This says how many epochs lie between a training's reports."""
    known: Mapping[str, Callable[[str], float]] = field(default_factory=dict)
    """On a table, these give each objective that is an attribute, for any candidate's key."""
    sources: Sequence[EarlierSearch] = ()
    """These are the earlier searches that `warm_start` names."""
    beliefs: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """These say where the user expects the best to be. Each has a name, and some genes' values."""
    constraints: Constraints = field(default_factory=Constraints)
    """These are the user's bounds on attributes and metrics."""
    has_folds: bool = False
    """This says whether each epoch is a fold, whose result is the mean over the folds so far."""

    def may_repeat(self, candidate: Candidate) -> bool:
        """Say whether another `Repeat` would give a result that the candidate has not had."""
        if self.replicates is None:
            return self.can_repeat
        return candidate.last_replicate < self.replicates(candidate.key)

    @property
    def full_epochs(self) -> int:
        return self.rungs[-1]


@dataclass(frozen=True)
class Train:
    """Bring a trainable candidate to a higher rung.

    Args:
        candidate: one from `Turn.enrol` or the history.
        epoch: one of `problem.rungs`, above the candidate's own epoch.
        reasons: flat JSON that is stored for users to read, with a sentence in "why".
    """

    candidate: Candidate
    epoch: int
    reasons: Json | None = None


@dataclass(frozen=True)
class Repeat:
    """Train a fully trained candidate again with a fresh seed, and pay for it.

    The result joins its `replicates`, and changes neither its value nor the best.

    Args:
        candidate: a fully trained one, for which `problem.may_repeat` is true.
        reasons: flat JSON that is stored for users to read, with a sentence in "why".
    """

    candidate: Candidate
    reasons: Json | None = None


@dataclass(frozen=True)
class Score:
    """Have one worker score the proxies of some candidates.

    Args:
        candidates: untrained ones that have not been scored, and have no job in flight.
    """

    candidates: Sequence[Candidate]


@dataclass(frozen=True)
class Fit:
    """Have `Strategy.fitter` make the model `name`. It takes no worker: you are asked again.

    On a table the model is there by the next turn. Elsewhere its name is in `Turn.fitting`
    until it is, and must not be asked for again meanwhile.

    Args:
        name: the model's key in `Strategy.models`.
        settings: small JSON, with all that the fitter needs beyond the history.
    """

    name: str
    settings: Json = field(default_factory=dict)


@dataclass(frozen=True)
class Wait:
    """Ask again after the next result or fit. With nothing in flight, the search is exhausted.

    Waiting again with nothing new must change nothing, `state` included.

    Args:
        reason: what the user is told if the search ends here.
    """

    reason: str


Action = Train | Repeat | Score | Fit | Wait


class Model(Protocol):
    """This is an immutable surrogate."""

    @property
    def summary(self) -> Json:
        """This holds the model's hyperparameters and errors, which are stored with the fit.

        Reports draw "rungs": [{"epoch", "mae", "range", "cutoff"}] (the MAE and the end of the
        effective range in the metric's units, or None; epoch 0 is the untrained rung), "trust":
        {proxy: weight} and "passed_over": [epoch], where they are present. They tell of
        "misleading": [epoch], with the "first_epoch" that new candidates now go to.
        """


class Turn(Protocol):
    """This is one decision, for one idle worker."""

    @property
    def rng(self) -> random.Random:
        """This is the decision's only source of chance, and is the same after a resume."""

    @property
    def fitting(self) -> frozenset[str]:
        """These fits must not be asked for now, as they are under way or have just failed."""

    @property
    def awaited(self) -> frozenset[str]:
        """These are the fits under way, without those that have failed.

        A `Wait` for one will end.
        """

    def enrol(self, proposal: Proposal | Mapping[str, Any]) -> Candidate:
        """Add a proposal, or a config of your own, to the history. The breeder never repeats it.

        If the same network is there already, that candidate is returned.

        Args:
            proposal: one from `Strategy.breeder`, or a mapping of genes to their values.
        """

    def predict(self, candidate: Candidate, rung: int, value: float) -> None:
        """Record a prediction, so that reports can compare it with the result.

        Args:
            candidate: the one that is predicted.
            rung: the epoch up to which its curve was known, or 0 if it was untrained.
            value: the search metric expected after a full training.
        """


class StrategyOptions(Section):
    """Subclass this with annotated fields and their defaults, to define [options.<name>]."""


class Strategy(ABC):
    """A strategy decides what each idle worker does.

    The history may hold jobs that it never asked for: the user's starting candidates are trained
    fully first, and the last of a small budget is diverted to a full training if there is none.

    Args:
        problem: the space, the rungs, the objectives and the budget.
        history: the candidates and their results, which the search keeps up to date.
        options: the [options.<name>] table, as an instance of `Options`.

    Attributes:
        breeder: proposes random candidates, mutants and offspring that have not been tried.
        state: small JSON that is committed with each decision, and restored on a resume.
        models: the latest model of each `Fit`, by its name.
        rung_ranks: ranks a candidate among those that have reached its rung.
    """

    Options: ClassVar[type[Section]] = Section
    """This subclass of `StrategyOptions` defines the strategy's [options.<name>] table."""
    version: ClassVar[int] = 1
    """This is the version of `state` and `Fit.settings`.

    Those of another version are dropped on a resume, so a strategy must be able to carry on from
    any history with no state and no model.
    """
    outlives_failed_fits: ClassVar[bool] = False
    """This says whether the search goes on when a fit raises.

    The last good model then stays, and the fit's name stays in `Turn.fitting` until the next
    result.
    """
    takes_several_objectives: ClassVar[bool] = False
    """This says whether it can search for a front.

    One that cannot is refused `search.objectives`.
    """

    def __init__(self, problem: Problem, history: History, options: Any) -> None:
        self.problem = problem
        self.history = history
        self.options = options
        self.breeder = Breeder(problem.space, history.identities)
        self.state: Json = {}
        self.models: Mapping[str, Any] = {}
        self.rung_ranks = RungRanks(history)

    @abstractmethod
    def decide(self, turn: Turn) -> Action:
        """Return what one idle worker is to do next.

        Args:
            turn: gives this decision's random numbers, and enrols new candidates.
        """

    def go_on(self, candidate: Candidate, turn: Turn) -> Train | None:
        """Decide whether a stop-or-go training goes on from the rung whose result has just come in.

        With None it ends for good. By default, where the next rung costs r times as much, it
        goes there if it is among the best one in r of all who have come this far.

        Args:
            candidate: the one that waits at a rung, with its result there.
            turn: gives this decision's random numbers.
        """
        rungs, costs = self.problem.rungs, self.problem.rung_costs
        level, (better, rivals) = rungs.index(candidate.epoch), self.rung_ranks.of(candidate)
        if better >= rivals * costs[level] / costs[level + 1] - 1e-9:
            return None
        why = f"number {better + 1} of {rivals} at its rung"
        return Train(candidate, rungs[level + 1], {"why": why, "value": candidate.value})

    def fitter(self, fit: Fit, rng: random.Random) -> Callable[[], Model]:
        """Gather what a fit needs, and return the slow part, which runs in another thread.

        Read only `fit` and the history, not `state` or `models`: a resume calls this again for
        the last fit of each name, with the history as it then stood. The returned function must
        not read what changes meanwhile, except through the breeder.

        Args:
            fit: the action that `decide` returned.
            rng: the fit's only source of chance.
        """
        raise NotImplementedError(f"{type(self).__name__} asked for a fit but has no fitter")
