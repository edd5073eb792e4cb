"""Read tables of recorded trainings as people save them, and replay those trainings."""

import logging
from collections.abc import Sequence
from pathlib import Path

from evaluators.errors import InputError
from evaluators.tables.lookup import Lookup, Run
from evaluators.tables.table import Table
from evaluators.tables.trials import doubts_on_replicates

__all__ = ["Lookup", "Run", "Table", "open_table", "read_table"]

logger = logging.getLogger("evoladder")


def read_table(path: Path) -> Table:
    """Read a table from a file.

    Args:
        path: A Parquet, CSV or gzipped CSV file. Its suffix says which.

    Raises:
        InputError: The file is no table. The message names the line and the column, if it can.
    """
    # Arrow takes a moment to load, which searches without a table should not pay.
    from evaluators.tables.cells import to_table
    from evaluators.tables.formats import read_sheet

    return to_table(read_sheet(path))


def open_table(
    path: Path, objectives: str | Sequence[str], resumable: bool, resumed: object = False
) -> Lookup:
    """Read a table for a search, and log what is worth knowing of how it was read.

    Args:
        path: The table's file.
        objectives: The metric or metrics that the search follows.
        resumable: Whether a training may go on from an earlier epoch.
        resumed: Any true value if the search has begun. Only a new search is refused a table
            that has two readings, as a stored one is held to its `Lookup.digest`.
    """
    lookup = Lookup(read_table(path), objectives, resumable, is_resumed=bool(resumed))
    if not resumed and (doubts := [*lookup.table.doubts, *doubts_on_replicates(lookup.table)]):
        raise InputError("\n".join(doubts))
    for note in lookup.table.notes:
        logger.warning(f"{path.name}: {note}")
    return lookup
