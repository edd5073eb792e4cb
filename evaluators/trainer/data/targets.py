"""Turn labels, in the forms in which users store them, into what each task predicts."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import compress
from typing import ClassVar

import numpy as np

from evaluators.errors import InputError
from evaluators.trainer.data.errors import OtherKind, counted, setting, some_of
from evaluators.trainer.data.settings import DataSettings, TaskName

IGNORED = -(2**62)
"""This label marks a sample as of an ignored class, whatever that class is called."""


_MARKS = re.compile(r"[;|,]")
_MOST_BINS, _FEWEST_IN_A_BIN = 10, 5
_MOST_NAMED = 20


class UnknownClass(InputError):
    def __init__(self, where: str, name: object, ignored: Collection[str]) -> None:
        super().__init__(
            f"{where} has the class {name!r}, which the training data lacks. Correct it, or to "
            f"leave its samples out, set {setting('ignore_classes', [*ignored, name])}."
        )


class Targets(ABC):
    """Targets are what a task predicts, and the half of a task that reading the data needs."""

    has_classes: ClassVar[bool] = True
    """Whether each of a model's outputs stands for a class or a label, and not for an amount."""
    is_single_class: ClassVar[bool] = False
    """Whether each sample has exactly one class, whose index is then its target."""
    names: list[str]
    """A model gives one number for each of these names."""

    @abstractmethod
    def __init__(
        self, labels: np.ndarray, where: str, names: Sequence[object] | None, ignored: Sequence[str]
    ) -> None:
        """Find out what is to be predicted.

        Args:
            labels: the training data's labels, as the user stored them.
            where: what messages call those labels.
            names: what whole-number labels index, or what the columns of `labels` are called.
            ignored: the classes whose samples are left out.
        """

    @abstractmethod
    def encode(self, labels: np.ndarray, where: str) -> np.ndarray:
        """Turn any part's labels into targets."""

    @abstractmethod
    def strata(self, targets: np.ndarray) -> np.ndarray:
        """Give each sample a number. A split takes the same share of each number's samples."""

    @abstractmethod
    def in_words(self, target: np.ndarray) -> str:
        """Spell out one sample's target."""

    @abstractmethod
    def summary(self, train: np.ndarray, validation: np.ndarray, noun: str) -> Iterator[str]:
        """Yield lines that describe the targets of both parts."""


class Classes(Targets):
    """Each sample has one of the training labels' classes, which stand in sorted order.

    The samples of ignored classes get the index -1.
    """

    is_single_class = True

    def __init__(
        self,
        labels: np.ndarray,
        where: str,
        names: Sequence[object] | None = None,
        ignored: Sequence[str] = (),
    ) -> None:
        self._ignored = ignored
        self.unmet = {loosely(name): name for name in ignored}
        """No sample has had these ignored classes so far."""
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

    def in_words(self, target: np.ndarray) -> str:
        return self.names[int(target)]

    def summary(self, train: np.ndarray, validation: np.ndarray, noun: str) -> Iterator[str]:
        its, theirs = (np.bincount(part, minlength=len(self.names)) for part in (train, validation))
        return _counts(self.names, "classes", its, theirs, noun)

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
    """Normalise a name, so that `Golden Retriever` equals `golden_retriever`, and `007` is `7`."""
    if name.isdecimal():
        return name.lstrip("0") or "0"
    return re.sub(r"(?<=\w)[\s_-]+", "_", name.strip().casefold())


def are_placeholders(labels: np.ndarray) -> bool:
    """Whether all labels are -1 or NaN, which is how published test sets withhold them."""
    return labels.dtype.kind in "if" and bool(((labels == -1) | np.isnan(labels)).all())


def as_text(labels: np.ndarray) -> np.ndarray:
    return np.char.decode(labels) if labels.dtype.kind == "S" else labels


def flat(labels: np.ndarray, where: str) -> np.ndarray:
    """Return one whole number or text a sample, from a list, a column or one-hot rows."""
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


class LabelSets(Targets):
    """Each sample has any number of labels, as a row of 0 and 1, or as text like `cat;dog`."""

    def __init__(
        self, labels: np.ndarray, where: str, names: Sequence[object] | None, ignored: Sequence[str]
    ) -> None:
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
        """Take each sample's rarest label, so that rare ones reach both sides."""
        rarest = np.where(targets > 0, targets.sum(0), np.inf).argmin(1)
        return np.where(targets.any(1), rarest, -1)

    def in_words(self, target: np.ndarray) -> str:
        return " + ".join(compress(self.names, target > 0)) or "no label"

    def summary(self, train: np.ndarray, validation: np.ndarray, noun: str) -> Iterator[str]:
        return _counts(self.names, "labels", (train > 0).sum(0), (validation > 0).sum(0), noun)

    def _lists(self, labels: np.ndarray) -> list[list[str]]:
        """Split cells into labels, at spaces only if nothing else parts them, and drop brackets."""
        lists = []
        for cells in as_text(labels).reshape(len(labels), -1).tolist():
            texts = [cell.strip().removeprefix("[").removesuffix("]") for cell in cells]
            whole = len(cells) > 1 or self._has_marks
            parts = [p for text in texts for p in (_MARKS.split(text) if whole else text.split())]
            lists.append([name for part in parts if (name := part.strip().strip("'\""))])
        return lists


class Numbers(Targets):
    """Each sample has one number, or several."""

    has_classes = False

    def __init__(
        self, labels: np.ndarray, where: str, names: Sequence[object] | None, ignored: Sequence[str]
    ) -> None:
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
        """Cut the first number's range into bins that hold equally many samples."""
        bins = min(max(len(targets) // _FEWEST_IN_A_BIN, 1), _MOST_BINS)
        return np.asarray(targets[:, 0].argsort(kind="stable").argsort() * bins // len(targets))

    def in_words(self, target: np.ndarray) -> str:
        return ", ".join(f"{value:.4g}" for value in target)

    def summary(self, train: np.ndarray, validation: np.ndarray, noun: str) -> Iterator[str]:
        ranges = [
            f"{name} from {column.min():.4g} to {column.max():.4g}"
            for name, column in zip(self.names, train.T, strict=True)
        ]
        yield f"{counted(len(ranges), 'number')} to predict: {some_of(ranges, _MOST_NAMED)}"


TARGETS: dict[TaskName, type[Targets]] = {
    "classes": Classes,
    "labels": LabelSets,
    "regression": Numbers,
}


def targets_of(
    settings: DataSettings, labels: np.ndarray, where: str, names: Sequence[object] | None = None
) -> Targets:
    """Make the targets of the settings' task. The other arguments are those of `Targets`."""
    if labels.size == 0:
        raise InputError(f"{where} is empty")
    return TARGETS[settings.task](labels, where, names, settings.ignore_classes)


def _counts(
    names: Sequence[str], kind: str, train: np.ndarray, validation: np.ndarray, noun: str
) -> Iterator[str]:
    counts = [f"{n} {t:,}+{v:,}" for n, t, v in zip(names, train, validation, strict=True)]
    yield f"{len(names):,} {kind}, with train+validation {noun}s: {some_of(counts, _MOST_NAMED)}"
    for count, purpose in ((train, "train"), (validation, "validate")):
        if absent := [names[at] for at in np.flatnonzero(count == 0).tolist()]:
            yield f"There is no {noun} to {purpose} on of {some_of(absent)}."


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
