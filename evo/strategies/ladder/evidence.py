"""The bounded part of the history that one fit sees, copied so that the search can go on."""

import math
import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from evaluators.metric_names import GRAPH
from evo.core.candidate import Candidate
from evo.strategies.ladder import tuning
from evo.strategies.ladder.curves import Headings
from evo.strategies.ladder.forecast import Counts, FitMemory, FitRequest
from evo.strategies.ladder.rung_errors import RungErrors
from evo.strategies.ladder.rung_index import RungIndex, evenly
from evo.strategies.ladder.tree_schedule import TreeSchedule, TreeTask


@dataclass(frozen=True)
class Evidence:
    """Some candidates, one a row, and which rows play which part."""

    candidates: list[Candidate]
    """A fit may read only their id, key and config, which never change."""
    levels: np.ndarray
    values: np.ndarray
    """The metric at each rung, signed so that higher is better; NaN where unknown."""
    slopes: np.ndarray
    falling: np.ndarray
    """Each curve's heading at each rung."""
    unselected: np.ndarray | None
    """Whether it passed the first rung whatever its result there. None without an audit."""
    shares: np.ndarray
    """The share of a full training that its last job was; NaN if it has had none."""
    prices: np.ndarray
    """What that job cost: in seconds if time bounds the search, or else as it was charged."""
    proxy_names: list[str]
    proxies: np.ndarray
    traced: np.ndarray
    """The scores that describe a graph, and so rank nobody."""
    viable: np.ndarray
    """Whether it has neither failed nor broken a constraint."""
    trainable: np.ndarray
    training: list[np.ndarray]
    """The rows from which each rung learns."""
    tried: np.ndarray
    """The rows that show where candidates are viable."""
    starting: np.ndarray
    """The rows that are in training."""
    errors: RungErrors
    tree_task: TreeTask | None
    counts: Counts


class EvidenceSampler:
    """Gathers evidence: from each rung the best, the latest, and an even sample of the rest."""

    def __init__(self, index: RungIndex) -> None:
        self._index = index
        self._headings = Headings(index)
        self._tree_schedule = TreeSchedule(index)

    def gather(self, request: FitRequest, rng: random.Random) -> Evidence:
        index, memory = self._index, request["memory"]
        training = [
            _unique(
                index.leaders(rung),
                rung.reached[-tuning.RECENT :],
                evenly(rung.reached, tuning.EARLIER),
            )
            for rung in index.rungs
        ]
        tried = _unique(index.tried[-2 * tuning.RECENT :], evenly(index.tried, tuning.EARLIER))
        starting = index.starting(len(index.rungs))[-tuning.MOST_PENDING :]
        burst = index.rungs[0].reached[-index.problem.workers :]
        audited = index.rungs[0].reached[: request["audited"]]
        candidates = _unique(*training, tried, starting, burst, audited, self._pool(memory, rng))
        row_of = {candidate: row for row, candidate in enumerate(candidates)}

        def rows(chosen: Iterable[Candidate]) -> np.ndarray:
            return np.array([row_of[candidate] for candidate in chosen], dtype=int)

        values = np.reshape([index.values(c) for c in candidates], (-1, len(training)))
        names, traced = self._score_names()
        slopes, falling = self._headings(candidates)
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
        """Each worker's first training, whose seconds are largely those of its imports."""
        earliest = self._index.history.attempts[: tuning.RECENT * self._index.problem.workers]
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
        new = scored[max(memory.get("scored", 0), len(scored) - tuning.MOST_NEWLY_SCORED) :]
        # The breeder never repeats a candidate, so those dropped earlier need a way back in.
        return [*kept, *new, *rng.sample(scored, min(tuning.LOTTERY, len(scored)))]

    def _score_names(self) -> tuple[list[str], list[str]]:
        """Of the proxies, and of the traced features."""
        sample = evenly(self._index.history.scored, tuning.RECENT)
        names = {name for c in sample for name in c.proxies or ()}
        traced = {name for name in names if name.startswith(GRAPH)}
        return sorted(names - traced)[: tuning.MOST_PROXIES], sorted(traced)[: tuning.MOST_PROXIES]


def _proxies(candidates: Sequence[Candidate], names: Sequence[str]) -> np.ndarray:
    scores = [[(c.proxies or {}).get(name, math.nan) for name in names] for c in candidates]
    return np.reshape(scores, (len(candidates), len(names)))


def _unique(*groups: Iterable[Candidate]) -> list[Candidate]:
    return list(dict.fromkeys(candidate for group in groups for candidate in group))
