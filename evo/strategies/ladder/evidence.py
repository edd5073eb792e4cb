"""The bounded part of the history that one fit sees, copied so that the search can go on."""

import math
import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from evo.core.candidate import Candidate
from evo.strategies.ladder import tuning
from evo.strategies.ladder.curves import CurveFeatures
from evo.strategies.ladder.forecast import Counts, FitMemory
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
    curves: np.ndarray
    proxy_names: list[str]
    proxies: np.ndarray
    viable: np.ndarray
    """Whether it has neither failed nor broken a constraint."""
    trainable: np.ndarray
    training: list[np.ndarray]
    """The rows from which each rung learns."""
    tried: np.ndarray
    """The rows that show where candidates are viable."""
    starting: np.ndarray
    """The rows whose first training is in flight."""
    errors: RungErrors
    tree_task: TreeTask | None
    counts: Counts


class EvidenceSampler:
    """Gathers evidence: from each rung the best, the latest, and an even sample of the rest."""

    def __init__(self, index: RungIndex, reads_curves: bool) -> None:
        self._index = index
        self._shapes = CurveFeatures(index, reads_curves)
        self._tree_schedule = TreeSchedule(index)

    def gather(self, memory: FitMemory, rng: random.Random) -> Evidence:
        index = self._index
        training = [
            _unique(
                index.leaders(rung),
                rung.reached[-tuning.RECENT :],
                evenly(rung.reached, tuning.EARLIER),
            )
            for rung in index.rungs
        ]
        tried = _unique(index.tried[-2 * tuning.RECENT :], evenly(index.tried, tuning.EARLIER))
        starting = index.starting()[-tuning.MOST_PENDING :]
        burst = index.rungs[0].reached[-index.problem.workers :]
        candidates = _unique(*training, tried, starting, burst, self._pool(memory, rng))
        row_of = {candidate: row for row, candidate in enumerate(candidates)}

        def rows(chosen: Iterable[Candidate]) -> np.ndarray:
            return np.array([row_of[candidate] for candidate in chosen], dtype=int)

        values = np.reshape([index.values(c) for c in candidates], (-1, len(training)))
        names = self._proxy_names()
        return Evidence(
            candidates=candidates,
            levels=np.array([index.level(c) for c in candidates], dtype=int),
            values=values,
            curves=self._shapes(candidates),
            proxy_names=names,
            proxies=_proxies(candidates, names),
            viable=np.array([c.feasible and not c.failed for c in candidates], dtype=bool),
            trainable=np.array([c.trainable for c in candidates], dtype=bool),
            training=[
                chosen[np.isfinite(values[chosen, level])]
                for level, chosen in enumerate(map(rows, training))
            ],
            tried=rows(tried),
            starting=rows(starting),
            errors=RungErrors(index.rungs[-1].reached, index.problem.rungs),
            tree_task=self._tree_schedule.tree_task(memory.get("trees")),
            counts=index.counts(),
        )

    def _pool(self, memory: FitMemory, rng: random.Random) -> list[Candidate]:
        history = self._index.history
        scored = history.scored
        kept = [history.candidates[number] for number in memory.get("shortlist", ())]
        new = scored[max(memory.get("scored", 0), len(scored) - tuning.MOST_NEWLY_SCORED) :]
        # The breeder never repeats a candidate, so those dropped earlier need a way back in.
        return [*kept, *new, *rng.sample(scored, min(tuning.LOTTERY, len(scored)))]

    def _proxy_names(self) -> list[str]:
        sample = evenly(self._index.history.scored, tuning.RECENT)
        return sorted({name for c in sample for name in c.proxies or ()})[: tuning.MOST_PROXIES]


def _proxies(candidates: Sequence[Candidate], names: Sequence[str]) -> np.ndarray:
    scores = [[(c.proxies or {}).get(name, math.nan) for name in names] for c in candidates]
    return np.reshape(scores, (len(candidates), len(names)))


def _unique(*groups: Iterable[Candidate]) -> list[Candidate]:
    return list(dict.fromkeys(candidate for group in groups for candidate in group))
