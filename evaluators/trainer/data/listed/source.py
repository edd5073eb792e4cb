"""The files that CSVs list, with their labels, parts and groups."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from evaluators.errors import InputError
from evaluators.trainer.data import released
from evaluators.trainer.data.errors import setting
from evaluators.trainer.data.files import FileReader
from evaluators.trainer.data.groups import groups_in_paths
from evaluators.trainer.data.images import Examples, Source, counted, some_of
from evaluators.trainer.data.labels import loosely
from evaluators.trainer.data.listed import columns
from evaluators.trainer.data.listed.finder import Finder
from evaluators.trainer.data.listed.sheet import LabelSheet, read_sheet
from evaluators.trainer.data.loading import Loader
from evaluators.trainer.data.parts import Part, part_of
from evaluators.trainer.data.settings import DataSettings
from evaluators.trainer.data.targets import targets_of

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


def listed_source(root: Path, tables: Sequence[Path], loader: Loader) -> Source:
    settings, finder, notes = loader.settings, Finder(root), list[str]()
    sheets = [read_sheet(table, finder) for table in tables]
    headers = columns.target_columns(sheets[0], settings, loader.is_present)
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
    entries = _each_once(_labelled(listed, notes), settings.task, notes)
    where = ", ".join(map(str, tables))
    labels = [entry.label for entry in entries]
    are_classes = settings.task == "classes"
    every = columns.as_classes(labels, where, settings, notes) if are_classes else np.array(labels)
    parts = np.array([entry.part for entry in entries])
    rows: dict[Part, np.ndarray] = {
        part: np.flatnonzero(parts == part) for part in dict.fromkeys(e.part for e in entries)
    }
    if "train" not in rows:
        raise InputError(f"{where} has no labelled row to train on")
    files = {part: [entries[row].file for row in rows[part]] for part in rows}
    names = headers if every.ndim == 2 else None
    targets = targets_of(settings, every[rows["train"]], where, names)
    reader = FileReader.of(loader, [files[p] for p in ("train", "val") if p in files], notes)
    used = {sheets[0].file_column, columns.part_column(sheets[0], settings), *headers}
    others = [h for h in sheets[0].columns if h not in used and settings.groups is None]

    def examples(part: Part) -> Examples:
        name = where if len(rows) == 1 else f"{where} ({part})"
        found = reader.examples(name, root, files[part], targets.encode(every[rows[part]], name))
        own = [entries[row] for row in rows[part]]
        if not settings.groups:
            return replace(found, columns={header: _cells(own, header) for header in others})
        if columns.group_column(sheets[0], settings):
            return replace(found, groups=np.array([entry.group for entry in own]))
        return replace(found, groups=groups_in_paths(settings.groups, found))

    test = released.test_set(lambda: examples("test"), loader, notes) if "test" in rows else None
    return Source(
        targets,
        examples("train"),
        examples("val") if "val" in rows else None,
        (lambda: test) if test else None,
        f"{counted(len(test.rows), reader.inputs.noun)} in {test.where}" if test else "",
        notes,
        decoding=reader.decoding,
        shrunk_to=reader.shrunk_to,
    )


def _cells(entries: Sequence[_Entry], header: str) -> np.ndarray:
    """Of a column that may hold groups. A long text is cut short, as each cell takes its room."""
    cells = (e.sheet.columns[header][e.row] if header in e.sheet.columns else "" for e in entries)
    return np.array([cell[-_LONGEST_ID:] for cell in cells])


def _part_of(sheet: LabelSheet, sheets: Sequence[LabelSheet]) -> Part:
    """Of several tables, each may be a part."""
    return (len(sheets) > 1 and part_of(sheet.path.stem)) or "train"


def _entries(
    sheet: LabelSheet,
    headers: list[str],
    part: Part,
    finder: Finder,
    settings: DataSettings,
    notes: list[str],
) -> Iterator[_Entry]:
    count, missing = len(sheet.lines), []
    own_headers = [sheet.column_named(header, "target") for header in headers]
    labels = columns.labels_in(sheet, own_headers, settings.task)
    by_column = columns.part_column(sheet, settings)
    parts = columns.parts_in(sheet, by_column) if by_column else [part] * count
    by_group = columns.group_column(sheet, settings)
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


def _each_once(entries: list[_Entry], task: str, notes: list[str]) -> list[_Entry]:
    """In the order of their paths, so that sorting the table changes nothing.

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
        elif task == "labels" and isinstance(entry.label, str):
            earlier.label += f";{entry.label}"
        else:
            raise InputError(
                f"{both}, with different labels. Remove one"
                + (f", or set {setting('task', 'labels')}." if task == "classes" else ".")
            )
    if copies:
        notes.append(f"Left out {counted(copies, 'repeated row')}.")
    return [first[file] for file in sorted(first, key=Path.as_posix)]
