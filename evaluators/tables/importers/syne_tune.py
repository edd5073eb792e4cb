"""Import Syne Tune's tabular blackboxes. Each is a folder with settings and arrays of results.

Either all tasks share two such files, or, as in PD1 and HPO-B, each has its own.
"""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet

from evaluators.architectures import nb201
from evaluators.errors import InputError
from evaluators.tables import columns
from evaluators.tables.importers.base import (
    BenchmarkFile,
    Imported,
    Selection,
    choose,
    labelled,
    refuse_unused,
)
from evaluators.tables.importers.nb201 import held_out_split
from evaluators.tables.table import check_size
from evaluators.tables.trials import grouped

_EDGES = [f"hp_x{edge}" for edge in range(6)]
_NB201_SEEDS = (777, 888, 999)
_SETTINGS, _RESULTS = "hyperparameters.parquet", "objectives_evaluations.npy"
# Its plain error is on the test set, and its rank is by that error.
_TABREPO = {"error": "test_error", "rank": "test_rank", "error_val": "val_error"}
_ELAPSED = "metric_elapsed_time"  # the usual name, and the metadata's key for the actual one


def read(source: BenchmarkFile, selection: Selection) -> Imported:
    refuse_unused("--schedule", selection.schedule, "a blackbox has only one")
    folder = source.path
    metadata = json.loads((folder / "metadata.json").read_bytes())
    task = choose("--dataset", selection.dataset, metadata["task_names"])
    if (folder / _SETTINGS).exists():
        settings, fidelities = folder / _SETTINGS, folder / "fidelities_values.npy"
        results = _mapped(folder / _RESULTS)[metadata["task_names"].index(task)]
    else:
        settings, fidelities = (
            folder / f"{task}-{_SETTINGS}",
            folder / f"{task}-fidelity_values.npy",
        )
        results = _mapped(folder / f"{task}-{_RESULTS}")
    cells = _candidates(settings)
    is_nb201 = columns.ARCH in cells
    results = _of_seed(results, selection.seed, is_nb201)
    size, _, steps, objectives = results.shape
    check_size(folder.name, rows=size, columns=steps * objectives)
    if size != len(next(iter(cells.values()))) or objectives != len(metadata["objectives_names"]):
        raise ValueError(f"results of shape {results.shape} do not fit the other files")
    epochs = _epochs(fidelities, steps)
    for index, name in enumerate(_column_names(metadata, task if is_nb201 else None)):
        cells.update(_objective(name, _mean_over_seeds(results[..., index]), epochs))
        source.advance(source.size() // objectives)
    table = labelled(cells, selection.labels(task, str(epochs[-1])), folder.name)
    table = grouped(table)
    return Imported(table, "nb201" if is_nb201 else None, table.notes)


def _mapped(file: Path) -> np.ndarray:
    return np.asarray(np.load(file, mmap_mode="r", allow_pickle=False))


def _candidates(file: Path) -> dict[str, np.ndarray]:
    settings = pyarrow.parquet.read_table(file).to_pydict()
    if all(edge in settings and set(settings[edge]) <= set(nb201.OPERATIONS) for edge in _EDGES):
        cells = map(nb201.Cell, zip(*(settings[edge] for edge in _EDGES), strict=True))
        return {columns.ARCH: np.array([str(cell) for cell in cells], dtype=object)}
    return {
        columns.canonical(columns.GENE + name.removeprefix("hp_")): np.array(values, dtype=object)
        for name, values in settings.items()
    }


def _of_seed(results: np.ndarray, seed: int | None, is_nb201: bool) -> np.ndarray:
    if seed is None:
        return results
    seeds = _NB201_SEEDS if is_nb201 else range(results.shape[1])
    index = seeds.index(int(choose("--seed", seed, seeds)))
    return results[:, index : index + 1]


def _epochs(path: Path, steps: int) -> list[int]:
    values = np.load(path, allow_pickle=False).tolist() if path.exists() else range(1, steps + 1)
    epochs = sorted({int(value) for value in values if value >= 1})
    if epochs != list(values):
        raise InputError(f"{path.name} must hold rising whole numbers from 1 up, to be epochs.")
    return epochs


def _column_names(metadata: Mapping[str, Any], nb201_dataset: str | None) -> Iterator[str]:
    is_tabrepo = "metric_error_val" in metadata["objectives_names"]
    for objective in metadata["objectives_names"]:
        name = columns.canonical(objective).removeprefix("metric_")
        if objective == metadata.get(_ELAPSED, _ELAPSED):
            yield columns.SECONDS
        elif is_tabrepo and name in _TABREPO:
            yield _TABREPO[name]
        elif nb201_dataset and name == "valid_error":  # misnamed at the source
            yield f"{held_out_split(nb201_dataset)}_error"
        elif nb201_dataset and name == "runtime":
            yield "train_runtime"
        elif "test" in name.split("_"):
            yield "test_" + "_".join(word for word in name.split("_") if word != "test")
        else:
            yield name.replace("valid_", "val_")


def _mean_over_seeds(results: np.ndarray) -> np.ndarray:
    """A seed that was never run is NaN."""
    with np.errstate(invalid="ignore"):
        mean: np.ndarray = np.nansum(results, axis=1, dtype=float) / (~np.isnan(results)).sum(1)
    return mean


def _objective(name: str, values: np.ndarray, epochs: list[int]) -> dict[str, np.ndarray]:
    """Return a curve's columns, or one attribute if the figure is the same at every epoch."""
    repeated = np.array_equal(values, np.broadcast_to(values[:, :1], values.shape), equal_nan=True)
    if repeated and len(epochs) > 1 and not name.startswith(("val_", columns.SECONDS)):
        return {name: values[:, 0].copy()}
    by_epoch = zip(epochs, np.ascontiguousarray(values.T), strict=True)
    return {f"{name}@{epoch}": column for epoch, column in by_epoch}
