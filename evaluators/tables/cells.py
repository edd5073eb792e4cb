"""Cells into numbers and choices."""

import math
import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evaluators.tables.sheet import Sheet

_MISSING = r"(?i)^(#?n[./]?a\.?|<na>|[+-]?nan|nat|null|\\n|none|nil|missing|undefined|[-–—]+|[.?])$"
_NUMBER = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|nan|inf|infinity)$"
_FORMULA_ERROR = r"^#(N/A|(DIV/0|NAME|NULL|NUM|REF|VALUE)[!?])$"
_POINT = r"\d\.|\.\d"
_MAYBE_THOUSANDS = r"^[+-]?[1-9]\d{0,2}(,\d{3})+$"
_MAYBE_THOUSANDS_BY_POINTS = r"^[+-]?[1-9]\d{0,2}(\.\d{3})+$"
# No leading zeros: 007 is a label.
_NUMERIC_CHOICE = re.compile(r"[+-]?((0|[1-9]\d{0,18})(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_BOOLEANS = {"true": True, "false": False}


def number_columns(
    source: str, texts: dict[str, list[str]], lines: list[int], delimiter: str
) -> np.ndarray:
    """Read columns of a CSV file as floats side by side, with NaN where a value is missing."""
    columns = {name: trimmed(pa.array(cells)) for name, cells in texts.items()}
    sheet = Sheet(source, columns, lambda row: f"line {lines[row]}", delimiter)
    decimal_comma = uses_decimal_comma(sheet, list(columns))
    return np.stack([numbers(sheet, name, decimal_comma) for name in columns], axis=1)


def trimmed(cells: pa.Array) -> pa.Array:
    """Cells as text without padding, and null where nothing is left."""
    text = pc.utf8_trim_whitespace(cells.cast(pa.large_string()))
    return pc.if_else(pc.utf8_length(text).cast(pa.bool_()), text, pa.nulls(len(text), text.type))


def first_true(mask: pa.Array) -> int | None:
    rows = pc.indices_nonzero(mask)
    return int(rows[0].as_py()) if len(rows) else None


def uses_decimal_comma(sheet: Sheet, number_columns: list[str]) -> bool:
    """Decide once for the file, refusing commas that may just as well group thousands."""
    text = {name: sheet.columns[name] for name in number_columns if _is_text(sheet.columns[name])}
    with_comma = {name: cells for name, cells in text.items() if _has(cells, ",")}
    has_point = any(_has(cells, _POINT) for cells in text.values())
    if not with_comma:
        return sheet.delimiter == ";" and not has_point
    if has_point:
        return _commas_prevail(text)
    return sheet.delimiter == ";" or any(map(_has_sure_decimal_comma, with_comma.values()))


def numbers(sheet: Sheet, name: str, decimal_comma: bool) -> np.ndarray:
    """A column as floats, NaN where missing; InputError at the first cell that is no number."""
    cells = sheet.columns[name]
    if _is_text(cells):
        cells = _parse(sheet, name, decimal_comma)
    floats: np.ndarray = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return floats


def choices(
    sheet: Sheet, name: str, decimal_comma: bool, notes: list[str], as_released: bool
) -> list[Any]:
    """A gene's values: numbers or booleans if all that are not missing are, else text as typed."""
    cells = sheet.columns[name]
    if pa.types.is_floating(cells.type):
        cells = pc.if_else(pc.is_nan(cells), pa.nulls(len(cells), cells.type), cells)
    encoded = trimmed(cells).dictionary_encode()
    texts: list[str] = encoded.dictionary.to_pylist()
    missing = [text for text in texts if not as_released and re.fullmatch(_MISSING, text)]
    present = [text for text in texts if text not in missing]
    values = dict(zip(present, _typed(present, decimal_comma), strict=True))
    if not present or isinstance(values[present[0]], str):
        values = {text: text for text in texts}
        _check_text(sheet, name, texts, decimal_comma, notes)
    elif missing:
        notes.append(f"Where column {name!r} has {_some(missing)}, the gene is inactive.")
    by_index = [values.get(text) for text in texts]
    return [None if index is None else by_index[index] for index in encoded.indices.to_pylist()]


def doubt_on_choices(sheet: Sheet, name: str, decimal_comma: bool) -> str | None:
    """Where a gene's cells have two readings."""
    if not _is_text(sheet.columns[name]):
        return None
    cells = trimmed(sheet.columns[name])
    texts = cells.drop_null().unique().to_pylist()
    missing = [text for text in texts if re.fullmatch(_MISSING, text)]
    present = [text for text in texts if text not in missing]
    grouped = pc.match_substring_regex(cells, _MAYBE_THOUSANDS_BY_POINTS)
    are_numbers = all(re.fullmatch(r"[+-]?[\d.,]+", text) for text in present)
    if decimal_comma and are_numbers and (row := first_true(grouped)) is not None:
        return str(sheet.refusal(row, name, _why_no_number(cells[row].as_py())))
    if not present or isinstance(_typed(present, decimal_comma)[0], str):
        return None
    meant = [text for text in missing if text.lower() == "none"]
    if meant and (len(missing) > len(meant) or cells.null_count):
        return (
            f"{sheet.source}: column {name!r} has both {meant[0]!r} and cells without a value, "
            "which would be taken for the same. If they are, write them alike. If "
            f"{meant[0]!r} is a value, give it another name, such as 'off' or 'unlimited'."
        )
    return None


def _check_text(
    sheet: Sheet, name: str, texts: list[str], decimal_comma: bool, notes: list[str]
) -> None:
    cells = trimmed(sheet.columns[name])
    if (row := first_true(pc.match_substring_regex(cells, _FORMULA_ERROR))) is not None:
        raise sheet.refusal(row, name, f"{cells[row]} is a spreadsheet's error. Correct the cell.")
    spelt = {text: text.replace(",", ".") if decimal_comma else text for text in texts}
    words = [text for text in texts if not _NUMERIC_CHOICE.fullmatch(spelt[text])]
    if 0 < 2 * len(words) <= len(texts):
        notes.append(
            f"Column {name!r} has {_some(words)}, so its numbers are text too, and have no order."
        )


def _some(texts: list[str]) -> str:
    return ", ".join(repr(text[:40]) for text in texts[:3])


def _typed(texts: list[str], decimal_comma: bool) -> list[Any]:
    if all(text.lower() in _BOOLEANS for text in texts):
        return [_BOOLEANS[text.lower()] for text in texts]
    spelt = [text.replace(",", ".") for text in texts] if decimal_comma else texts
    if not all(_NUMERIC_CHOICE.fullmatch(text) and math.isfinite(float(text)) for text in spelt):
        return texts
    floats = [float(text) for text in spelt]
    if all(value.is_integer() and abs(value) < 2**53 for value in floats):
        return [int(value) for value in floats]  # pandas saves 2 as 2.0 beside an empty cell
    if all(text.lstrip("+-").isdigit() for text in spelt):
        return [int(text) for text in spelt]
    return floats


def _parse(sheet: Sheet, name: str, decimal_comma: bool) -> pa.Array:
    typed = sheet.columns[name]
    cells = typed
    if decimal_comma:
        # A point must not pass for a decimal mark here: 1.444 may mean 1444.
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "_"), ",", ".")
    try:
        return cells.cast(pa.float64())
    except pa.ArrowInvalid:
        cells = pc.replace_substring(cells, "\N{MINUS SIGN}", "-")
    missing = pc.match_substring_regex(typed, _MISSING)
    cells = pc.if_else(missing, pa.nulls(len(cells), cells.type), cells)
    row = first_true(pc.invert(pc.match_substring_regex(cells, _NUMBER)))
    if row is not None:
        raise sheet.refusal(row, name, _why_no_number(typed[row].as_py()))
    return cells.cast(pa.float64())


def _why_no_number(text: str) -> str:
    if re.fullmatch(r"[+-]?\d[\d.,'\s]*", text):
        return (
            f"{text[:40]!r} is ambiguous. Save numbers without thousands separators, "
            "and with the same decimal mark throughout."
        )
    return f"{text[:40]!r} is not a number. Correct it, or empty the cell if there is no value."


def _is_text(cells: pa.Array) -> bool:
    return bool(pa.types.is_large_string(cells.type))


def _has(cells: pa.Array, mark: str) -> bool:
    return first_true(pc.match_substring_regex(cells, mark)) is not None


def _has_sure_decimal_comma(cells: pa.Array) -> bool:
    maybe_thousands = pc.match_substring_regex(cells, _MAYBE_THOUSANDS)
    return first_true(pc.and_not(pc.match_substring(cells, ","), maybe_thousands)) is not None


def _commas_prevail(text: dict[str, pa.Array]) -> bool:
    """With both marks in use, follow the commoner, so that the refusal names the odd cell."""

    def count(mark: str) -> int:
        return sum(
            len(pc.indices_nonzero(pc.match_substring_regex(c, mark))) for c in text.values()
        )

    return count(",") > count(_POINT)
