"""Choose the metric by which an earlier search advises, and the trials that are kept of it."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from evaluators.errors import InputError, did_you_mean
from evaluators.tables.columns import canonical
from evo.config.sections import SourceSettings
from evo.core.history import EarlierSearch
from evo.core.objectives import Direction, Objectives
from fidelity.scores import merits

LEADERS, OTHERS = 60, 140
"""So many of its best trials are kept, and so many of the rest, evenly by rank."""
MOST_STAGES = 16

UNNAMED = "value"


@dataclass(frozen=True)
class Trials:
    """These are all the trials of an earlier search, as they were read."""

    name: str
    results: np.ndarray
    """Rows are trials and columns are stages, as `fidelity.scores.merits` takes them."""
    config_at: Callable[[int], dict[str, Any]]

    def source(self) -> EarlierSearch:
        """Keep the best trials and an even sample of the rest, so that the size is bounded."""
        scores = merits(self.results)
        ranked = np.argsort(-scores, kind="stable")[: np.isfinite(scores).sum()]
        rest = ranked[LEADERS:]
        sample = rest[np.linspace(0, len(rest) - 1, min(OTHERS, len(rest))).astype(int)]
        kept = np.concatenate([ranked[:LEADERS], sample])
        configs = list(map(self.config_at, kept.tolist()))
        return EarlierSearch(self.name, len(ranked), configs, scores[kept].round(3).tolist())


def stages(steps: Iterable[int]) -> list[int]:
    """Choose few enough steps to read quickly: the last, and most of the early ones."""
    rising = sorted(set(steps))
    if len(rising) <= MOST_STAGES:
        return rising
    places = np.geomspace(1, len(rising), MOST_STAGES).round().astype(int) - 1
    return [rising[place] for place in np.unique(places)]


def chosen_metric(given: SourceSettings, ours: Objectives, offered: Collection[str]) -> str | None:
    """Return the metric that the user named, or else this search's own, if it is offered."""
    wanted = given.metric or ours.metric
    for name in sorted(offered, key=lambda name: name != wanted):
        if canonical(name) == canonical(wanted):
            return name
    if given.metric:
        raise InputError(
            f"it has no metric {wanted!r}.{did_you_mean(wanted, offered)} "
            f"It has: {', '.join(offered) or 'none'}."
        )
    return None


def direction_of(
    given: SourceSettings, ours: Objectives, metric: str, recorded: Direction | None = None
) -> Direction:
    """Return the user's direction, or this search's for a metric so named, or else the recorded."""
    shared = {canonical(name): way for name, way in ours.directions.items() if name != UNNAMED}
    if direction := given.direction or shared.get(canonical(metric)) or recorded:
        return direction
    named = f', metric = "{given.metric}"' if given.metric else ""
    raise InputError(
        f"it does not say whether a higher or a lower {metric!r} is better. Give it in warm_start "
        f'as {{ path = "{given.path}"{named}, direction = "minimize" }}, or with "maximize".'
    )
