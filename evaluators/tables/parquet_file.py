"""Parquet, for tables too large to open quickly as text."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet

from evaluators.errors import InputError
from evaluators.tables import columns
from evaluators.tables.cells import trimmed
from evaluators.tables.limits import check_size
from evaluators.tables.sheet import Sheet


def read_parquet(path: Path) -> Sheet:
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
    return Sheet(path.name, cells, _row_number)


def _row_number(row: int) -> str:
    return f"row {row + 1}"
