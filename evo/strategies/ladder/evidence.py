"""The history by rung, and the bounded part of it that one fit sees.

That part is copied, so that the search can go on while the fit runs in another thread.
"""

import bisect
import math
import random
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from evaluators.job import GRAPH
from evo.core.candidate import Candidate
from evo.core.history import History, Result
from evo.strategies.base import Problem
from evo.strategies.ladder import config
from evo.strategies.ladder.forecast import Counts, FitMemory, FitRequest, TreeWeight
from fidelity.chain.projection import CurveTrend, heading
from fidelity.chain.regression import Points
from fidelity.chain.side_models import Trees
from fidelity.scores import HUGE


def evenly(
    candidates: Sequence[Candidate], count: int, first: int | None = None
) -> list[Candidate]:
    """Return at most `count` candidates, at even steps through all or the `first` so many."""
    total = len(candidates) if first is None else first
    count = min(count, total)
    return [candidates[step * total // count] for step in range(count)]


@dataclass
class Rung:
    reached: list[Candidate] = field(default_factory=list)
    """These came this far, whether or not they stopped here, in order of arrival."""
    best: list[tuple[float, int]] = field(default_factory=list)
    """These are the loss and id of the best few feasible ones who stopped here, best first."""
    stopped: int = 0
    entered: int = 0
    """This many had a first job that was bound for this rung."""
    left: int = 0
    """This many of those who stopped here have since ended another job."""


class RungIndex:
    """This indexes the history by rung. It depends on that alone, however seldom it is updated."""

    def __init__(self, problem: Problem, history: History) -> None:
        self.problem = problem
        self.history = history
        self.rungs = [Rung() for _ in problem.rungs]
        self.tried: list[Candidate] = []
        """These candidates have a result of any kind, in order of their first."""
        self._levels: dict[int, int] = {}
        self._read = 0

    def update(self) -> None:
        for result in self.history.results[self._read :]:
            self._enter(result)
        self._read = len(self.history.results)

    def level(self, candidate: Candidate) -> int:
        """Return the index of the highest rung that the candidate has reached, or -1."""
        return self._levels.get(candidate.id, -1)

    def level_at(self, epoch: int) -> int:
        return bisect.bisect_right(self.problem.rungs, epoch) - 1

    def values(self, candidate: Candidate) -> list[float]:
        """Return its metric at each rung, signed so that higher is better, or NaN if unknown."""
        problem = self.problem
        values = [math.nan] * len(problem.rungs)
        if candidate.value is not None:
            curve = candidate.curves.get(problem.objectives.metric, {})
            for level, epoch in enumerate(problem.rungs[: self.level(candidate) + 1]):
                # A run that converged early keeps its last value at every rung after that.
                value = candidate.value
                if epoch < candidate.epoch:
                    value = curve.get(problem.objectives.scored_epoch(curve, epoch), math.nan)
                values[level] = min(max(problem.objectives.goodness(value), -HUGE), HUGE)
        return values

    def leaders(self, rung: Rung) -> list[Candidate]:
        return [self.history.candidates[number] for _, number in rung.best]

    def starting(self, floor: int) -> list[Candidate]:
        """Return the candidates in training that have not yet reached the rung `floor`."""
        return [c for c in self.history.in_flight.values() if c.target and self.level(c) < floor]

    def promoted(self) -> list[int]:
        """Count those who have been sent on from each rung, with those still in flight."""
        counts = [rung.left for rung in self.rungs]
        for candidate in self.history.in_flight.values():
            if (level := self.level(candidate)) >= 0:
                counts[level] += 1
        return counts

    def counts(self) -> Counts:
        reached = tuple(len(rung.reached) for rung in self.rungs)
        return Counts(self._read, len(self.tried), len(self.history.scored), reached)

    def _enter(self, result: Result) -> None:
        candidate = result.candidate
        if candidate.id not in self._levels:
            self.tried.append(candidate)
            self.rungs[self.level_at(result.epoch)].entered += 1
        before = self._levels.setdefault(candidate.id, -1)
        if before >= 0:
            self.rungs[before].left += 1
        if result.value is None or result.outcome != "done":
            return
        epoch = self.problem.full_epochs if result.full else result.epoch
        level = self._levels[candidate.id] = self.level_at(epoch)
        if level <= before:
            return
        for passed in self.rungs[before + 1 : level + 1]:
            passed.reached.append(candidate)
        rung = self.rungs[level]
        rung.stopped += 1
        if self._was_feasible(result):
            self._place(rung, result)

    def _place(self, rung: Rung, result: Result) -> None:
        loss = -self.problem.objectives.goodness(result.value or 0.0)
        bisect.insort(rung.best, (loss, result.candidate.id))
        del rung.best[config.LEADERS :]

    @staticmethod
    def _was_feasible(result: Result) -> bool:
        """Say whether it was feasible when the result arrived.

        One that was trained again must have been.
        """
        candidate = result.candidate
        trained_again = candidate.failed or candidate.epoch > result.epoch
        return candidate.feasible or trained_again


class CurveTrends:
    """This caches the trends of its last call, since most candidates are in many fits in a row."""

    def __init__(self, index: RungIndex) -> None:
        self._index = index
        self._known: dict[tuple[int, int], CurveTrend] = {}

    def __call__(self, candidates: Sequence[Candidate]) -> tuple[np.ndarray, np.ndarray]:
        """Return the curves' slopes, and whether they are falling, by candidate and rung."""
        problem = self._index.problem
        found = np.zeros((len(candidates), len(problem.rungs), 2))
        earlier, self._known = self._known, {}
        # A candidate that counts at its best epoch loses nothing by turning back.
        if len(problem.rungs) > 1 and problem.objectives.score == "last":
            for row, candidate in enumerate(candidates):
                for level in range(self._index.level(candidate) + 1):
                    key = candidate.id, level
                    self._known[key] = earlier.get(key) or self._at(candidate, problem.rungs[level])
                    found[row, level] = self._known[key]
        return found[..., 0], found[..., 1] > 0

    def _at(self, candidate: Candidate, epoch: int) -> CurveTrend:
        if epoch > candidate.epoch:
            return CurveTrend()  # it converged before that
        objectives = self._index.problem.objectives
        return heading(candidate.curves[objectives.metric], epoch, objectives.goodness(1.0))


class RungErrors:
    """These are the prediction errors on the latest of the `finished`, by when they were made."""

    def __init__(self, finished: Sequence[Candidate]) -> None:
        self._errors = [
            {epoch: abs(expected - c.value) for epoch, expected in c.predictions.items()}
            for c in finished[-config.ERROR_WINDOW :]
            if c.value is not None
        ]

    def mae(self, epoch: int) -> float | None:
        errors = [errors[epoch] for errors in self._errors if epoch in errors]
        return statistics.fmean(errors) if len(errors) >= config.FEWEST_FOR_ERROR else None


# It is slow, so it is tried only when the first rung's results have multiplied, and is kept only
# while it helps to predict the latest ones, which it has not seen.


class TreeSample:
    """This is what the trees learn from: a sample of the first rung's first `results`, bar the
    latest.
    """

    def __init__(self, index: RungIndex, results: int) -> None:
        self.results = results
        sample = evenly(
            index.rungs[0].reached, config.MOST_TREE_ROWS, first=results - config.HELD_OUT
        )
        self._candidates = sample
        self._values = np.array([index.values(candidate)[0] for candidate in sample])
        self._trees: Trees | None = None

    def trees(self, encode: Callable[[list[Candidate]], Points]) -> Trees:
        if self._trees is None:
            self._trees = Trees(encode(self._candidates).columns, self._values)
        return self._trees


@dataclass(frozen=True)
class TreeTask:
    sample: TreeSample
    held_out: list[Candidate]
    weight: float | None
    """This is what the trees have earned; None if that is to be measured now."""


class TreeSchedule:
    def __init__(self, index: RungIndex) -> None:
        self._index = index
        self._sample: TreeSample | None = None

    def tree_task(self, last: TreeWeight | None) -> TreeTask | None:
        """Return the trees' part in the next fit, if they have one."""
        reached = self._index.rungs[0].reached
        if len(reached) >= (
            config.TREE_TRIAL_GROWTH * last["results"] if last else config.FIRST_TREE_TRIAL
        ):
            return TreeTask(self._sample_of(len(reached)), reached[-config.HELD_OUT :], None)
        if last and last["weight"] and last["results"] <= len(reached):
            return TreeTask(self._sample_of(last["results"]), [], last["weight"])
        return None

    def _sample_of(self, results: int) -> TreeSample:
        if self._sample is None or self._sample.results != results:
            self._sample = TreeSample(self._index, results)
        return self._sample


@dataclass(frozen=True)
class Evidence:
    """The evidence is some candidates, one a row, and which rows play which part in a fit."""

    candidates: list[Candidate]
    """A fit may read only the id, key and config of these, which never change."""
    levels: np.ndarray
    values: np.ndarray
    """This is the metric at each rung, signed so that higher is better, and NaN where unknown."""
    slopes: np.ndarray
    falling: np.ndarray
    """With `slopes`, this gives each curve's trend at each rung."""
    unselected: np.ndarray | None
    """This marks those who passed the first rung whatever their result.

    It is None with no audit.
    """
    shares: np.ndarray
    """This is the share of a full training that its last job was; NaN if it has had none."""
    prices: np.ndarray
    """This is what that job cost: in seconds if time bounds the search, or else as it was charged.
    """
    proxy_names: list[str]
    proxies: np.ndarray
    traced: np.ndarray
    """These are the scores that describe a graph, and so rank nobody."""
    viable: np.ndarray
    """This marks those who have neither failed nor broken a constraint."""
    trainable: np.ndarray
    training: list[np.ndarray]
    """These are the rows from which each rung learns."""
    tried: np.ndarray
    """These are the rows that show where candidates are viable."""
    starting: np.ndarray
    """These are the rows that are in training."""
    errors: RungErrors
    tree_task: TreeTask | None
    counts: Counts


class EvidenceSampler:
    """This gathers from each rung the best, the latest, and an even sample of the rest."""

    def __init__(self, index: RungIndex) -> None:
        self._index = index
        self._curve_trends = CurveTrends(index)
        self._tree_schedule = TreeSchedule(index)

    def gather(self, request: FitRequest, rng: random.Random) -> Evidence:
        index, memory = self._index, request["memory"]
        training = [
            _unique(
                index.leaders(rung),
                rung.reached[-config.RECENT :],
                evenly(rung.reached, config.EARLIER),
            )
            for rung in index.rungs
        ]
        tried = _unique(index.tried[-2 * config.RECENT :], evenly(index.tried, config.EARLIER))
        starting = index.starting(len(index.rungs))[-config.MOST_PENDING :]
        burst = index.rungs[0].reached[-index.problem.workers :]
        audited = index.rungs[0].reached[: request["audited"]]
        candidates = _unique(*training, tried, starting, burst, audited, self._pool(memory, rng))
        row_of = {candidate: row for row, candidate in enumerate(candidates)}

        def rows(chosen: Iterable[Candidate]) -> np.ndarray:
            return np.array([row_of[candidate] for candidate in chosen], dtype=int)

        values = np.reshape([index.values(c) for c in candidates], (-1, len(training)))
        names, traced = self._score_names()
        slopes, falling = self._curve_trends(candidates)
        unselected = np.array([self._skipped_a_stop(c) for c in candidates], dtype=bool)
        unselected[rows(audited)] = True
        cold = self._first_jobs() if request["timed"] else set()
        jobs = np.reshape([self._last_job(c, request["timed"], cold) for c in candidates], (-1, 2))
        return Evidence(
            candidates=candidates,
            levels=np.array([index.level(c) for c in candidates], dtype=int),
            values=values,
            slopes=slopes,
            falling=falling,
            unselected=unselected if audited else None,
            shares=jobs[:, 0],
            prices=jobs[:, 1],
            proxy_names=names,
            proxies=_proxies(candidates, names),
            traced=_proxies(candidates, traced),
            viable=np.array([c.feasible and not c.failed for c in candidates], dtype=bool),
            trainable=np.array([c.trainable for c in candidates], dtype=bool),
            training=[
                chosen[np.isfinite(values[chosen, level])]
                for level, chosen in enumerate(map(rows, training))
            ],
            tried=rows(tried),
            starting=rows(starting),
            errors=RungErrors(index.rungs[-1].reached),
            tree_task=self._tree_schedule.tree_task(memory.get("trees")),
            counts=index.counts(),
        )

    def _skipped_a_stop(self, candidate: Candidate) -> bool:
        first_rung = self._index.problem.rungs[0]
        return bool(candidate.attempts) and candidate.attempts[0].job.to_epoch > first_rung

    def _first_jobs(self) -> set[int]:
        """Return each worker's first training, whose seconds are largely those of its imports."""
        earliest = self._index.history.attempts[: config.RECENT * self._index.problem.workers]
        trainings = [a.row for a in reversed(earliest) if a.job.candidate is not None]
        return set({row.worker: row.job for row in trainings}.values())

    def _last_job(self, candidate: Candidate, timed: bool, cold: set[int]) -> tuple[float, float]:
        for _, row, _ in reversed(candidate.attempts):
            if row.status == "done" and row.to_epoch > row.from_epoch and row.job not in cold:
                share = (row.to_epoch - row.from_epoch) / self._index.problem.full_epochs
                return share, row.seconds if timed else row.cost
        return math.nan, math.nan

    def _pool(self, memory: FitMemory, rng: random.Random) -> list[Candidate]:
        history = self._index.history
        scored = history.scored
        kept = [history.candidates[number] for number in memory.get("shortlist", ())]
        new = scored[max(memory.get("scored", 0), len(scored) - config.MOST_NEWLY_SCORED) :]
        # The breeder never repeats a candidate, so those dropped earlier need a way back in.
        return [*kept, *new, *rng.sample(scored, min(config.RESAMPLED, len(scored)))]

    def _score_names(self) -> tuple[list[str], list[str]]:
        """Return the names of the proxies, and those of the traced features."""
        sample = evenly(self._index.history.scored, config.RECENT)
        names = {name for c in sample for name in c.proxies or ()}
        traced = {name for name in names if name.startswith(GRAPH)}
        return sorted(names - traced)[: config.MOST_PROXIES], sorted(traced)[: config.MOST_PROXIES]


def _proxies(candidates: Sequence[Candidate], names: Sequence[str]) -> np.ndarray:
    scores = [[(c.proxies or {}).get(name, math.nan) for name in names] for c in candidates]
    return np.reshape(scores, (len(candidates), len(names)))


def _unique(*groups: Iterable[Candidate]) -> list[Candidate]:
    return list(dict.fromkeys(candidate for group in groups for candidate in group))
