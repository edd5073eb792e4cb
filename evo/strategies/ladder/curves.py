"""The shapes of candidates' learning curves, as features."""

from collections.abc import Sequence

import numpy as np

from evo.core.candidate import Candidate
from evo.strategies.ladder import tuning
from evo.strategies.ladder.rung_index import RungIndex
from fidelity.curves import FEATURES, curve_features


class CurveFeatures:
    """Remembers those of its last call, since most candidates are in many fits in a row."""

    def __init__(self, index: RungIndex, enabled: bool) -> None:
        self._index = index
        self._enabled = enabled
        self._known: dict[tuple[int, int, tuple[str, ...]], np.ndarray] = {}

    def __call__(self, candidates: Sequence[Candidate]) -> np.ndarray:
        """By candidate, rung and feature; NaN at the rungs that it has not reached."""
        metrics, rungs = self._metrics(), self._index.problem.rungs
        shapes = np.full((len(candidates), len(rungs), len(metrics) * len(FEATURES)), np.nan)
        earlier, self._known = self._known, {}
        for row, candidate in enumerate(candidates if metrics else ()):
            for level in range(min(self._index.level(candidate) + 1, len(rungs) - 1)):
                key = (candidate.id, level, metrics)
                shape = earlier[key] if key in earlier else _shape(candidate, metrics, rungs[level])
                shapes[row, level] = self._known[key] = shape
        return shapes

    def _metrics(self) -> tuple[str, ...]:
        """The search metric, then losses, then others; none if there is only one number."""
        index = self._index
        if not (self._enabled and index.rungs[0].reached):
            return ()
        curves, searched = index.rungs[0].reached[0].curves, index.problem.objectives.metric
        if len(curves) == 1 and curves.get(searched, {}).keys() <= set(index.problem.rungs):
            return ()
        names = sorted(curves, key=lambda name: (name != searched, "loss" not in name, name))
        return tuple(names[: tuning.MOST_METRICS])


def _shape(candidate: Candidate, metrics: Sequence[str], epoch: int) -> np.ndarray:
    curves = (candidate.curves.get(metric, {}) for metric in metrics)
    return np.concatenate([curve_features(curve, epoch) for curve in curves])
