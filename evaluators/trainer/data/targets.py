"""What each task is to predict, from the forms in which users store it."""

import re
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from evaluators.errors import InputError
from evaluators.trainer.data.labels import Classes, as_text, loosely
from evaluators.trainer.data.settings import DataSettings

_MARKS = re.compile(r"[;|,]")
_MOST_BINS, _FEWEST_IN_A_BIN = 10, 5


class Targets(Protocol):
    """Made from the training data's labels."""

    names: list[str]
    """A model gives one number for each."""

    def encode(self, labels: np.ndarray, where: str) -> np.ndarray: ...

    def strata(self, targets: np.ndarray) -> np.ndarray:
        """A number for each sample. A split takes the same share of each number's samples."""


def targets_of(
    settings: DataSettings, labels: np.ndarray, where: str, names: Sequence[object] | None = None
) -> Targets:
    if labels.size == 0:
        raise InputError(f"{where} is empty")
    if settings.task == "classes":
        return Classes(labels, where, names, settings.ignore_classes)
    return (LabelSets if settings.task == "labels" else Numbers)(labels, where, names)


class LabelSets:
    """Any number of labels a sample: rows of 0 and 1, or text such as `cat;dog` or `cat dog`."""

    def __init__(self, labels: np.ndarray, where: str, names: Sequence[object] | None) -> None:
        self._has_marks = _is_text(labels) and any(map(_MARKS.search, as_text(labels).ravel()))
        if _is_text(labels):
            spellings = sorted({name for listed in self._lists(labels) for name in listed})
            self.names = sorted({loosely(name): name for name in spellings}.values())
        else:
            self.names = _column_names(names, _columns(labels, where).shape[1], "label", where)
        if not self.names:
            raise InputError(f"{where} holds no label")

    def encode(self, labels: np.ndarray, where: str) -> np.ndarray:
        if not _is_text(labels):
            rows = _columns(labels, where, len(self.names))
            if not np.isin(rows, (0, 1)).all():
                raise InputError(f"{where} must hold a 0 or a 1 for each label, or labels' names")
            return rows.astype(np.float32)
        places = {loosely(name): at for at, name in enumerate(self.names)}
        rows = np.zeros((len(labels), len(self.names)), np.float32)
        for row, listed in zip(rows, self._lists(labels), strict=True):
            for name in listed:
                if loosely(name) not in places:
                    raise InputError(
                        f"{where} has the label {name!r}, which the training data lacks. "
                        "Correct or remove it."
                    )
                row[places[loosely(name)]] = 1
        return rows

    def strata(self, targets: np.ndarray) -> np.ndarray:
        """Each sample's rarest label, so that rare ones reach both sides."""
        rarest = np.where(targets > 0, targets.sum(0), np.inf).argmin(1)
        return np.where(targets.any(1), rarest, -1)

    def _lists(self, labels: np.ndarray) -> list[list[str]]:
        """Spaces part labels only where nothing else does. pandas saves a list as Python does."""
        lists = []
        for cells in as_text(labels).reshape(len(labels), -1).tolist():
            texts = [cell.strip().removeprefix("[").removesuffix("]") for cell in cells]
            whole = len(cells) > 1 or self._has_marks
            parts = [p for text in texts for p in (_MARKS.split(text) if whole else text.split())]
            lists.append([name for part in parts if (name := part.strip().strip("'\""))])
        return lists


class Numbers:
    """One number a sample, or several."""

    def __init__(self, labels: np.ndarray, where: str, names: Sequence[object] | None) -> None:
        self.names = _column_names(names, _columns(labels, where).shape[1], "target", where)

    def encode(self, labels: np.ndarray, where: str) -> np.ndarray:
        try:
            with np.errstate(over="ignore"):
                rows = _columns(labels, where, len(self.names)).astype(np.float32)
        except InputError:
            raise
        except (TypeError, ValueError) as error:
            raise InputError(f"{where} must hold numbers, for a regression ({error})") from None
        if len(odd := np.flatnonzero(~np.isfinite(rows).all(1))):
            raise InputError(f"{where} holds NaN or infinity, first in row {odd[0]}")
        return rows

    def strata(self, targets: np.ndarray) -> np.ndarray:
        """Ranges of the first number that hold equally many."""
        bins = min(max(len(targets) // _FEWEST_IN_A_BIN, 1), _MOST_BINS)
        return np.asarray(targets[:, 0].argsort(kind="stable").argsort() * bins // len(targets))


def _is_text(labels: np.ndarray) -> bool:
    return labels.dtype.kind in "SU"


def _columns(labels: np.ndarray, where: str, count: int | None = None) -> np.ndarray:
    rows = labels[:, None] if labels.ndim == 1 else labels
    if rows.ndim != 2 or count not in (None, rows.shape[1]):
        wanted = f"a row of {count}" if count else "a number or a row"
        raise InputError(f"{where} must hold {wanted} for each sample, not shape {labels.shape}")
    return rows


def _column_names(names: Sequence[object] | None, count: int, noun: str, where: str) -> list[str]:
    if names is None:
        return [noun] if count == 1 else [f"{noun} {at}" for at in range(count)]
    if len(names) != count:
        raise InputError(f"{where} has {count} columns, but there are {len(names)} names for them")
    return list(np.asarray(names).astype(str).tolist())
