"""Turn the official files of benchmarks into tables, and join them to other tables.

A new format needs a `read` function, and one line in `FORMATS`.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from evaluators.errors import InputError, did_you_mean
from evaluators.tables import Table, columns
from evaluators.tables.importers import nb101, nb201, suite_zero, syne_tune, transnas
from evaluators.tables.importers.base import BenchmarkFile, Imported, Selection
from evaluators.tables.trials import grouped

__all__ = ["FORMATS", "BenchmarkFile", "Imported", "Selection", "convert", "join"]

FORMATS: dict[str, Callable[[BenchmarkFile, Selection], Imported]] = {
    "nats": nb201.read_nats,
    "nb201": nb201.read_pth,
    "nb101": nb101.read,
    "suite-zero": suite_zero.read,
    "transnas-micro": partial(transnas.read, "transnas-micro"),
    "transnas-macro": partial(transnas.read, "transnas-macro"),
    "syne-tune": syne_tune.read,
}


def convert(format_name: str, source: BenchmarkFile, selection: Selection) -> Imported:
    """Read a benchmark's own file or folder.

    Args:
        format_name: A key of `FORMATS`.
        source: The file or folder.
        selection: The data set, schedule and seed to import.

    Raises:
        InputError: The file is missing, damaged, in another format, or lacks the selection.
    """
    if format_name not in FORMATS:
        raise InputError(
            f"There is no format {format_name!r}.{did_you_mean(format_name, FORMATS)} "
            f"The formats are: {', '.join(FORMATS)}."
        )
    if not source.path.exists():
        raise InputError(f"There is no file or folder at {source.path}.")
    if not source.size():
        raise InputError(f"{source.path} is empty, or holds only folders.")
    try:
        return FORMATS[format_name](source, selection)
    except InputError:
        raise
    # A foreign file fails in any way at all: in a decompressor, a decoder, or by its structure.
    except Exception as error:
        cause = " ".join([*str(error).splitlines()[:1], *getattr(error, "__notes__", ())])
        raise InputError(
            f"{source.path} cannot be read as {format_name}. Is it cut short, or in another "
            f"format? ({type(error).__name__}: {cause[:200]})"
        ) from error


def join(imported: Imported, table: Table) -> Imported:
    """Return the table with every metric, proxy and attribute of the import that it lacks.

    A metric comes whole from one side, so that no curve mixes two schedules. The rows are the
    table's, unless only the import has scores that can be searched.
    """
    new, table = imported.table, table.every_row()
    _check_same_benchmark(new, table)
    rows = new if _searchable(new) and not _searchable(table) else table
    own = set(map(_family, table.columns))
    added = {name: values for name, values in new.columns.items() if _family(name) not in own}
    theirs = np.arange(len(rows)) if rows is table else _positions(rows, table)
    ours = _positions(rows, new)
    shared = int(((theirs >= 0) & (ours >= 0)).sum())
    if not shared:
        raise InputError(f"{new.source} and {table.source} have no architecture in common.")
    cells = {name: _take(values, theirs) for name, values in table.columns.items()}
    cells |= {name: _take(values, ours) for name, values in added.items()}
    cells[columns.ARCH] = rows.columns[columns.ARCH]
    both_timed = columns.PROXY_SECONDS in new.columns and columns.PROXY_SECONDS not in added
    if both_timed and new.proxies.keys() - table.proxies.keys():
        extra = _take(new.columns[columns.PROXY_SECONDS], ours)
        cells[columns.PROXY_SECONDS] = np.nansum([cells[columns.PROXY_SECONDS], extra], axis=0)
    notes = [*imported.notes, f"{shared:,} of the {len(rows):,} rows are in both sources."]
    if kept := sorted(own & set(map(_family, new.columns)) - {columns.ARCH, columns.PROXY_SECONDS}):
        notes.append(f"Kept as in {table.source}: {', '.join(kept)}.")
    return Imported(grouped(Table(cells, table.source)), imported.space, notes)


def _check_same_benchmark(new: Table, table: Table) -> None:
    for side in (new, table):
        if side.archs is None or side.genes:
            raise InputError(f"A join matches rows by 'arch' alone, but {side.source} has genes.")
    for label in ("dataset", "schedule"):
        if label in new.columns and label in table.columns:
            ours, theirs = _label(new, label), _label(table, label)
            if ours != theirs:
                raise InputError(
                    f"The {label} is {ours!r} in {new.source}, but {theirs!r} in {table.source}. "
                    f"Import both with the same --{label}."
                )


def _label(table: Table, name: str) -> str:
    # `cifar10-valid` is CIFAR-10 with a validation split.
    return str(next(filter(None, table.columns[name]), "")).lower().removesuffix("-valid")


def _searchable(table: Table) -> bool:
    return bool(table.metrics) and not table.has_only_test_scores


def _family(name: str) -> str:
    at = columns.at_epoch(name)
    return f"{at[0]}@" if at else name


def _positions(rows: Table, side: Table) -> np.ndarray:
    """Return where each row is in one side of the join, or -1 if it is not there."""
    index = {arch: row for row, arch in reversed(list(enumerate(side.columns[columns.ARCH])))}
    return np.array([index.get(arch, -1) for arch in rows.columns[columns.ARCH]])


def _take(values: np.ndarray, positions: np.ndarray) -> np.ndarray:
    taken: np.ndarray = values[positions]
    taken[positions < 0] = None  # NaN, among floats
    return taken
