"""The shapes of candidates' learning curves, as features."""

from collections.abc import Sequence

import numpy as np

from evo.strategies.history import Candidate
from evo.strategies.ladder.ledger import Ledger
from fidelity.curves import FEATURES, curve_features

MOST_METRICS = 3


class Shapes:
    """Remembers those of its last call, since most candidates are in many fits in a row."""

    def __init__(self, ledger: Ledger, enabled: bool) -> None:
        self._ledger = ledger
        self._enabled = enabled
        self._known: dict[tuple[int, int, tuple[str, ...]], np.ndarray] = {}

    def __call__(self, candidates: Sequence[Candidate]) -> np.ndarray:
        """By candidate, rung and feature; NaN at the rungs that it has not reached."""
        metrics, rungs = self._metrics(), self._ledger.problem.rungs
        shapes = np.full((len(candidates), len(rungs), len(metrics) * len(FEATURES)), np.nan)
        earlier, self._known = self._known, {}
        for row, candidate in enumerate(candidates if metrics else ()):
            for level in range(min(self._ledger.level(candidate) + 1, len(rungs) - 1)):
                key = (candidate.id, level, metrics)
                shape = earlier[key] if key in earlier else _shape(candidate, metrics, rungs[level])
                shapes[row, level] = self._known[key] = shape
        return shapes

    def _metrics(self) -> tuple[str, ...]:
        """The search metric, then losses, then others; none if there is only one number."""
        ledger = self._ledger
        if not (self._enabled and ledger.rungs[0].reached):
            return ()
        curves, searched = ledger.rungs[0].reached[0].curves, ledger.problem.metric
        if len(curves) == 1 and curves.get(searched, {}).keys() <= set(ledger.problem.rungs):
            return ()
        names = sorted(curves, key=lambda name: (name != searched, "loss" not in name, name))
        return tuple(names[:MOST_METRICS])


def _shape(candidate: Candidate, metrics: Sequence[str], epoch: int) -> np.ndarray:
    curves = (candidate.curves.get(metric, {}) for metric in metrics)
    return np.concatenate([curve_features(curve, epoch) for curve in curves])
