"""Open a table for a search, which may have begun with an earlier release's reading of it."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from evaluators.errors import InputError
from evaluators.tables.lookup import Lookup
from evaluators.tables.reader import read_table
from evaluators.tables.replicates import doubts_on_replicates

logger = logging.getLogger("evoladder")


def open_table(
    path: Path, objectives: str | Sequence[str], resumable: bool, resumed: str = ""
) -> Lookup:
    """`resumed` is a stored search's digest. Only a new one is refused for two readings."""

    def as_released() -> Lookup | None:
        with suppress(InputError):
            lookup = Lookup(read_table(path, as_released=True), objectives, resumable)
            if lookup.digest == resumed:
                logger.warning(
                    f"An earlier release began this search, and it goes on reading {path.name} as "
                    "that did: a pruned trial counts as full, and NA makes a gene's numbers text. "
                    "A search in a new directory reads it otherwise."
                )
                return lookup
        return None

    try:
        lookup = Lookup(read_table(path), objectives, resumable)
    except InputError:
        if resumed and (earlier := as_released()):
            return earlier
        raise
    if resumed and lookup.digest != resumed and (earlier := as_released()):
        return earlier
    if not resumed and (doubts := [*lookup.table.doubts, *doubts_on_replicates(lookup.table)]):
        raise InputError("\n".join(doubts))
    for note in lookup.table.notes:
        logger.warning(f"{path.name}: {note}")
    return lookup
