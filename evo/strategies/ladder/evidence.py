"""The bounded part of the history that one fit sees, copied so that the search can go on."""

import math
import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from evo.strategies.history import Candidate
from evo.strategies.ladder.accuracy import Accuracy
from evo.strategies.ladder.challenger import Challenger, Contest
from evo.strategies.ladder.curves import Shapes
from evo.strategies.ladder.forecast import Memory, Progress
from evo.strategies.ladder.ledger import Ledger, evenly

RECENT = 50
EARLIER = 40
LOTTERY = 50
MOST_NEWLY_SCORED = 400
MOST_PENDING = 128
MOST_PROXIES = 32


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
    accuracy: Accuracy
    contest: Contest | None
    progress: Progress


class Clerk:
    """Gathers evidence: from each rung the best, the latest, and an even sample of the rest."""

    def __init__(self, ledger: Ledger, reads_curves: bool) -> None:
        self._ledger = ledger
        self._shapes = Shapes(ledger, reads_curves)
        self._challenger = Challenger(ledger)

    def gather(self, memory: Memory, rng: random.Random) -> Evidence:
        ledger = self._ledger
        training = [
            _unique(ledger.leaders(rung), rung.reached[-RECENT:], evenly(rung.reached, EARLIER))
            for rung in ledger.rungs
        ]
        tried = _unique(ledger.tried[-2 * RECENT :], evenly(ledger.tried, EARLIER))
        starting = ledger.starting()[-MOST_PENDING:]
        burst = ledger.rungs[0].reached[-ledger.problem.workers :]
        candidates = _unique(*training, tried, starting, burst, self._pool(memory, rng))
        row_of = {candidate: row for row, candidate in enumerate(candidates)}

        def rows(chosen: Iterable[Candidate]) -> np.ndarray:
            return np.array([row_of[candidate] for candidate in chosen], dtype=int)

        values = np.reshape([ledger.values(c) for c in candidates], (-1, len(training)))
        names = self._proxy_names()
        return Evidence(
            candidates=candidates,
            levels=np.array([ledger.level(c) for c in candidates], dtype=int),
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
            accuracy=Accuracy(ledger.rungs[-1].reached, ledger.problem.rungs),
            contest=self._challenger.contest(memory.get("trees")),
            progress=ledger.progress(),
        )

    def _pool(self, memory: Memory, rng: random.Random) -> list[Candidate]:
        history = self._ledger.history
        scored = history.scored
        kept = [history.candidates[index] for index in memory.get("shortlist", ())]
        new = scored[max(memory.get("scored", 0), len(scored) - MOST_NEWLY_SCORED) :]
        # The breeder never repeats a candidate, so those dropped earlier need a way back in.
        return kept + new + rng.sample(scored, min(LOTTERY, len(scored)))

    def _proxy_names(self) -> list[str]:
        sample = evenly(self._ledger.history.scored, RECENT)
        return sorted({name for c in sample for name in c.proxies or ()})[:MOST_PROXIES]


def _proxies(candidates: Sequence[Candidate], names: Sequence[str]) -> np.ndarray:
    scores = [[(c.proxies or {}).get(name, math.nan) for name in names] for c in candidates]
    return np.reshape(scores, (len(candidates), len(names)))


def _unique(*groups: Iterable[Candidate]) -> list[Candidate]:
    return list(dict.fromkeys(candidate for group in groups for candidate in group))
