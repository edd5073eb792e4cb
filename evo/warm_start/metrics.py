"""Which of a source's metrics advises, and which way is better."""

from collections.abc import Collection

from evaluators.errors import InputError, did_you_mean
from evaluators.tables.columns import canonical
from evo.config.sections import SourceSettings
from evo.core.objectives import Direction, Objectives

UNNAMED = "value"


def chosen_metric(given: SourceSettings, ours: Objectives, offered: Collection[str]) -> str | None:
    """The one that the user named, or else this search's own, if it is among those offered."""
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
    """The user's word, this search's for a metric of the same name, or else the source's."""
    shared = {canonical(name): way for name, way in ours.directions.items() if name != UNNAMED}
    if direction := given.direction or shared.get(canonical(metric)) or recorded:
        return direction
    named = f', metric = "{given.metric}"' if given.metric else ""
    raise InputError(
        f"it does not say whether a higher or a lower {metric!r} is better. Give it in warm_start "
        f'as {{ path = "{given.path}"{named}, direction = "minimize" }}, or with "maximize".'
    )
