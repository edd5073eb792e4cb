"""The one way in for a table on disk."""

from pathlib import Path

from evaluators.errors import InputError
from evaluators.tables.table import Table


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
    import pyarrow as pa

    from evaluators.tables.csv_file import read_csv
    from evaluators.tables.parquet_file import read_parquet
    from evaluators.tables.sheet_to_table import to_table

    if not path.is_file():
        raise InputError(f"There is no table file at {path}.")
    try:
        return to_table(read_parquet(path) if is_parquet(path) else read_csv(path), as_released)
    except UnicodeDecodeError:
        raise InputError(
            f"{path.name} is not UTF-8 text. Save it as 'CSV UTF-8'; the name of a gzipped file "
            "must end in .gz, and that of a Parquet file in .parquet."
        ) from None
    except (OSError, pa.ArrowException) as error:
        raise InputError(
            f"{path.name} cannot be read. Is it cut short, or in another format? ({error})"
        ) from None
