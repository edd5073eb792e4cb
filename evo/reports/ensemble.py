"""A weighted ensemble of a search's candidates, chosen by their validation predictions."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, overload

import numpy as np

from evaluators.errors import InputError
from evo.reports.record import read_record
from evo.store import predictions
from evo.store.database import snapshot
from evo.store.directory import RunDirectory
from evo.store.reading import Best, read_trained
from fidelity import ensembles


@dataclass(frozen=True)
class Ensemble:
    """The ensemble predicts the weighted mean of its members' predictions."""

    members: list[tuple[Best, float]]
    """Each member comes with its weight, heaviest first. The weights sum to 1."""
    value: float
    """This is their loss on the predictions that chose them, luck included."""
    expected: float
    """This is the loss to expect on new data. Each row is predicted by members that other rows
    chose."""
    expected_alone: float
    """This is the same estimate for the best single candidate, to compare with."""


class _Stored(Sequence[np.ndarray]):
    """Predictions are read on each use, since all of a long search's may not fit in memory."""

    def __init__(self, files: list[list[Path]]) -> None:
        self._files = files

    def __len__(self) -> int:
        return len(self._files)

    @overload
    def __getitem__(self, index: int) -> np.ndarray: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[np.ndarray]: ...
    def __getitem__(self, index: Any) -> Any:
        return _read(self._files[index])


def _read(files: list[Path]) -> np.ndarray:
    try:
        return np.concatenate([np.load(file, allow_pickle=False) for file in files])
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"cannot read the predictions in {files[0].parent}: {error}") from None


def choose_ensemble(
    directory: RunDirectory, loss: Callable[[Any], float], groups: Any = None
) -> Ensemble:
    """Carry out `Run.ensemble`."""
    candidates, files = _candidates(directory)
    models = _Stored(files)
    rows = len(_read(max(files, key=len)))
    labels = np.arange(rows) if groups is None else np.asarray(groups)
    if labels.shape != (rows,):
        raise InputError(f"groups must have one label for each of the {rows:,} predicted rows")
    if len(np.unique(labels)) < 2:
        raise InputError("an ensemble needs the predictions of at least two rows, or groups")
    chosen = ensembles.select(models, loss)
    value = float(loss(chosen.predictions))
    if not math.isfinite(value):
        raise InputError(f"the loss is {value} for every candidate's predictions")
    members = [(candidates[index], weight) for index, weight in chosen.weights.items()]
    return Ensemble(members, value, *ensembles.cross_validated(models, loss, labels))


def _candidates(directory: RunDirectory) -> tuple[list[Best], list[list[Path]]]:
    """Find those who may be members, with their files. A paused one is as good a model as any."""
    record = read_record(directory)
    config = record.settings.config
    folds = config.search.get("folds")
    found = {
        candidate.id: files
        for candidate in record.history.candidates
        # Only a full training has shown that it meets the constraints.
        if candidate.state == "full" or (candidate.state == "stopped" and not config.constraints)
        if (files := predictions.files_of(directory, candidate, bool(folds)))
    }
    shapes: dict[int, tuple[tuple[int, ...], int]] = {}  # by the number of folds
    for number, files in list(found.items()):
        array = _read(files)
        shape, other = shapes.setdefault(len(files), (array.shape, number))
        if shape != array.shape:
            raise InputError(
                f"predictions must be of the same rows, but their shapes are {shape} for "
                f"candidate {other} and {array.shape} for candidate {number}"
            )
        if not np.isfinite(array).all():
            del found[number]
    with snapshot(directory) as db:
        trained = read_trained(db, found, directory)
    # Where models are saved, one whose checkpoint has gone could predict nothing.
    usable = [best for best in trained if best.checkpoint] or trained
    lists = [found[best.candidate or 0] for best in usable]
    if max(map(len, lists), default=0) < (folds or 1):
        raise InputError(
            f"no feasible candidate in {directory.path} has finite predictions of every row. Call "
            "job.predictions(array) in the evaluator, for the epoch that counts or for each fold."
        )
    return usable, lists
