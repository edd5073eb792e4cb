"""Give a sheet's cells their types, and check its rows."""

import re

import numpy as np

from evaluators.errors import InputError
from evaluators.tables import cells, columns
from evaluators.tables.replicates import grouped
from evaluators.tables.sheet import Sheet
from evaluators.tables.states import without_partial_results
from evaluators.tables.table import Table

_SUMMARY_LABEL = re.compile(r"(grand )?totals?:?|(sum|mean|average):?", re.IGNORECASE)


def to_table(sheet: Sheet, as_released: bool) -> Table:
    table = _typed(sheet, as_released, list(filter(columns.holds_numbers, sheet.columns)))
    _check_times(sheet, table)
    _check_no_summary_row(sheet, table)
    return grouped(table if as_released else without_partial_results(table))


def to_trials(sheet: Sheet) -> Table:
    """Row by row, as Optuna writes a study: a candidate may recur, and a result has no epoch."""
    return _typed(sheet, False, [name for name in sheet.columns if name.startswith("value")])


def _typed(sheet: Sheet, as_released: bool, number_columns: list[str]) -> Table:
    if not len(next(iter(sheet.columns.values()))):
        raise InputError(f"{sheet.source} has a header but no rows.")
    decimal_comma = cells.uses_decimal_comma(sheet, number_columns)
    values: dict[str, np.ndarray] = {}
    not_numeric = {}
    notes: list[str] = []
    for name, column in sheet.columns.items():
        if name.startswith(columns.GENE):
            choices = cells.choices(sheet, name, decimal_comma, notes, as_released)
            values[name] = np.array(choices, dtype=object)
        elif name == columns.ARCH:
            if (row := cells.first_true(column.is_null())) is not None:
                raise sheet.refusal(row, name, "empty. Fill it in, or remove the row.")
            values[name] = np.array(cells.trimmed(column).to_pylist(), dtype=object)
        else:
            try:
                values[name] = cells.numbers(sheet, name, decimal_comma)
            except InputError as refusal:
                if columns.holds_numbers(name):
                    raise
                # An attribute may be text; that matters only once a constraint names it.
                not_numeric[name] = str(refusal)
                values[name] = np.array(column.to_pylist(), dtype=object)
    genes = (name for name in sheet.columns if name.startswith(columns.GENE))
    doubts = (cells.doubt_on_choices(sheet, name, decimal_comma) for name in genes)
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
