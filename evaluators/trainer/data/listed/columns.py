"""What the columns of a CSV of labels mean."""

import re
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa

from evaluators.errors import InputError
from evaluators.tables import cells
from evaluators.tables.sheet import Sheet
from evaluators.trainer.data.errors import OtherKind, setting
from evaluators.trainer.data.images import some_of
from evaluators.trainer.data.labels import loosely
from evaluators.trainer.data.listed.sheet import LabelSheet
from evaluators.trainer.data.parts import Part, part_of, words
from evaluators.trainer.data.settings import DataSettings

_PART_HEADERS = ("split", "set", "part", "partition", "subset", "dataset", "usage", "phase")
_TARGET_HEADERS = ("label", "labels", "target", "targets", "class", "category", "tags", "y")
_MISSING = re.compile(r"|#?n/a|na|<na>|nan|null|\\n|[-–—?]|#[a-z/0]+[!?]", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE | re.ASCII)
_TRUTHS = {"1": 1, "1.0": 1, "true": 1, "yes": 1, "x": 1}
_TRUTHS |= {"0": 0, "0.0": 0, "false": 0, "no": 0, "": 0}
_LONGEST_CODE = 2
"""`A` and `a` may well be two classes, where `Cat` and `cat` are one."""


def part_column(sheet: LabelSheet, settings: DataSettings) -> str | None:
    wanted = {loosely(name) for name in (*settings.targets, settings.groups or "")}
    for header, column in sheet.columns.items():
        is_so_named = "".join(words(header)) in _PART_HEADERS and loosely(header) not in wanted
        if is_so_named and any(map(part_of, set(column))):
            return header
    return None


def parts_in(sheet: LabelSheet, header: str) -> list[Part]:
    column = sheet.columns[header]
    meanings = {cell: part for cell in set(column) if (part := part_of(cell))}
    for row, cell in enumerate(column):
        if cell not in meanings:
            raise InputError(f"{sheet.place(row)}: {header} is {cell!r}, not train, val or test")
    return [meanings[cell] for cell in column]


def group_column(sheet: LabelSheet, settings: DataSettings) -> str | None:
    """None also where `groups` is a pattern to find in the files' paths."""
    if not settings.groups:
        return None
    is_header = loosely(settings.groups) in map(loosely, sheet.columns)
    if not is_header and re.search(r"[\\(\[+*]", settings.groups):
        return None
    return sheet.column_named(settings.groups, "groups")


def target_columns(sheet: LabelSheet, settings: DataSettings, name_first: bool) -> list[str]:
    """With `name_first`, a column called `label` is the class even among others of 0 and 1."""
    if settings.targets:
        return [sheet.column_named(name, "target") for name in settings.targets]
    groups = group_column(sheet, settings)
    used = (sheet.file_column, part_column(sheet, settings), groups)
    others = [header for header in sheet.columns if header not in used]
    named = [header for header in others if loosely(header) in _TARGET_HEADERS]
    if name_first and len(named) == 1 and settings.task == "classes":
        return named
    if len(others) == 1 or (others and settings.task != "regression" and _are_marks(sheet, others)):
        return others
    if len(named) == 1:
        return named
    if not others:
        raise InputError(f"{sheet.path} has no column of labels beside {sheet.file_column!r}")
    raise InputError(
        f"{sheet.path} has the columns {some_of(others, 20)}. Say which to learn, as in "
        f"{setting('target', named[0] if named else others[-1])}."
    )


def labels_in(sheet: LabelSheet, headers: list[str], task: str) -> list[Any]:
    """For each row: text, a list of numbers, or None if it has no label."""
    rows = list(zip(*(sheet.columns[header] for header in headers), strict=True))
    if task == "regression":
        numbers = _numbers(sheet, headers)
        return [None if np.isnan(row).any() else row.tolist() for row in numbers]
    if _are_marks(sheet, headers) and (task == "labels" or len(headers) > 1):
        marks = [[_TRUTHS[cell.lower()] for cell in row] for row in rows]
        if task == "labels":
            return marks
        for row, marked in enumerate(marks):
            if sum(marked) > 1:
                problem = f"{sheet.place(row)} is marked in {sum(marked)} columns"
                raise OtherKind(problem, "For several labels a sample", task="labels")
        return [headers[marked.index(1)] if any(marked) else None for marked in marks]
    if task == "labels":
        if len(headers) > 1 and all(_NUMBER.fullmatch(cell) for cell in rows[0]):
            row, cell = next(
                (n, c) for n, r in enumerate(rows) for c in r if c.lower() not in _TRUTHS
            )
            raise InputError(f"{sheet.place(row)}: a label's column takes 0 or 1, not {cell!r}")
        mark = ";" * (len(headers) > 1)  # after each cell, so that its spaces part nothing
        return ["".join(c + mark for c in row if not _MISSING.fullmatch(c)) for row in rows]
    if len(headers) > 1:
        raise InputError(
            f"`target`: classes take one column, or one of 0 and 1 each, not {headers}"
        )
    return [None if _MISSING.fullmatch(cell) else cell for (cell,) in rows]


def as_classes(
    texts: list[str], where: str, settings: DataSettings, notes: list[str]
) -> np.ndarray:
    """Whole numbers if all are, or else text, in each class's commonest spelling."""
    counts = Counter(texts)
    if all(map(_NUMBER.fullmatch, counts)):
        numbers = np.array([float(text.replace(",", ".")) for text in texts])
        if (numbers % 1).any():
            problem = f"{where} has fractions as classes"
            raise OtherKind(problem, "To predict numbers", task="regression")
        if np.abs(numbers).max() < 2**53:
            return numbers.astype(np.int64)
    usual: dict[str, str] = {}
    spelt = {
        text: text if len(text) <= _LONGEST_CODE else usual.setdefault(loosely(text), text)
        for text, _ in counts.most_common()
    }
    if merged := [f"{text!r} as {name!r}" for text, name in spelt.items() if text != name]:
        notes.append(f"Read {some_of(merged)}.")
    lists = [name for name in usual.values() if re.search("[;|]", name)]
    if lists and "task" not in settings.model_fields_set:
        raise InputError(
            f"{where} has the label {lists[0]!r}. If that is several labels, set "
            f"{setting('task', 'labels')}. If it is one class, set {setting('task', 'classes')}."
        )
    return np.array([spelt[text] for text in texts])


def _are_marks(sheet: LabelSheet, headers: list[str]) -> bool:
    return all(cell.lower() in _TRUTHS for header in headers for cell in set(sheet.columns[header]))


def _numbers(sheet: LabelSheet, headers: list[str]) -> np.ndarray:
    columns = {header: cells.trimmed(pa.array(sheet.columns[header])) for header in headers}
    table = Sheet(str(sheet.path), columns, lambda row: f"line {sheet.lines[row]}", sheet.delimiter)
    decimal_comma = cells.uses_decimal_comma(table, headers)
    numbers = np.stack([cells.numbers(table, header, decimal_comma) for header in headers], axis=1)
    for row, at in np.argwhere(np.abs(numbers) > np.finfo(np.float32).max).tolist():
        raise table.refusal(row, headers[at], f"{numbers[row, at]:g} is too large to learn")
    return numbers
