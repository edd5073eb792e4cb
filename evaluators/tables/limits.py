"""How large a table may be. NAS-Bench-101 has 423,624 rows, and NATS-Bench 25 million cells."""

from evaluators.errors import InputError

MAX_ROWS = 2_000_000
MAX_COLUMNS = 10_000
MAX_CELLS = 100_000_000
MAX_BYTES = 2 * 1024**3


def check_size(source: str, *, rows: int = 0, columns: int = 0, size: int = 0) -> None:
    """Refuse a table that is known, so far, to hold this much; ``size`` is uncompressed."""
    for count, limit, unit in (
        (rows, MAX_ROWS, "rows"),
        (columns, MAX_COLUMNS, "columns"),
        (rows * columns, MAX_CELLS, "cells"),
        (size, MAX_BYTES, "bytes"),
    ):
        if count > limit:
            raise InputError(
                f"{source} is past the limit of {limit:,} {unit} a table. "
                "Keep only the candidates, metrics and epochs that you search."
            )
