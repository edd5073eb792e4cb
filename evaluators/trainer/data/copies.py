"""Keep the copies of a sample, and the samples of a group, on one side of every split.

Samples are copies if a model would get the same input from them, whatever their files' formats.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from evaluators.errors import InputError
from evaluators.trainer.data.errors import accepting, setting
from evaluators.trainer.data.images import Examples, copy_key, counted, some_of
from evaluators.trainer.data.loading import Loader
from evaluators.trainer.data.samples import Samples
from evaluators.trainer.data.settings import DataSettings

_FEW_CONFLICTS = 0.05
"""The share of the samples that may be left out unasked for their copies' labels."""
_ALWAYS_FEW = 2
"""That many sets of copies are few, however small the data is."""
_NAMED_SETS = 10


@dataclass(frozen=True)
class Subset:
    """Some loaded samples of one part of the source, with what tells their copies."""

    examples: Examples
    samples: Samples
    keys: np.ndarray
    """A digest of each, which is equal for copies."""

    @classmethod
    def of(cls, examples: Examples, samples: Samples, loader: Loader) -> "Subset":
        keys: Iterable[int]
        if "copies" in loader.settings.accept:  # then a sample is like no other than itself
            keys = (copy_key(ascii(examples.name_of(row)).encode()) for row in samples.places)
        elif examples.keys is not None:
            keys = examples.keys[samples.places]
        else:
            keys = (copy_key(one) for chunk in samples.chunks() for one in chunk)
        return cls(examples, samples, np.fromiter(keys, np.int64))

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, which: np.ndarray) -> "Subset":
        return Subset(self.examples, self.samples[which], self.keys[which])

    @property
    def groups(self) -> np.ndarray:
        """Each one's group, or nothing if the settings name none."""
        every = self.examples.groups
        return np.empty(0, str) if every is None else every[self.samples.places]

    def name_of(self, row: int) -> str:
        return self.examples.name_of(int(self.samples.places[row]))

    def units(self) -> np.ndarray:
        """A number for each, which is equal for those that groups and copies tie together."""
        _, copies = np.unique(self.keys, return_inverse=True)
        if not len(self.groups):
            return np.asarray(copies)
        names, groups = np.unique(self.groups, return_inverse=True)
        pairs = np.unique(copies * len(names) + groups)
        copies, its_groups = np.divmod(pairs, len(names))
        # What many groups have, such as a blank slice, does not make them one patient.
        is_tie = np.bincount(copies)[copies] <= 2
        edges, nodes = (its_groups[is_tie], len(names) + copies[is_tie]), len(names) + len(self)
        ties = coo_array((np.ones(is_tie.sum()), edges), (nodes, nodes))
        return np.asarray(connected_components(ties, directed=False)[1][groups])

    def apart_from(self, other: "Subset") -> "Subset":
        """Those that have no copy among the others, and share no group with them."""
        is_tied = np.isin(self.keys, other.keys)
        if len(self.groups):
            is_tied |= np.isin(self.groups.astype(str), other.groups.astype(str))
        return self[~is_tied]

    def conflicting(self) -> np.ndarray:
        """Marks those that have a copy with another label."""
        return _conflicting(self.keys, self.samples.targets)


def without_conflicts(train: Subset, loader: Loader) -> Subset:
    settings = loader.settings
    keeps = settings.conflicts == "keep" if settings.conflicts else _conflicts_are_usual(settings)
    return train if keeps or not loader.is_present else train[~train.conflicting()]


def set_apart(
    parts: Mapping[str, Subset], names: Sequence[str], loader: Loader, notes: list[str]
) -> dict[str, Subset]:
    """The parts, from "train" to "test", without what a later one has. `names` are the classes.

    Copies leave the earlier part, so that scores are of the very sets that the user chose.
    """
    kept, settings, noun = dict(parts), loader.settings, loader.inputs.noun
    kept["train"] = without_conflicts(parts["train"], loader)
    _account_for_conflicts(parts, len(parts["train"]) - len(kept["train"]), names, loader, notes)
    for first, second in reversed(list(combinations(parts, 2))):
        its, theirs = kept[first], parts[second]
        shared = np.flatnonzero(np.isin(its.keys, theirs.keys))
        if not len(shared):
            continue
        pairs = [
            f"{its.name_of(row)} = {theirs.name_of(int((theirs.keys == its.keys[row]).argmax()))}"
            for row in shared[:3].tolist()
        ]
        copies = (
            f"{counted(len(shared), noun)} of {its.examples.where} with a copy in "
            f"{theirs.examples.where}, as {some_of(pairs)}"
        )
        if 2 * len(shared) > len(its):
            raise InputError(
                f"found {copies}. Scores on copies mean nothing, and too little is left without "
                f"them. To pool the parts and split them anew, set {setting('resplit', True)}. If "
                f"equal {noun}s are independent samples, set {accepting(settings, 'copies')}."
            )
        notes.append(f"Left out {copies}.")
        kept[first] = its[np.delete(np.arange(len(its)), shared)]
    return kept


def _conflicts_are_usual(settings: DataSettings) -> bool:
    """A row of features may well repeat with another outcome, and so may a measurement."""
    return settings.inputs == "arrays" or settings.task == "regression"


def _conflicting(keys: np.ndarray, targets: np.ndarray) -> np.ndarray:
    _, firsts, sets = np.unique(keys, return_index=True, return_inverse=True)
    later = np.flatnonzero(firsts[sets] != np.arange(len(keys)))
    differs = targets[later] != targets[firsts[sets[later]]]
    return np.isin(sets, sets[later[differs.any(1) if differs.ndim > 1 else differs]])


def _account_for_conflicts(
    parts: Mapping[str, Subset],
    dropped: int,
    names: Sequence[str],
    loader: Loader,
    notes: list[str],
) -> None:
    """Name the copies whose labels differ, and refuse many unless the settings expect them."""
    settings, noun = loader.settings, loader.inputs.noun
    keys = np.concatenate([part.keys for part in parts.values()])
    targets = np.concatenate([part.samples.targets for part in parts.values()])
    marked = np.flatnonzero(_conflicting(keys, targets))
    if not len(marked):
        return

    def with_label(row: int) -> str:
        target = targets[row]
        if settings.task == "regression":
            label = " ".join(f"{value:g}" for value in target)
        else:
            label = ";".join(np.array(names)[[target] if target.ndim == 0 else target > 0])
        for part in parts.values():
            if row < len(part):
                break
            row -= len(part)
        return f"{part.name_of(row)} ({label})"

    def pair(key: int) -> str:
        first, *rest = marked[keys[marked] == key].tolist()
        other = next(row for row in rest if (targets[row] != targets[first]).any())
        return f"{with_label(first)} = {with_label(other)}"

    sets = list(dict.fromkeys(keys[marked].tolist()))
    more = f", and {len(sets) - _NAMED_SETS:,} more" * (len(sets) > _NAMED_SETS)
    found = (
        f"{counted(len(marked), noun)} are copies with different labels: "
        f"{', '.join(map(pair, sets[:_NAMED_SETS]))}{more}."
    )
    are_many = len(marked) > _FEW_CONFLICTS * len(keys) and (
        len(sets) > _ALWAYS_FEW or 2 * len(marked) > len(keys)
    )
    if are_many and not (settings.conflicts or _conflicts_are_usual(settings)):
        raise InputError(
            f"{found} Correct them, or to train without them, set {setting('conflicts', 'drop')}. "
            f"To train on them as they are, set {setting('conflicts', 'keep')}."
        )
    notes.append(found + f" Left out the {dropped:,} in the training data." * bool(dropped))
