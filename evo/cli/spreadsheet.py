"""Print CSV that is safe to open in a spreadsheet."""

import csv
import io
import json
import re
import sys
from collections.abc import Callable, Iterable
from typing import Any

_FORMULA_STARTS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")
"""With their full-width forms."""
_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?%?"
_NO_FORMULA = re.compile(rf"{_NUMBER}(;{_NUMBER})*|[-+]+", re.ASCII)
"""A number, several as `predict` joins labels, or signs alone: there is nothing to work out."""


def row_printer() -> Callable[[Iterable[Any]], object]:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # It is data, which no locale may change.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    writer = csv.writer(sys.stdout)
    return lambda row: writer.writerow(map(_cell, row))


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that looks like a formula, unless an apostrophe leads it."""
    if isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS):
        return value if _NO_FORMULA.fullmatch(value) else f"'{value}"
    return value
