"""A CSV of labels as people save it. Its header and delimiter are found by the files it names."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from evaluators.errors import InputError, did_you_mean
from evaluators.trainer.data.images import some_of
from evaluators.trainer.data.labels import loosely
from evaluators.trainer.data.listed.finder import Finder
from evaluators.trainer.data.listing import ANY_INPUT

MAX_BYTES = 2**29
_DELIMITERS = ",;\t "
_SAMPLED_ROWS = 200
_ROW_NUMBERS = re.compile(r"|#|index|no\.?|row|unnamed: ?\d+(\.\d+)?")

Record = tuple[int, list[str]]
"""The line on which it starts, and its trimmed cells."""


@dataclass(frozen=True)
class LabelSheet:
    path: Path
    delimiter: str
    file_column: str
    columns: dict[str, list[str]]
    """By their headers. Without a header line they are called 1, 2 and so on."""
    lines: list[int]

    def place(self, row: int) -> str:
        return f"{self.path}, line {self.lines[row]}"

    def column_named(self, name: str, key: str) -> str:
        found = [header for header in self.columns if loosely(header) == loosely(name)]
        if not found:
            hint = did_you_mean(name, self.columns) or f" It has {some_of(list(self.columns), 20)}."
            raise InputError(f"`{key}`: {self.path} has no column {name!r}.{hint}")
        return name if name in found else found[0]


def read_sheet(path: Path, finder: Finder) -> LabelSheet:
    if not path.is_file():
        raise InputError(f"`labels`: there is no file {path.absolute()}")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is past the limit of {MAX_BYTES:,} bytes of labels")
    try:
        delimiter, at = _file_column(path, finder)
        records = list(_records(path, delimiter, strict=True))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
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
            raise InputError(
                f"{path}, line {line}: {len(cells)} cells where the header has {len(headers)}, "
                f"starting {delimiter.join(cells)[:40]!r}. Is the file cut short, is this line a "
                f"note, or is a {delimiter!r} not quoted?"
            )
    columns: dict[str, list[str]] = {}
    for n, header in enumerate(headers):
        cells = [record[n] for _, record in records]
        counts_rows = _ROW_NUMBERS.fullmatch(loosely(header)) and len(set(cells)) == len(cells)
        if n == at or (header and any(cells) and not counts_rows):
            if header in columns:
                raise InputError(f"{path} has two columns named {header!r}. Rename or remove one.")
            columns[header] = cells
    return LabelSheet(path, delimiter, headers[at], columns, [line for line, _ in records])


def _file_column(path: Path, finder: Finder) -> tuple[str, int]:
    """The delimiter and the column that name most files. Row numbers may name some by chance."""
    scores: dict[tuple[str, int], tuple[int, int, bool]] = {}
    for delimiter in _DELIMITERS:
        rows = [cells for _, cells in islice(_records(path, delimiter), _SAMPLED_ROWS)]
        for at in range(max(map(len, rows), default=0)):
            cells = [_at(row, at) for row in rows if len(row) > 1]
            found = [cell for cell in set(cells) if finder.find(cell, path.parent)]
            is_named = bool(cells) and not _ROW_NUMBERS.fullmatch(loosely(cells[0]))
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


def _records(path: Path, delimiter: str, strict: bool = False) -> Iterator[Record]:
    with path.open(encoding="utf-8-sig", newline="") as text:
        # Padding after a closing quote is no fault, so the reader itself is never strict.
        reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True)
        line = 1
        try:
            for cells in reader:
                if strict and any(cell.count("\n") > 1 or cell[-1:] == "\n" for cell in cells):
                    _refuse_open_quote(path, line, cells, delimiter)
                if any(trimmed := [cell.strip().strip("\u200b\ufeff") for cell in cells]):
                    yield line, trimmed
                line = reader.line_num + 1
        except csv.Error as error:
            if strict:
                raise InputError(f"{path}, line {line}: {error}. Is a quote left open?") from None


def _refuse_open_quote(path: Path, line: int, cells: Sequence[str], delimiter: str) -> None:
    """A note may have several lines. One that has swallowed rows has delimiters on each."""
    for cell in cells:
        if (rest := cell.splitlines()[1:]) and all(delimiter in row for row in rest if row):
            raise InputError(f"{path}, line {line}: a quote is left open, and takes in later rows.")


def _at(cells: Sequence[str], at: int) -> str:
    return cells[at] if at < len(cells) else ""


def _is_heading(cell: str) -> bool:
    return bool(cell) and not ANY_INPUT.search(cell) and not re.search(r"\d", cell)
