"""The one way in for a table on disk."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from evaluators.errors import InputError
from evaluators.tables import columns
from evaluators.tables.table import Table

if TYPE_CHECKING:
    from evaluators.tables.sheet import Sheet


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def read_table(path: Path, *, as_released: bool = False) -> Table:
    """Read Parquet, CSV or gzipped CSV, by the file's suffix.

    `as_released` reads it as release 0.1.0 did, which knew no trial's state and no missing gene
    but an empty one.

    Raises:
        InputError: naming the line and the column, where there is one to name.
    """
    # Arrow takes a moment to load, which searches without a table should not pay.
    from evaluators.tables.sheet_to_table import to_table

    with _sheet(path, columns.GENE) as sheet:
        return to_table(sheet, as_released)


def read_trials(path: Path) -> Table:
    """`read_table`, which also takes an Optuna study's trials as CSV. Those have no `curves`."""
    from evaluators.tables.sheet_to_table import to_table, to_trials

    with _sheet(path, "params_") as sheet:
        is_ours = any(map(columns.at_epoch, sheet.columns))
        table = to_table(sheet, as_released=False) if is_ours else to_trials(sheet)
    if table.doubts:
        raise InputError("\n".join(table.doubts))
    return table


@contextmanager
def _sheet(path: Path, gene_prefix: str) -> Iterator["Sheet"]:
    import pyarrow as pa

    from evaluators.tables.csv_file import read_csv
    from evaluators.tables.parquet_file import read_parquet

    if not path.is_file():
        raise InputError(f"There is no table file at {path}.")
    try:
        yield read_parquet(path) if is_parquet(path) else read_csv(path, gene_prefix)
    except UnicodeDecodeError:
        raise InputError(
            f"{path.name} is not UTF-8 text. Save it as 'CSV UTF-8'; the name of a gzipped file "
            "must end in .gz, and that of a Parquet file in .parquet."
        ) from None
    except (OSError, pa.ArrowException) as error:
        raise InputError(
            f"{path.name} cannot be read. Is it cut short, or in another format? ({error})"
        ) from None
