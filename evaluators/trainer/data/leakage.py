"""Keep the copies of a sample, and the samples of a group, on one side of every split.

Samples are copies if a model would get the same input from them, whatever their files' formats.
What looks like groups that the user has not named is refused until a setting says what it is.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from evaluators.errors import InputError
from evaluators.trainer.data.cache import Loader
from evaluators.trainer.data.errors import accepting, counted, setting, some_of
from evaluators.trainer.data.images import Examples, Source, copy_key, words
from evaluators.trainer.data.samples import Samples
from evaluators.trainer.data.settings import DataSettings
from evaluators.trainer.data.targets import TARGETS

_FEW_CONFLICTS = 0.05
"""Up to this share of the samples may be left out unasked for their copies' labels."""
_ALWAYS_FEW = 2
"""That many sets of copies are few, however small the data is."""
_NAMED_SETS = 10


@dataclass(frozen=True)
class LoadedPart:
    """This holds some loaded samples of one part, and the keys that tell their copies."""

    examples: Examples
    samples: Samples
    keys: np.ndarray
    """Each sample has a digest here, which is equal for copies."""

    @classmethod
    def of(cls, examples: Examples, samples: Samples, loader: Loader) -> "LoadedPart":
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

    def __getitem__(self, which: np.ndarray) -> "LoadedPart":
        return LoadedPart(self.examples, self.samples[which], self.keys[which])

    @property
    def groups(self) -> np.ndarray:
        """This holds each sample's group, and is empty if the settings name no groups."""
        every = self.examples.groups
        return np.empty(0, str) if every is None else every[self.samples.places]

    def name_of(self, row: int) -> str:
        return self.examples.name_of(int(self.samples.places[row]))

    def units(self) -> np.ndarray:
        """Give each sample a number, equal for those that groups and copies tie together."""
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

    def apart_from(self, other: "LoadedPart") -> "LoadedPart":
        """Keep the samples that have no copy among the others, and share no group with them."""
        is_tied = np.isin(self.keys, other.keys)
        if len(self.groups):
            is_tied |= np.isin(self.groups.astype(str), other.groups.astype(str))
        return self[~is_tied]

    def conflicting(self) -> np.ndarray:
        """Mark the samples that have a copy with another label."""
        return _conflicting(self.keys, self.samples.targets)


def without_conflicts(train: LoadedPart, loader: Loader) -> LoadedPart:
    """Leave out the copies whose labels differ, unless the settings keep them."""
    settings = loader.settings
    keeps = settings.conflicts == "keep" if settings.conflicts else _conflicts_are_usual(settings)
    return train if keeps else train[~train.conflicting()]


def set_apart(
    parts: Mapping[str, LoadedPart], source: Source, loader: Loader
) -> dict[str, LoadedPart]:
    """Take out of each part, from "train" to "test", the samples that a later part has too.

    Copies leave the earlier part, so that scores are of the very sets that the user chose.
    """
    kept, settings, noun = dict(parts), loader.settings, loader.inputs.noun
    kept["train"] = without_conflicts(parts["train"], loader)
    _account_for_conflicts(parts, len(parts["train"]) - len(kept["train"]), source, loader)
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
        source.notes.append(f"Left out {copies}.")
        kept[first] = its[np.delete(np.arange(len(its)), shared)]
    return kept


def _conflicts_are_usual(settings: DataSettings) -> bool:
    """A row of features may well repeat with another outcome, and so may a measurement."""
    return settings.inputs == "arrays" or not TARGETS[settings.task].has_classes


def _conflicting(keys: np.ndarray, targets: np.ndarray) -> np.ndarray:
    _, firsts, sets = np.unique(keys, return_index=True, return_inverse=True)
    later = np.flatnonzero(firsts[sets] != np.arange(len(keys)))
    differs = targets[later] != targets[firsts[sets[later]]]
    return np.isin(sets, sets[later[differs.any(1) if differs.ndim > 1 else differs]])


def _account_for_conflicts(
    parts: Mapping[str, LoadedPart],
    dropped: int,
    source: Source,
    loader: Loader,
) -> None:
    """Name the copies whose labels differ, and refuse many unless the settings expect them."""
    settings, noun = loader.settings, loader.inputs.noun
    keys = np.concatenate([part.keys for part in parts.values()])
    targets = np.concatenate([part.samples.targets for part in parts.values()])
    marked = np.flatnonzero(_conflicting(keys, targets))
    if not len(marked):
        return

    def with_label(row: int) -> str:
        label = source.targets.in_words(targets[row])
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
    source.notes.append(found + f" Left out the {dropped:,} in the training data." * bool(dropped))


_PEOPLE = "patient|subject|participant|speaker|person|donor|volunteer"
_OTHERS = (
    "animal|author|case|clip|customer|exam|group|individual|lesion|machine|mouse|recording|scene|"
    "sequence|series|session|slide|specimen|study|track|user|video|visit|writer"
)
_NUMBER_OF = "(?:s|u?id|no|nr|num|number|name|code|key)*"
_OF_A_LABEL = re.compile("class|label|categor|target|species|breed|tag")
_IN_A_PATH = re.compile(rf"(?<![a-z])({_PEOPLE}|{_OTHERS}|subj?|pid|id|p|s)(?:[-_ ]?id)?[-_ ]?\d")
_PARTS_OF_A_PATH = (r"([^/]+)/[^/]+$", r"(?:^|/)([^/_ -]+)[_ -][^/]*$", r"([^/]+)[_ -][^/_ -]+$")
"""These match a file's folder, the first word of its name, and all but the last word."""
_FEWEST_GROUPS = 5
_STRATA, _GROUPS, _MEMBERS, _VALUES = 12, 40, 6, 2048
"""These bound the data that is compared, to tell whether a group's samples look alike."""


class _Evidence(IntEnum):
    """This is how strongly a column's or a file's name suggests groups."""

    NONE = 0
    SOME = 1
    STRONG = 2


class _Grouping(NamedTuple):
    groups: str
    """The setting `groups` would take this value."""
    title: str
    evidence: _Evidence
    values: Sequence[np.ndarray]
    """For each part, this holds each sample's group, or "" for none."""


def groups_in_paths(pattern: str, examples: Examples) -> np.ndarray:
    try:
        search = re.compile(pattern).search
    except re.error as error:
        raise InputError(f"`groups`: {pattern!r} is no regular expression: {error}") from None
    groups = []
    for path in _paths(examples):
        if not (match := search(path)):
            raise InputError(
                f"`groups`: for a folder it is a pattern, such as 'patient[0-9]+', that finds the "
                f"group in a file's path. {pattern!r} finds none in {path}."
            )
        groups.append(match[match.lastindex or 0])
    return np.array(groups)


def refuse_straddling(parts: Mapping[str, Examples]) -> None:
    """Refuse a split of the user's own that cuts through the groups that they name."""
    groups = {n: p.groups[p.rows].astype(str) for n, p in parts.items() if p.groups is not None}
    for (first, its), (second, theirs) in combinations(groups.items(), 2):
        if shared := np.intersect1d(its, theirs).tolist():
            raise InputError(
                f"`groups`: the {first} and {second} sets share {counted(len(shared), 'group')}: "
                f"{some_of(shared)}. Move each to one side, or to pool the parts and split them "
                f"anew, set {setting('resplit', True)}. If the samples are independent, set "
                f"{setting('groups', False)}."
            )


def refuse_unnamed_groups(parts: Sequence[LoadedPart], noun: str) -> None:
    """Ask about what looks like groups, if the parts share them. The first is the training data."""
    candidates = sorted([*_columns(parts), *_patterns(parts)], key=lambda one: -one.evidence)
    targets = np.concatenate([part.samples.targets for part in parts])
    classes = targets if targets.ndim == 1 else np.zeros(len(targets), int)
    ends = np.cumsum([len(part) for part in parts])
    # Parts that the user made may each count their files from 1.
    origins = np.concatenate([[id(part.examples)] * len(part) for part in parts])
    for candidate in candidates:
        values = np.concatenate(candidate.values)
        names, groups = np.unique(values, return_inverse=True)
        groups = np.where(values == "", len(names) + np.arange(len(values)), groups)
        each = np.split(groups, ends[:-1])
        shared = np.concatenate([np.intersect1d(*pair) for pair in combinations(each, 2)])
        if not len(shared) or _distinct(groups, classes) == _distinct(classes):
            continue  # no split cuts them, or they only repeat the classes
        repeats = 1 - _distinct(groups, classes, origins) / len(groups)
        is_named = candidate.evidence is _Evidence.STRONG or (
            candidate.evidence is _Evidence.SOME and repeats > 0.1 and len(names) >= _FEWEST_GROUPS
        )
        if is_named or _are_alike_within(parts, groups, classes):
            keys = setting("groups", candidate.groups)
            if _is_cut_by_the_user(each, parts):
                keys += f" and {setting('resplit', True)}"
            raise InputError(
                f"{candidate.title} looks like groups of related {noun}s, such as "
                f"{some_of(names[np.unique(shared)].tolist(), 3)}, that would stand on both sides "
                f"of a split and flatter the scores. To keep each on one side, set {keys}. "
                f"If the {noun}s are independent, set {setting('groups', False)}."
            )


def _is_cut_by_the_user(groups: Sequence[np.ndarray], parts: Sequence[LoadedPart]) -> bool:
    return any(
        one.examples is not other.examples and len(np.intersect1d(its, theirs))
        for (one, its), (other, theirs) in combinations(zip(parts, groups, strict=True), 2)
    )


def _columns(parts: Sequence[LoadedPart]) -> Iterator[_Grouping]:
    for name, column in parts[0].examples.columns.items():
        joined, evidence = "".join(words(name)), _Evidence.NONE
        if re.fullmatch(f"({_PEOPLE}|{_OTHERS}){_NUMBER_OF}", joined):
            evidence = (
                _Evidence.STRONG if re.match(f"{_PEOPLE}|group|lesion", joined) else _Evidence.SOME
            )
        elif words(name)[-1:] in (["id"], ["ids"], ["uid"]) and not _OF_A_LABEL.search(joined):
            evidence = _Evidence.SOME
        elif _OF_A_LABEL.search(joined) or joined == "y":
            continue
        if evidence or len(set(column.tolist())) >= _FEWEST_GROUPS:
            values = [
                part.examples.columns[name][part.samples.places].astype(str)
                if name in part.examples.columns
                else np.full(len(part), "")
                for part in parts
            ]
            yield _Grouping(name, repr(name), evidence, values)


def _patterns(parts: Sequence[LoadedPart]) -> Iterator[_Grouping]:
    if not parts[0].examples.files:
        return
    paths = [_paths(part.examples, part.samples.places) for part in parts]
    sample = paths[0][:: 1 + len(paths[0]) // 200]
    found = [word for path in sample for word in set(_IN_A_PATH.findall(path.lower()))]
    patterns = {
        rf"(?i)(?<![a-z])({word}(?:[-_ ]?id)?[-_ ]?\d+)": (
            _Evidence.STRONG
            if re.fullmatch(_PEOPLE, word) and not _names_a_class(word, sample)
            else _Evidence.SOME
        )
        for word in sorted(set(found))
        if 2 * found.count(word) > len(sample)
    }
    for pattern, evidence in (patterns | dict.fromkeys(_PARTS_OF_A_PATH, _Evidence.NONE)).items():
        search = re.compile(pattern).search
        if 2 * sum(bool(search(path)) for path in sample) <= len(sample):
            continue
        values = [np.array([m[1] if (m := search(p)) else "" for p in own]) for own in paths]
        if any((own == "").any() for own in values):  # each of those is a group of its own
            pattern = f"(?i)^.*?{pattern.removeprefix('(?i)')}|.+"
        yield _Grouping(pattern, "a part of the files' paths", evidence, values)


def _names_a_class(word: str, paths: Sequence[str]) -> bool:
    """Whether the word is a class's, as in person/person_1.jpg, where 1 only counts files."""
    return any(word in path.lower().split("/")[:-1] for path in paths)


def _paths(examples: Examples, rows: np.ndarray | None = None) -> list[str]:
    files = examples.files if rows is None else [examples.files[row] for row in rows.tolist()]
    root = f"{examples.root.as_posix()}/"
    return [file.as_posix().removeprefix(root) for file in files]


def _distinct(*columns: np.ndarray) -> int:
    return len(set(zip(*(column.tolist() for column in columns), strict=True)))


def _are_alike_within(parts: Sequence[LoadedPart], groups: np.ndarray, classes: np.ndarray) -> bool:
    """Whether the nearest sample of the same class is mostly of the same group, beyond chance."""
    rng, hits, chances = np.random.default_rng(0), list[bool](), list[float]()
    _, firsts = np.unique(np.concatenate([part.keys for part in parts]), return_index=True)
    for stratum in rng.permutation(np.unique(classes))[:_STRATA]:
        rows = firsts[classes[firsts] == stratum]  # without copies, which are kept together anyway
        names, sizes = np.unique(groups[rows], return_counts=True)
        chosen = rng.permutation(names[sizes > 1])[:_GROUPS]
        if len(chosen) < 3:
            continue
        rows = np.sort(np.concatenate([rows[groups[rows] == g][:_MEMBERS] for g in chosen]))
        values = _values(parts, rows)
        squares = np.square(values).sum(1)
        distances = squares - 2 * values @ values.T
        np.fill_diagonal(distances, np.inf)
        own = groups[rows]
        hits += (own[distances.argmin(1)] == own).tolist()
        chances += (((own[:, None] == own).sum(1) - 1) / (len(own) - 1)).tolist()
    if not hits:
        return False
    share, chance = np.mean(hits), np.mean(chances)
    return bool(share > 0.5 + chance / 2 and share - chance > 4 * np.sqrt(chance / len(hits)))


def _values(parts: Sequence[LoadedPart], rows: np.ndarray) -> np.ndarray:
    """Return some values of each of those rows, which count through all the parts in order."""
    found, start = [], 0
    for part in parts:
        own = rows[(start <= rows) & (rows < start + len(part))] - start
        found.append(part.samples[own].outline(_VALUES))
        start += len(part)
    values = np.concatenate(found)
    return np.asarray(values - values.mean(0))
