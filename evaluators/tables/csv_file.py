"""CSV as spreadsheets and scripts save it: any usual delimiter, titles and blank rows."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from evaluators.errors import InputError
from evaluators.tables import columns
from evaluators.tables.cells import trimmed
from evaluators.tables.limits import check_size
from evaluators.tables.sheet import Sheet

_DELIMITERS = ",;\t"
_HEADER_WITHIN_LINES = 50
_HEADER_WITHIN_CHARACTERS = 1 << 20
_BLOCK_BYTES = 1 << 24


def read_csv(path: Path, gene_prefix: str = columns.GENE) -> Sheet:
    """`gene_prefix` marks the genes of a file that has no column of ours for its candidates."""
    check_size(path.name, size=path.stat().st_size)
    layout = _find_header(path, gene_prefix)
    check_size(path.name, columns=len(layout.headers))
    positions = columns.positions(layout.headers, path.name)
    try:
        table = _read_body(layout)
    except pa.ArrowInvalid:
        layout.check_records()  # names the line, which Arrow does not
        raise
    last = table.column(table.num_columns - 1)
    if len(last) and "\n" in last[-1].as_py():
        layout.check_records()  # a quote left open in the last column swallows the rows below
    cells = {name: trimmed(table.column(at).combine_chunks()) for name, at in positions.items()}
    filled = reduce(pc.or_, (column.is_valid() for column in cells.values()))
    if filled.false_count:
        cells = {name: column.filter(filled) for name, column in cells.items()}
    return Sheet(path.name, cells, layout.locate, layout.delimiter)


@dataclass(frozen=True)
class _Layout:
    path: Path
    delimiter: str
    headers: list[str]
    header_line: int

    def locate(self, row: int) -> str:
        kept = columns.positions(self.headers, self.path.name).values()
        lines = (
            line
            for line, cells in self._records()
            if len(cells) == len(self.headers) and any(cells[at].strip() for at in kept)
        )
        return f"line {next(islice(lines, row, None))}"

    def check_records(self) -> None:
        for line, cells in self._records(strict=True):
            if len(cells) != len(self.headers) and "".join(cells).strip():
                raise InputError(
                    f"{self.path.name}, line {line}: {len(cells)} cells where the header has "
                    f"{len(self.headers)}, starting {self.delimiter.join(cells)[:40]!r}. Is the "
                    f"file cut short, is this line a note, or is a {self.delimiter!r} not quoted?"
                )

    def _records(self, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
        """Each record below the header, with the line on which it starts."""
        with _open_text(self.path) as text:
            body = islice(text, self.header_line, None)
            reader = csv.reader(body, delimiter=self.delimiter, strict=strict)
            line = self.header_line + 1
            try:
                for cells in reader:
                    yield line, cells
                    line = self.header_line + reader.line_num + 1
            except csv.Error as error:
                raise InputError(
                    f"{self.path.name}, line {line}: {error}. Is a quote left open?"
                ) from None


def _open_text(path: Path) -> io.TextIOWrapper:
    return io.TextIOWrapper(pa.input_stream(path), encoding="utf-8-sig", newline="")


def _find_header(path: Path, gene_prefix: str) -> _Layout:
    """The header is the first line that names the candidates; anything above it is a title."""
    with _open_text(path) as text:
        start = io.StringIO(text.read(_HEADER_WITHIN_CHARACTERS), newline="")
    lines = list(islice(start, _HEADER_WITHIN_LINES))
    for number, line in enumerate(lines, 1):
        delimiter = max(_DELIMITERS, key=line.count)
        try:
            headers = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        except csv.Error:
            continue
        if not _name_candidates(headers):
            headers = [re.sub(f"(?i)^ *{gene_prefix}", columns.GENE, header) for header in headers]
        if len(headers) > 1 and _name_candidates(headers):
            return _Layout(path, delimiter, headers, number)
    first = next((line.strip() for line in lines if line.strip()), None)
    if first is None:
        raise InputError(f"{path.name} is empty.")
    raise InputError(
        f"{path.name} starts with {first[:60]!r}, and has no header with a column named 'arch' or "
        "'gene:<name>', set apart by commas, semicolons or tabs. Name the settings that you varied "
        "like 'gene:lr', or convert a benchmark's own file with `evoladder import`."
    )


def _name_candidates(headers: list[str]) -> bool:
    return any(columns.names_candidate(columns.canonical(header)) for header in headers)


def _read_body(layout: _Layout) -> pa.Table:
    def skip_if_blank(row: pyarrow.csv.InvalidRow) -> str:
        return "error" if row.text.replace(layout.delimiter, "").strip() else "skip"

    names = [str(position) for position in range(len(layout.headers))]
    batches = []
    rows = size = 0
    with pyarrow.csv.open_csv(
        pa.input_stream(layout.path),
        pyarrow.csv.ReadOptions(
            column_names=names, skip_rows=layout.header_line, block_size=_BLOCK_BYTES
        ),
        pyarrow.csv.ParseOptions(
            delimiter=layout.delimiter, newlines_in_values=True, invalid_row_handler=skip_if_blank
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    ) as reader:
        for batch in reader:
            rows, size = rows + batch.num_rows, size + batch.nbytes
            check_size(layout.path.name, rows=rows, columns=len(names), size=size)
            batches.append(batch)
        return pa.Table.from_batches(batches, reader.schema)
