"""An earlier search as it was read, and the bounded part of it that is kept."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from evo.core.earlier_search import EarlierSearch
from fidelity.merits import merits

LEADERS, OTHERS = 60, 140
"""So many of its best trials are kept, and so many of the rest, evenly by rank."""
MOST_STAGES = 16


@dataclass(frozen=True)
class Trials:
    name: str
    results: np.ndarray
    """By trial and stage, as `fidelity.merits` takes them."""
    config_at: Callable[[int], dict[str, Any]]

    def source(self) -> EarlierSearch:
        scores = merits(self.results)
        ranked = np.argsort(-scores, kind="stable")[: np.isfinite(scores).sum()]
        rest = ranked[LEADERS:]
        sample = rest[np.linspace(0, len(rest) - 1, min(OTHERS, len(rest))).astype(int)]
        kept = np.concatenate([ranked[:LEADERS], sample])
        configs = list(map(self.config_at, kept.tolist()))
        return EarlierSearch(self.name, len(ranked), configs, scores[kept].round(3).tolist())


def stages(steps: Iterable[int]) -> list[int]:
    """Few enough of them to read quickly: the last, and most of the early ones."""
    rising = sorted(set(steps))
    if len(rising) <= MOST_STAGES:
        return rising
    places = np.geomspace(1, len(rising), MOST_STAGES).round().astype(int) - 1
    return [rising[place] for place in np.unique(places)]
