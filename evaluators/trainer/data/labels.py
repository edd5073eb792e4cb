"""Labels as users store them, turned into class indices."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from evaluators.errors import InputError
from evaluators.trainer.data.errors import OtherKind, setting

IGNORED = -(2**62)
"""A label that marks a sample as of an ignored class, whatever that is called."""


class UnknownClass(InputError):
    def __init__(self, where: str, name: object, ignored: Collection[str]) -> None:
        super().__init__(
            f"{where} has the class {name!r}, which the training data lacks. Correct it, or to "
            f"leave its samples out, set {setting('ignore_classes', [*ignored, name])}."
        )


class Classes:
    """The classes that the training labels hold, in sorted order.

    `names`, if given, are what whole-number labels index. The samples of `ignored` classes get
    the index -1.
    """

    def __init__(
        self,
        labels: np.ndarray,
        where: str,
        names: Sequence[object] | None = None,
        ignored: Sequence[str] = (),
    ) -> None:
        self._ignored = ignored
        self.unmet = {loosely(name): name for name in ignored}
        """Those of the ignored classes that no sample has had so far."""
        self._is_ignored = set(self.unmet).__contains__
        values = np.unique(flat(labels, where)).tolist()
        values = [value for value in values if value != IGNORED]
        self._ignored_values: set[object] = {IGNORED}
        if names is not None and values and isinstance(values[0], int):
            odd = [v for v in values if not (0 <= v < len(names) or self._leaves_out(v))]
            if odd:
                raise InputError(
                    f"{where} runs from {values[0]} to {values[-1]}, but the {len(names)} class "
                    f"names need labels from 0 to {len(names) - 1}. If {odd[0]} marks samples "
                    f"without a label, set {setting('ignore_classes', [*ignored, odd[0]])}."
                )
            named = dict(enumerate(np.asarray(names).astype(str).tolist()))
        else:
            named = {value: str(value) for value in values}
        self._ignored_values |= {value for value, name in named.items() if self._leaves_out(name)}
        values = [value for value in named if value not in self._ignored_values]
        self.names: list[str] = [named[value] for value in values]
        self._index = {value: index for index, value in enumerate(values)}
        loose = [loosely(name) for name in self.names]
        counts = Counter(loose)
        self._by_name = {name: index for index, name in enumerate(loose) if counts[name] == 1}

    def encode(self, labels: np.ndarray, where: str) -> np.ndarray:
        values, places = np.unique(flat(labels, where), return_inverse=True)
        return np.array([self._index_of(v, where) for v in values.tolist()], np.int64)[places]

    def strata(self, targets: np.ndarray) -> np.ndarray:
        return targets

    def _index_of(self, value: object, where: str) -> int:
        if value == IGNORED:
            self.unmet.clear()  # which of them it was is no longer known
        if value in self._ignored_values or (value not in self._index and self._leaves_out(value)):
            return -1
        index = self._index.get(value, self._by_name.get(loosely(str(value))))
        if index is None:
            raise UnknownClass(where, value, self._ignored)
        return index

    def _leaves_out(self, name: object) -> bool:
        self.unmet.pop(loose := loosely(str(name)), None)
        return self._is_ignored(loose)


def loosely(name: str) -> str:
    """`Golden Retriever` in one part is `golden_retriever` in another, and `007` is `7`."""
    if name.isdecimal():
        return name.lstrip("0") or "0"
    return re.sub(r"(?<=\w)[\s_-]+", "_", name.strip().casefold())


def are_placeholders(labels: np.ndarray) -> bool:
    """Published test sets often withhold their labels so."""
    return labels.dtype.kind in "if" and bool(((labels == -1) | np.isnan(labels)).all())


def as_text(labels: np.ndarray) -> np.ndarray:
    return np.char.decode(labels) if labels.dtype.kind == "S" else labels


def flat(labels: np.ndarray, where: str) -> np.ndarray:
    """One whole number or text a sample, from a list, a column or one-hot rows."""
    if labels.size == 0:
        raise InputError(f"{where} is empty")
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all():
        labels = labels.argmax(1)
    if labels.ndim != 1:
        problem = f"{where} must hold one class a sample, but has shape {labels.shape}"
        if labels.ndim != 2:
            raise InputError(problem)
        if labels.dtype.kind in "SU" or np.isin(labels, (0, 1)).all():
            raise OtherKind(problem, "For several labels a sample", task="labels")
        raise OtherKind(problem, "To predict numbers", task="regression")
    if labels.dtype.kind in "SU":
        return as_text(labels)
    problem = f"{where} must hold classes, as whole numbers or text"
    if labels.dtype.kind not in "biuf" or not np.isfinite(labels).all():
        raise InputError(problem)
    if (labels % 1).any():
        raise OtherKind(problem, "To predict numbers", task="regression")
    return labels.astype(np.int64)
