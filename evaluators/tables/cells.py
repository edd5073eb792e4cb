"""Give a file's cells their types, as numbers or as a gene's choices, and check its rows."""

import math
import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evaluators.csv_format import MISSING_NUMBER, SPREADSHEET_ERROR, is_missing_number
from evaluators.errors import InputError
from evaluators.tables import columns
from evaluators.tables.sheet import Sheet
from evaluators.tables.table import Table
from evaluators.tables.trials import grouped, without_partial_results

_SUMMARY_LABEL = re.compile(r"(grand )?totals?:?|(sum|mean|average):?", re.IGNORECASE)

_NUMBER = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|nan|inf|infinity)$"
_POINT = r"\d\.|\.\d"
_MAYBE_THOUSANDS = r"^[+-]?[1-9]\d{0,2}(,\d{3})+$"
_MAYBE_THOUSANDS_BY_POINTS = r"^[+-]?[1-9]\d{0,2}(\.\d{3})+$"
# No leading zeros: 007 is a label.
_NUMERIC_CHOICE = re.compile(r"[+-]?((0|[1-9]\d{0,18})(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_BOOLEANS = {"true": True, "false": False}


def to_table(sheet: Sheet) -> Table:
    """Type and check a sheet's cells, and make one row of each candidate."""
    table = _typed_table(sheet, list(filter(columns.holds_numbers, sheet.columns)))
    _check_times(sheet, table)
    _check_no_summary_row(sheet, table)
    return grouped(without_partial_results(table))


def to_trials(sheet: Sheet) -> Table:
    """Keep the rows as Optuna writes a study: a candidate may recur, and a result has no epoch."""
    return _typed_table(sheet, [name for name in sheet.columns if name.startswith("value")])


def _typed_table(sheet: Sheet, numeric: list[str]) -> Table:
    if not len(next(iter(sheet.columns.values()))):
        raise InputError(f"{sheet.source} has a header but no rows.")
    decimal_comma = uses_decimal_comma(sheet, numeric)
    values: dict[str, np.ndarray] = {}
    not_numeric = {}
    notes: list[str] = []
    for name, column in sheet.columns.items():
        if name.startswith(columns.GENE):
            values[name] = np.array(choices(sheet, name, decimal_comma, notes), dtype=object)
        elif name == columns.ARCH:
            if (row := first_true(column.is_null())) is not None:
                raise sheet.refusal(row, name, "empty. Fill it in, or remove the row.")
            values[name] = np.array(trimmed(column).to_pylist(), dtype=object)
        else:
            try:
                values[name] = numbers(sheet, name, decimal_comma)
            except InputError as refusal:
                if columns.holds_numbers(name):
                    raise
                # An attribute may be text; that matters only once a constraint names it.
                not_numeric[name] = str(refusal)
                values[name] = np.array(column.to_pylist(), dtype=object)
    genes = (name for name in sheet.columns if name.startswith(columns.GENE))
    doubts = (doubt_on_choices(sheet, name, decimal_comma) for name in genes)
    return Table(values, sheet.source, not_numeric, notes, list(filter(None, doubts)))


def _check_times(sheet: Sheet, table: Table) -> None:
    for name, values in table.columns.items():
        if (
            name.startswith((f"{columns.SECONDS}@", columns.PROXY_SECONDS))
            and values.dtype == float
        ):
            for row in np.flatnonzero(values < 0)[:1]:
                raise sheet.refusal(int(row), name, f"a time cannot be negative ({values[row]:g}).")


def _check_no_summary_row(sheet: Sheet, table: Table) -> None:
    """A spreadsheet's last row of totals would be searched as one more candidate."""
    for name, values in table.genes.items():
        label = values[-1]
        if not (isinstance(label, str) and _SUMMARY_LABEL.fullmatch(label)):
            continue
        # As a choice of pooling, say, "mean" would recur, or be the table's only gene.
        if values.count(label) == 1 and (len(table.genes) > 1 or "total" in label.lower()):
            raise sheet.refusal(
                len(table) - 1,
                columns.GENE + name,
                f"{label!r} looks like a summary. Remove the row, or move it up if it is a run.",
            )


def number_columns(
    source: str, texts: dict[str, list[str]], lines: list[int], delimiter: str
) -> np.ndarray:
    """Read columns of a CSV file as floats side by side, with NaN where a value is missing."""
    arrays = {name: trimmed(pa.array(cells)) for name, cells in texts.items()}
    sheet = Sheet(source, arrays, lambda row: f"line {lines[row]}", delimiter)
    decimal_comma = uses_decimal_comma(sheet, list(texts))
    return np.stack([numbers(sheet, name, decimal_comma) for name in texts], axis=1)


def trimmed(cells: pa.Array) -> pa.Array:
    """Return cells as text without padding, and as null where nothing is left."""
    text = pc.utf8_trim_whitespace(cells.cast(pa.large_string()))
    return pc.if_else(pc.utf8_length(text).cast(pa.bool_()), text, pa.nulls(len(text), text.type))


def first_true(mask: pa.Array) -> int | None:
    rows = pc.indices_nonzero(mask)
    return int(rows[0].as_py()) if len(rows) else None


def uses_decimal_comma(sheet: Sheet, names: list[str]) -> bool:
    """Decide once for the whole file. A comma that may group thousands is no decimal mark."""
    text = {name: sheet.columns[name] for name in names if _is_text(sheet.columns[name])}
    with_comma = {name: cells for name, cells in text.items() if _has(cells, ",")}
    has_point = any(_has(cells, _POINT) for cells in text.values())
    if not with_comma:
        return sheet.delimiter == ";" and not has_point
    if has_point:
        return _commas_prevail(text)
    return sheet.delimiter == ";" or any(map(_has_sure_decimal_comma, with_comma.values()))


def numbers(sheet: Sheet, name: str, decimal_comma: bool) -> np.ndarray:
    """Return a column as floats, with NaN for missing ones. Refuse a cell that is no number."""
    cells = sheet.columns[name]
    if _is_text(cells):
        cells = _parse(sheet, name, decimal_comma)
    floats: np.ndarray = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return floats


def choices(sheet: Sheet, name: str, decimal_comma: bool, notes: list[str]) -> list[Any]:
    """Return a gene's values: numbers or booleans if all that are present are so, or else text."""
    cells = sheet.columns[name]
    if pa.types.is_floating(cells.type):
        cells = pc.if_else(pc.is_nan(cells), pa.nulls(len(cells), cells.type), cells)
    encoded = trimmed(cells).dictionary_encode()
    texts: list[str] = encoded.dictionary.to_pylist()
    missing = list(filter(is_missing_number, texts))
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
    """Say why a gene's cells have two readings, or return None if they have one."""
    if not _is_text(sheet.columns[name]):
        return None
    cells = trimmed(sheet.columns[name])
    texts = cells.drop_null().unique().to_pylist()
    missing = list(filter(is_missing_number, texts))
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
    if (row := first_true(pc.match_substring_regex(cells, SPREADSHEET_ERROR))) is not None:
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
    missing = pc.match_substring_regex(typed, MISSING_NUMBER)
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
