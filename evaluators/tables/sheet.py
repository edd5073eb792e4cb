"""A sheet is what a file's reader gives."""

from collections.abc import Callable
from dataclasses import dataclass

import pyarrow as pa

from evaluators.errors import InputError


@dataclass(frozen=True)
class Sheet:
    """A sheet holds a file's cells before they are given a meaning."""

    source: str
    columns: dict[str, pa.Array]
    """The keys are canonical names. Text is trimmed, and an empty cell is null."""
    locate: Callable[[int], str]
    """This says where the user finds a row, such as "line 7". It may read the file again."""
    delimiter: str | None = None

    def refusal(self, row: int, column: str, problem: str) -> InputError:
        return InputError(f"{self.source}, {self.locate(row)}, column {column!r}: {problem}")
