"""The dialects and cells of CSV files, as spreadsheets and scripts save them.

Tables, warm starts, label files and the logs of scripts are all read by these rules. Workers
import this module, so it needs only the standard library. The patterns also suit Arrow.
"""

import csv
import io
import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from evaluators.errors import InputError

ENCODING = "utf-8-sig"
DELIMITERS = ",;\t"

_MARKS = r"#?n[./]?a\.?|<na>|[+-]?nan|null|\\n|[-–—]+|\?"
_WORDS = r"none|nil|missing|undefined|nat|\."
MISSING = rf"(?i)^({_MARKS})$"
"""These marks say in any column that a cell has no value."""
MISSING_NUMBER = rf"(?i)^({_MARKS}|{_WORDS})$"
"""Among numbers, so do words such as `none`, which among text may name a class or a choice."""
SPREADSHEET_ERROR = r"(?i)^#(N/A|[A-Z/0]+[!?])$"
_ROW_NUMBERS = re.compile(r"|#|index|unnamed: ?\d+(\.\d+)?|__index_level_\d+__", re.IGNORECASE)
_FORMULA_STARTS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")
"""These characters, and their full-width forms, start a formula in a spreadsheet."""
_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?%?"
_NO_FORMULA = re.compile(rf"{_NUMBER}(;{_NUMBER})*|[-+]+", re.ASCII)
"""A number, several as `predict` joins labels, and signs alone are no formulas."""

Record = tuple[int, list[str]]
"""A record is the number of the line on which it starts, and its trimmed cells."""


def is_missing(cell: str) -> bool:
    """Whether a trimmed cell of text is empty, or a mark such as `NA`, `#N/A` or `--`."""
    return not cell or bool(re.fullmatch(MISSING, cell))


def is_missing_number(cell: str) -> bool:
    """Whether a trimmed cell among numbers has no value. Words such as `None` count too."""
    return not cell or bool(re.fullmatch(MISSING_NUMBER, cell))


def is_spreadsheet_error(cell: str) -> bool:
    """Whether a cell holds what a failed formula leaves, such as `#DIV/0!`."""
    return bool(re.fullmatch(SPREADSHEET_ERROR, cell))


def numbers_the_rows(header: str) -> bool:
    """Whether spreadsheets, pandas or R give this header to the row numbers that they add."""
    return bool(_ROW_NUMBERS.fullmatch(header))


def split_header(line: str) -> tuple[str, list[str]]:
    """Return a header line's delimiter, which is the commonest of `DELIMITERS`, and its cells."""
    delimiter = max(DELIMITERS, key=line.count)
    return delimiter, split_line(line, delimiter)


def split_line(line: str, delimiter: str) -> list[str]:
    """Return the trimmed cells of one line."""
    (cells,) = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
    return list(map(_trimmed, cells))


def records(
    lines: Iterable[str], source: object, delimiter: str, first_line: int = 1, **dialect: Any
) -> Iterator[Record]:
    """Yield each record that is not blank.

    Args:
        lines: A file that was opened with `encoding=ENCODING, newline=""`.
        source: What messages call the file.
        delimiter: The character between cells.
        first_line: The number of the first of `lines`.
        dialect: Further options of `csv.reader`, such as `strict` and `skipinitialspace`.

    Raises:
        InputError: The file is not UTF-8 text, or a quote is left open.
    """
    reader = csv.reader(lines, delimiter=delimiter, **dialect)
    line = first_line
    try:
        for cells in reader:
            if any(trimmed := list(map(_trimmed, cells))):
                yield line, trimmed
            line = first_line + reader.line_num
    except csv.Error as error:
        raise InputError(f"{source}, line {line}: {error}. Is a quote left open?") from None
    except UnicodeDecodeError:
        raise not_utf8(source) from None


def not_utf8(source: object) -> InputError:
    """Build the error for a file that `ENCODING` cannot decode."""
    return InputError(f"{source} is not UTF-8 text. Save it as 'CSV UTF-8'.")


def wrong_length(
    source: object, record: Record, headers: Sequence[str], delimiter: str
) -> InputError:
    """Build the error for a record with more or fewer cells than the header."""
    line, cells = record
    return InputError(
        f"{source}, line {line}: {len(cells)} cells where the header has {len(headers)}, "
        f"starting {delimiter.join(cells)[:40]!r}. Is the file cut short, is this line a note, "
        f"or is a {delimiter!r} not quoted?"
    )


def row_printer() -> Callable[[Iterable[Any]], object]:
    """Make a function that prints a row as CSV that is safe to open in a spreadsheet."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # It is data, which no locale may change.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    writer = csv.writer(sys.stdout)
    return lambda row: writer.writerow(map(_as_safe_cell, row))


def _as_safe_cell(value: Any) -> Any:
    """A spreadsheet would run text that looks like a formula, unless an apostrophe leads it."""
    if isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS):
        return value if _NO_FORMULA.fullmatch(value) else f"'{value}"
    return value


def _trimmed(cell: str) -> str:
    return cell.strip().strip("\u200b\ufeff")
