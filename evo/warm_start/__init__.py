"""Each earlier search that `warm_start` names is read once, and then stored in the run."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from evaluators.errors import InputError
from evaluators.tables.columns import canonical
from evo.config.config import SearchConfig
from evo.config.sections import MOST_SOURCES
from evo.core.history import EarlierSearch
from evo.spaces import Space
from evo.spaces.genes.kinds import is_number
from evo.store.directory import RunDirectory

_MOST_NAMED = 30
_FORMATTED_NUMBER = re.compile(r"(?![+-]?\d*\.?\d*$)\W{0,2}\d[\d.,'\s]*[\WkKM]?")
"""This matches a number with more to it than a sign and a decimal point, such as "10%"."""


def read_warm_start(
    config: SearchConfig, kept: Mapping[str, list[dict[str, Any]]], resumed: RunDirectory | None
) -> dict[str, list[EarlierSearch]]:
    """Return the earlier searches of each entry of `warm_start`, by the entry's key.

    Args:
        config: The new search's config.
        kept: The earlier searches that the run has stored. They are not read again.
        resumed: The run's own directory, if it is being resumed. It cannot advise itself.
    """
    sources: dict[str, list[EarlierSearch]] = {}
    for given in config.search.warm_start:
        if given.key in kept:
            sources[given.key] = [EarlierSearch(**fields) for fields in kept[given.key]]
            continue
        if resumed and given.location(config.folder).resolve() in (resumed.path, resumed.database):
            raise InputError(
                f"search.warm_start, {given.path}: that is this search's own directory. To start "
                "again from what it holds, choose another directory, or add --fresh."
            )
        from evo.warm_start.reading import read_sources  # a plain start need not load it

        sources[given.key] = read_sources(given, config.folder, config.search.goals)
        _refuse_unread_numbers(given.path, sources[given.key], config)
    if (count := sum(map(len, sources.values()))) > MOST_SOURCES:
        raise InputError(
            f"search.warm_start has {count} sources, and a search takes {MOST_SOURCES}. Of "
            'Optuna\'s files, name each study that you want: { path = "...", study = "..." }.'
        )
    return sources


def source_mismatches(
    config: SearchConfig, sources: Mapping[str, Sequence[EarlierSearch]], space: Space
) -> Iterator[str]:
    """Yield a message for each entry of `warm_start` that shares no gene with the space."""
    for given in config.search.warm_start:
        searches = sources.get(given.key, ())
        if searches and not any(space.overlap.shares_with(s.configs) for s in searches):
            theirs, ours = {n for source in searches for n in source.genes}, space.overlap.names
            but = ", or none with a value that fits" * bool(theirs.intersection(ours))
            yield (
                f"search.warm_start, {given.path}: it shares no gene with this search{but}.\n"
                f"  Its genes: {_listed(sorted(theirs))}\n  This search's: {_listed(ours)}"
            )


def _refuse_unread_numbers(path: str, sources: list[EarlierSearch], config: SearchConfig) -> None:
    """Text such as "10%" would say nothing of a numeric gene, and nobody would know."""
    numeric = {
        canonical(name)
        for name, gene in config.space.genes.items()
        if (all(map(is_number, gene.choices)) if gene.choices else gene.low is not None)
    }
    for tried in (tried for source in sources for tried in source.configs):
        for name, value in tried.items():
            if (
                canonical(name) in numeric
                and isinstance(value, str)
                and _FORMATTED_NUMBER.fullmatch(value)
            ):
                raise InputError(
                    f"search.warm_start, {path}: its gene {name!r} has {value!r:.40}. Save "
                    "numbers plainly, with no unit, brackets or thousands separators."
                )


def _listed(names: list[str]) -> str:
    more = f", and {len(names) - _MOST_NAMED:,} more" * (len(names) > _MOST_NAMED)
    return ", ".join(names[:_MOST_NAMED]) + more or "none"
