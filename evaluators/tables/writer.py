"""Write a table so that it appears whole or not at all."""

import os
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from evaluators.errors import InputError
from evaluators.tables.reader import is_parquet
from evaluators.tables.table import Table


def check_destination(path: Path) -> None:
    """Refuse now what `write_table` could refuse only after the work is done."""
    if not (is_parquet(path) or path.name.endswith((".csv", ".csv.gz"))):
        raise InputError(f"{path.name}: a table's name must end in .parquet, .csv or .csv.gz.")
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name the table's file.")
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise InputError(f"{path.parent.absolute()} is not a folder that you can write to.")


def write_table(table: Table, path: Path) -> None:
    table = table.every_row()
    cells = pa.table({name: pa.array(v, from_pandas=True) for name, v in table.columns.items()})
    partial = path.with_name(f".{os.getpid()}.{path.name}")  # the suffix selects the compression
    try:
        if is_parquet(path):
            pyarrow.parquet.write_table(cells, partial, use_dictionary=False)
        else:
            with pa.output_stream(partial) as stream:
                pyarrow.csv.write_csv(cells, stream)
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise InputError(f"{path} could not be written, and is unchanged: {error}") from None
    finally:
        partial.unlink(missing_ok=True)
