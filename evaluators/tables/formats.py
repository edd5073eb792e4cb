"""Read and write the files of tables: CSV, gzipped CSV and Parquet.

CSV is read as spreadsheets and scripts save it, with any usual delimiter, titles and blank rows.
Parquet is for tables that are too large to open quickly as text.
"""

import csv
import io
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from evaluators import csv_format
from evaluators.errors import InputError
from evaluators.files import whole_file
from evaluators.tables import columns
from evaluators.tables.cells import trimmed
from evaluators.tables.sheet import Sheet
from evaluators.tables.table import Table, check_size

_HEADER_WITHIN_LINES = 50
_HEADER_WITHIN_CHARACTERS = 1 << 20
_BLOCK_BYTES = 1 << 24


def read_sheet(path: Path, gene_prefix: str = columns.GENE) -> Sheet:
    """Read a file's cells, in the format that its suffix names.

    `gene_prefix` marks the genes of a CSV file that has no column of ours for its candidates.
    """
    if not path.is_file():
        raise InputError(f"There is no table file at {path}.")
    try:
        return _read_parquet(path) if _is_parquet(path) else _read_csv(path, gene_prefix)
    except UnicodeDecodeError:
        raise InputError(
            f"{csv_format.not_utf8(path.name)} The name of a gzipped file must end in .gz, and "
            "that of a Parquet file in .parquet."
        ) from None
    except (OSError, pa.ArrowException) as error:
        raise InputError(
            f"{path.name} cannot be read. Is it cut short, or in another format? ({error})"
        ) from None


def check_destination(path: Path) -> None:
    """Refuse now what `write_table` could refuse only after the work is done."""
    if not (_is_parquet(path) or path.name.endswith((".csv", ".csv.gz"))):
        raise InputError(f"{path.name}: a table's name must end in .parquet, .csv or .csv.gz.")
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name the table's file.")
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise InputError(f"{path.parent.absolute()} is not a folder that you can write to.")


def write_table(table: Table, path: Path) -> None:
    """Write a table with its replicates, whole or not at all, in the suffix's format."""
    table = table.every_row()
    cells = pa.table({name: pa.array(v, from_pandas=True) for name, v in table.columns.items()})
    try:
        with whole_file(path) as draft:
            if _is_parquet(path):
                pyarrow.parquet.write_table(cells, draft, use_dictionary=False)
            else:
                with pa.output_stream(draft, "gzip" if path.suffix == ".gz" else None) as stream:
                    pyarrow.csv.write_csv(cells, stream)
    except OSError as error:
        raise InputError(f"{path} could not be written, and is unchanged: {error}") from None


def _is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def _read_parquet(path: Path) -> Sheet:
    with pyarrow.parquet.ParquetFile(path) as file:
        about = file.metadata
        size = sum(about.row_group(group).total_byte_size for group in range(about.num_row_groups))
        check_size(path.name, rows=about.num_rows, columns=about.num_columns, size=size)
        positions = columns.positions(file.schema_arrow.names, path.name)
        table = file.read()
    cells = {}
    for name, position in positions.items():
        column = table.column(position)
        if pa.types.is_nested(column.type):
            raise InputError(
                f"{path.name}: column {name!r} holds lists or records. Give each value a column "
                "of its own, such as 'val_acc@1' and 'val_acc@2'."
            )
        whole = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        numeric = pa.types.is_floating(column.type) or pa.types.is_integer(column.type)
        cells[name] = whole if numeric else trimmed(whole)
    return Sheet(path.name, cells, lambda row: f"row {row + 1}")


def _read_csv(path: Path, gene_prefix: str) -> Sheet:
    """Read a CSV file with Arrow, and again with `csv` only if an error needs its line."""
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
            if len(cells) == len(self.headers) and any(cells[at] for at in kept)
        )
        return f"line {next(islice(lines, row, None))}"

    def check_records(self) -> None:
        for record in self._records(strict=True):
            if len(record[1]) != len(self.headers):
                raise csv_format.wrong_length(self.path.name, record, self.headers, self.delimiter)

    def _records(self, strict: bool = False) -> Iterator[csv_format.Record]:
        with _open_text(self.path) as text:
            body, first = islice(text, self.header_line, None), self.header_line + 1
            yield from csv_format.records(
                body, self.path.name, self.delimiter, first, strict=strict
            )


def _open_text(path: Path) -> io.TextIOWrapper:
    return io.TextIOWrapper(pa.input_stream(path), encoding=csv_format.ENCODING, newline="")


def _find_header(path: Path, gene_prefix: str) -> _Layout:
    """The header is the first line that names the candidates; anything above it is a title."""
    with _open_text(path) as text:
        start = io.StringIO(text.read(_HEADER_WITHIN_CHARACTERS), newline="")
    lines = list(islice(start, _HEADER_WITHIN_LINES))
    for number, line in enumerate(lines, 1):
        try:
            delimiter, headers = csv_format.split_header(line)
        except csv.Error:
            continue
        if not _name_candidates(headers):
            headers = [re.sub(f"(?i)^{gene_prefix}", columns.GENE, header) for header in headers]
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
