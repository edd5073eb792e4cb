"""Files whose labels, parts and groups are listed in a CSV.

The delimiter, the header and the column of files are found by the files that the cells name.
"""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from evaluators import csv_format
from evaluators.errors import InputError, did_you_mean
from evaluators.tables.cells import number_columns
from evaluators.trainer.data.cache import Loader
from evaluators.trainer.data.errors import OtherKind, counted, setting, some_of
from evaluators.trainer.data.folders import FileList, source_of_files
from evaluators.trainer.data.images import Part, Source, part_of, words
from evaluators.trainer.data.layout import ANY_INPUT, list_folder
from evaluators.trainer.data.settings import DataSettings
from evaluators.trainer.data.targets import TARGETS, Targets, loosely


class FileFinder:
    """Finds a cell's file, though it lacks folders or its suffix, or has another machine's path."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.files = list_folder(root, [], ANY_INPUT).all_images()
        self._by_path: dict[str, list[Path]] = defaultdict(list)
        self._by_ending: dict[str, list[Path]] = defaultdict(list)
        for file in self.files:
            *folders, name = _path_parts(file.relative_to(root).as_posix())
            for last in (name, _unpadded(name.rpartition(".")[0])):
                self._by_path["/".join([*folders, last])].append(file)
                for start in range(1, len(folders) + 1):
                    self._by_ending["/".join([*folders[start:], last])].append(file)

    def find(self, cell: str, beside: Path) -> list[Path]:
        """Return every file that the cell may mean. `beside` is the table's folder."""
        if not (parts := _path_parts(cell)):
            return []
        if ANY_INPUT.search(cell):
            for folder in (self.root, beside):
                if os.path.isfile(file := folder / cell.replace("\\", "/")):
                    return [Path(os.path.normpath(file))]
        parts[-1] = _unpadded(parts[-1])
        whole = "/".join(parts)
        if found := self._by_path.get(whole) or self._by_ending.get(whole):
            return found
        # Only whole paths: were cat/1.jpg missing, its name alone would find dog/1.jpg.
        tails = ("/".join(parts[start:]) for start in range(1, len(parts)))
        return next(filter(None, map(self._by_path.get, tails)), [])


def _path_parts(path: str) -> list[str]:
    plain = unicodedata.normalize("NFC", path).casefold().replace("\\", "/")
    return [part for part in plain.split("/") if part not in ("", ".")]


def _unpadded(stem: str) -> str:
    """Undo what is done to numbers: a spreadsheet saves 007 as 7, and pandas may as 7.0."""
    number = stem.removesuffix(".0")
    return number.lstrip("0") or "0" if number.isdecimal() else stem


MAX_BYTES = 2**29
_SAMPLED_ROWS = 200


@dataclass(frozen=True)
class LabelSheet:
    path: Path
    delimiter: str
    file_column: str
    columns: dict[str, list[str]]
    """The columns go by their headers. Without a header line they are called 1, 2 and so on."""
    lines: list[int]

    def place(self, row: int) -> str:
        return f"{self.path}, line {self.lines[row]}"

    def column_named(self, name: str, key: str) -> str:
        found = [header for header in self.columns if loosely(header) == loosely(name)]
        if not found:
            hint = did_you_mean(name, self.columns) or f" It has {some_of(list(self.columns), 20)}."
            raise InputError(f"`{key}`: {self.path} has no column {name!r}.{hint}")
        return name if name in found else found[0]


def read_sheet(path: Path, finder: FileFinder) -> LabelSheet:
    if not path.is_file():
        raise InputError(f"`labels`: there is no file {path.absolute()}")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is past the limit of {MAX_BYTES:,} bytes of labels")
    delimiter, at = _file_column(path, finder)
    records = list(_records(path, delimiter))
    for line, cells in records:
        _refuse_open_quote(path, line, cells, delimiter)
    named = (n for n, (_, cells) in enumerate(records) if finder.find(_at(cells, at), path.parent))
    # The files of the first rows may be missing. Whatever stands above the header is a title.
    above = [n for n in range(next(named)) if _is_heading(_at(records[n][1], at))]
    if above:
        headers, records = records[above[-1]][1], records[above[-1] + 1 :]
    else:
        headers = [str(n) for n, _ in enumerate(records[0][1], 1)]
    records = [record for record in records if record[1] != headers]  # of files joined end to end
    for line, cells in records:
        if len(cells) < len(headers) or any(cells[len(headers) :]):
            raise csv_format.wrong_length(path, (line, cells), headers, delimiter)
    columns: dict[str, list[str]] = {}
    for n, header in enumerate(headers):
        cells = [record[n] for _, record in records]
        counts_rows = _numbers_the_rows(header) and len(set(cells)) == len(cells)
        if n == at or (header and any(cells) and not counts_rows):
            if header in columns:
                raise InputError(f"{path} has two columns named {header!r}. Rename or remove one.")
            columns[header] = cells
    return LabelSheet(path, delimiter, headers[at], columns, [line for line, _ in records])


def _file_column(path: Path, finder: FileFinder) -> tuple[str, int]:
    """Find the delimiter and the column that name most files, and not row numbers by chance."""
    scores: dict[tuple[str, int], tuple[int, int, bool]] = {}
    for delimiter in f"{csv_format.DELIMITERS} ":
        rows = [cells for _, cells in islice(_records(path, delimiter), _SAMPLED_ROWS)]
        for at in range(max(map(len, rows), default=0)):
            cells = [_at(row, at) for row in rows if len(row) > 1]
            found = [cell for cell in set(cells) if finder.find(cell, path.parent)]
            is_named = bool(cells) and not _numbers_the_rows(cells[0])
            if found:
                with_suffix = sum(bool(ANY_INPUT.search(cell)) for cell in found)
                scores[delimiter, at] = (with_suffix, len(found), is_named)
    if not scores:
        start = [",".join(cells)[:60] for _, cells in islice(_records(path, ","), 2)]
        raise InputError(
            f"{path} needs a column of labels, and one that names pictures, .npy or .wav files in "
            f"{finder.root}. It starts with {start}. If the files lie elsewhere, give their folder "
            "as `data`, and this file as `labels`."
        )
    return max(scores, key=scores.__getitem__)


def _records(path: Path, delimiter: str) -> Iterator[csv_format.Record]:
    with path.open(encoding=csv_format.ENCODING, newline="") as text:
        # Padding after a closing quote is no fault, so the reader is not strict.
        yield from csv_format.records(text, path, delimiter, skipinitialspace=True)


def _numbers_the_rows(header: str) -> bool:
    """People who type a list of labels also head its row numbers with `No.` or `Row`."""
    return csv_format.numbers_the_rows(header) or header.lower() in ("no", "no.", "row")


def _refuse_open_quote(path: Path, line: int, cells: Sequence[str], delimiter: str) -> None:
    """A note may have several lines. One that has swallowed rows has delimiters on each."""
    for cell in cells:
        if (rest := cell.splitlines()[1:]) and all(delimiter in row for row in rest if row):
            raise InputError(f"{path}, line {line}: a quote is left open, and takes in later rows.")


def _at(cells: Sequence[str], at: int) -> str:
    return cells[at] if at < len(cells) else ""


def _is_heading(cell: str) -> bool:
    return bool(cell) and not ANY_INPUT.search(cell) and not re.search(r"\d", cell)


_PART_HEADERS = ("split", "set", "part", "partition", "subset", "dataset", "usage", "phase")
_TARGET_HEADERS = ("label", "labels", "target", "targets", "class", "category", "tags", "y")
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
    """Return the column that `groups` names, or None if it is a pattern for the files' paths."""
    if not settings.groups:
        return None
    is_header = loosely(settings.groups) in map(loosely, sheet.columns)
    if not is_header and re.search(r"[\\(\[+*]", settings.groups):
        return None
    return sheet.column_named(settings.groups, "groups")


def target_columns(sheet: LabelSheet, settings: DataSettings) -> list[str]:
    """Choose the columns to learn. One called `label` is the class even among others of 0 and 1."""
    kind = TARGETS[settings.task]
    if settings.targets:
        return [sheet.column_named(name, "target") for name in settings.targets]
    groups = group_column(sheet, settings)
    used = (sheet.file_column, part_column(sheet, settings), groups)
    others = [header for header in sheet.columns if header not in used]
    named = [header for header in others if loosely(header) in _TARGET_HEADERS]
    if len(named) == 1 and kind.is_single_class:
        return named
    if len(others) == 1 or (others and kind.has_classes and _are_marks(sheet, others)):
        return others
    if len(named) == 1:
        return named
    if not others:
        raise InputError(f"{sheet.path} has no column of labels beside {sheet.file_column!r}")
    raise InputError(
        f"{sheet.path} has the columns {some_of(others, 20)}. Say which to learn, as in "
        f"{setting('target', named[0] if named else others[-1])}."
    )


def labels_in(sheet: LabelSheet, headers: list[str], kind: type[Targets]) -> list[Any]:
    """Return each row's label as text or as a list of numbers, or None if it has none."""
    rows = list(zip(*(sheet.columns[header] for header in headers), strict=True))
    if not kind.has_classes:
        numbers = _numbers(sheet, headers)
        return [None if np.isnan(row).any() else row.tolist() for row in numbers]
    if _are_marks(sheet, headers) and (not kind.is_single_class or len(headers) > 1):
        marks = [[_TRUTHS[cell.lower()] for cell in row] for row in rows]
        if not kind.is_single_class:
            return marks
        for row, marked in enumerate(marks):
            if sum(marked) > 1:
                problem = f"{sheet.place(row)} is marked in {sum(marked)} columns"
                raise OtherKind(problem, "For several labels a sample", task="labels")
        return [headers[marked.index(1)] if any(marked) else None for marked in marks]
    if not kind.is_single_class:
        if len(headers) > 1 and all(_NUMBER.fullmatch(cell) for cell in rows[0]):
            row, cell = next(
                (n, c) for n, r in enumerate(rows) for c in r if c.lower() not in _TRUTHS
            )
            raise InputError(f"{sheet.place(row)}: a label's column takes 0 or 1, not {cell!r}")
        mark = ";" * (len(headers) > 1)  # after each cell, so that its spaces part nothing
        return ["".join(c + mark for c in row if not _is_no_label(c)) for row in rows]
    if len(headers) > 1:
        raise InputError(
            f"`target`: classes take one column, or one of 0 and 1 each, not {headers}"
        )
    return [None if _is_no_label(cell) else cell for (cell,) in rows]


def as_classes(
    texts: list[str], where: str, settings: DataSettings, notes: list[str]
) -> np.ndarray:
    """Return whole numbers if all labels are, or else each class's commonest spelling."""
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


def _is_no_label(cell: str) -> bool:
    return csv_format.is_missing(cell) or csv_format.is_spreadsheet_error(cell)


def _numbers(sheet: LabelSheet, headers: list[str]) -> np.ndarray:
    texts = {header: sheet.columns[header] for header in headers}
    numbers = number_columns(str(sheet.path), texts, sheet.lines, sheet.delimiter)
    for row, at in np.argwhere(np.abs(numbers) > np.finfo(np.float32).max).tolist():
        raise InputError(
            f"{sheet.place(row)}, column {headers[at]!r}: "
            f"{numbers[row, at]:g} is too large to learn"
        )
    return numbers


_LONGEST_ID = 64


@dataclass
class _Entry:
    file: Path
    label: Any
    part: Part
    group: str
    sheet: LabelSheet
    row: int

    @property
    def place(self) -> str:
        return self.sheet.place(self.row)


def csv_source(root: Path, tables: Sequence[Path], loader: Loader) -> Source:
    """List the files in a folder that one CSV labels, or that one CSV for each part does."""
    kind = TARGETS[loader.settings.task]
    settings, finder, notes = loader.settings, FileFinder(root), list[str]()
    sheets = [read_sheet(table, finder) for table in tables]
    headers = target_columns(sheets[0], settings)
    notes.append(
        f"The column {sheets[0].file_column!r} names the files, and {some_of(headers)} "
        f"{'is' if len(headers) == 1 else 'are'} learnt."
    )
    listed = [
        entry
        for sheet in sheets
        for entry in _entries(sheet, headers, _part_of(sheet, sheets), finder, settings, notes)
    ]
    if unlisted := sorted(set(finder.files) - {entry.file for entry in listed}):
        notes.append(f"Left out {counted(len(unlisted), 'unlisted file')}: {some_of(unlisted, 3)}.")
    entries = _each_once(_labelled(listed, notes), kind, notes)
    where = ", ".join(map(str, tables))
    labels = [entry.label for entry in entries]
    every = as_classes(labels, where, settings, notes) if kind.is_single_class else np.array(labels)
    parts = np.array([entry.part for entry in entries])
    rows: dict[Part, np.ndarray] = {
        part: np.flatnonzero(parts == part) for part in dict.fromkeys(e.part for e in entries)
    }
    if "train" not in rows:
        raise InputError(f"{where} has no labelled row to train on")
    used = {sheets[0].file_column, part_column(sheets[0], settings), *headers}
    others = [h for h in sheets[0].columns if h not in used and settings.groups is None]
    has_groups = group_column(sheets[0], settings) is not None

    def file_list(part: Part) -> FileList:
        own = [entries[row] for row in rows[part]]
        return FileList(
            where if len(rows) == 1 else f"{where} ({part})",
            [entry.file for entry in own],
            every[rows[part]],
            np.array([entry.group for entry in own]) if has_groups else None,
            {header: _cells(own, header) for header in others},
        )

    names = headers if every.ndim == 2 else None
    return source_of_files(root, {part: file_list(part) for part in rows}, loader, notes, names)


def _cells(entries: Sequence[_Entry], header: str) -> np.ndarray:
    """Return a column that may hold groups. Long texts are cut, as every cell takes that room."""
    cells = (e.sheet.columns[header][e.row] if header in e.sheet.columns else "" for e in entries)
    return np.array([cell[-_LONGEST_ID:] for cell in cells])


def _part_of(sheet: LabelSheet, sheets: Sequence[LabelSheet]) -> Part:
    """Tell a table's part by its file's name, if there are several tables."""
    return (len(sheets) > 1 and part_of(sheet.path.stem)) or "train"


def _entries(
    sheet: LabelSheet,
    headers: list[str],
    part: Part,
    finder: FileFinder,
    settings: DataSettings,
    notes: list[str],
) -> Iterator[_Entry]:
    count, missing = len(sheet.lines), []
    own_headers = [sheet.column_named(header, "target") for header in headers]
    labels = labels_in(sheet, own_headers, TARGETS[settings.task])
    by_column = part_column(sheet, settings)
    parts = parts_in(sheet, by_column) if by_column else [part] * count
    by_group = group_column(sheet, settings)
    groups = sheet.columns[by_group] if by_group else [""] * count
    for row, cell in enumerate(sheet.columns[sheet.file_column]):
        found, place = finder.find(cell, sheet.path.parent), sheet.place(row)
        if len(found) > 1:  # as with train/1.jpg and test/1.jpg
            own = parts[row] if by_column else part_of(sheet.path.stem)
            found = [
                f
                for f in found
                if own and own in map(part_of, f.relative_to(finder.root).parts[:-1])
            ] or found
        if len(found) > 1:
            raise InputError(
                f"{place}: {cell!r} could be {some_of(found, 3)}. Give more of its path, or the "
                "folder that is meant as `data`."
            )
        if not found:
            missing.append(f"line {sheet.lines[row]}: {cell!r:.80}")
        elif by_group and not groups[row] and labels[row] is not None:
            raise InputError(f"{place} has no {settings.groups}, which `groups` needs")
        else:
            group = loosely(groups[row].removesuffix(".0"))
            yield _Entry(found[0], labels[row], parts[row], group, sheet, row)
    if missing:
        problem = f"{counted(len(missing), 'row')} of {sheet.path} with no file in {finder.root}"
        if not settings.skip_unreadable:
            raise InputError(
                f"found {problem}; correct or remove them, or set "
                f"{setting('skip_unreadable', True)}: {some_of(missing)}"
            )
        notes.append(f"Left out {problem}: {some_of(missing, 3)}.")


def _labelled(entries: list[_Entry], notes: list[str]) -> list[_Entry]:
    def has_label(entry: _Entry) -> bool:
        return entry.label is not None and entry.part != "unlabelled"

    if others := [entry.place for entry in entries if not has_label(entry)]:
        notes.append(f"Left out {counted(len(others), 'row')} with no label, first {others[0]}.")
    return list(filter(has_label, entries))


def _each_once(entries: list[_Entry], kind: type[Targets], notes: list[str]) -> list[_Entry]:
    """Return each file's entry once, by path, so that sorting the table changes nothing.

    A file that stood twice could be both trained and validated on.
    """
    first: dict[Path, _Entry] = {}
    copies = 0
    for entry in entries:
        if (earlier := first.setdefault(entry.file, entry)) is entry:
            continue
        both = f"{entry.file} is listed in {earlier.place} and in {entry.place}"
        if (earlier.part, earlier.group) != (entry.part, entry.group):
            raise InputError(f"{both}, in different parts or groups")
        if earlier.label == entry.label:
            copies += 1
        elif not kind.is_single_class and isinstance(entry.label, str):
            earlier.label += f";{entry.label}"
        else:
            raise InputError(
                f"{both}, with different labels. Remove one"
                + (f", or set {setting('task', 'labels')}." if kind.is_single_class else ".")
            )
    if copies:
        notes.append(f"Left out {counted(copies, 'repeated row')}.")
    return [first[file] for file in sorted(first, key=Path.as_posix)]
