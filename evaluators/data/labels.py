"""Labels as users store them, turned into class indices."""

from collections.abc import Sequence

import numpy as np

from evaluators.errors import InputError


class Classes:
    """The classes that the training labels hold, in sorted order.

    `names`, if given, are what whole-number labels index.
    """

    def __init__(self, labels: np.ndarray, where: str, names: Sequence[object] | None = None):
        values = np.unique(_flat(labels, where)).tolist()
        self.names = [str(value) for value in values]
        if names is not None and isinstance(values[0], int):
            if values[0] < 0 or values[-1] >= len(names):
                raise InputError(
                    f"{where} runs from {values[0]} to {values[-1]}, but the {len(names)} class "
                    f"names need labels from 0 to {len(names) - 1}"
                )
            self.names = np.asarray(names).astype(str).tolist()
            values = list(range(len(names)))
        self._index = {value: index for index, value in enumerate(values)}

    def indices(self, labels: np.ndarray, where: str) -> np.ndarray:
        try:
            return np.array([self._index[v] for v in _flat(labels, where).tolist()], np.int64)
        except KeyError as unknown:
            raise InputError(
                f"{where} has the class {unknown}, which the training data lacks"
            ) from None


def _flat(labels: np.ndarray, where: str) -> np.ndarray:
    """One whole number or text an image, from a list, a column or one-hot rows."""
    if labels.size == 0:
        raise InputError(f"{where} is empty")
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all():
        labels = labels.argmax(1)
    if labels.ndim != 1:
        raise InputError(f"{where} must hold one class an image, but has shape {labels.shape}")
    if labels.dtype.kind in "SU":
        return np.char.decode(labels) if labels.dtype.kind == "S" else labels
    if labels.dtype.kind not in "biuf" or not np.isfinite(labels).all() or (labels % 1).any():
        raise InputError(f"{where} must hold classes, as whole numbers or text")
    return labels.astype(np.int64)
