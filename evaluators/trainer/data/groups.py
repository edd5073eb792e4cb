"""Find the groups that samples belong to, and notice those that the user has not named."""

import re
from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum
from itertools import combinations
from typing import NamedTuple

import numpy as np

from evaluators.errors import InputError
from evaluators.trainer.data.copies import Subset
from evaluators.trainer.data.errors import setting
from evaluators.trainer.data.images import Examples, counted, some_of
from evaluators.trainer.data.parts import words

_PEOPLE = "patient|subject|participant|speaker|person|donor|volunteer"
_OTHERS = (
    "animal|author|case|clip|customer|exam|group|individual|lesion|machine|mouse|recording|scene|"
    "sequence|series|session|slide|specimen|study|track|user|video|visit|writer"
)
_NUMBER_OF = "(?:s|u?id|no|nr|num|number|name|code|key)*"
_OF_A_LABEL = re.compile("class|label|categor|target|species|breed|tag")
_IN_A_PATH = re.compile(rf"(?<![a-z])({_PEOPLE}|{_OTHERS}|subj?|pid|id|p|s)(?:[-_ ]?id)?[-_ ]?\d")
_PARTS_OF_A_PATH = (r"([^/]+)/[^/]+$", r"(?:^|/)([^/_ -]+)[_ -][^/]*$", r"([^/]+)[_ -][^/_ -]+$")
"""A file's folder, the first word of its name, and all but the last word."""
_FEWEST_GROUPS = 5
_STRATA, _GROUPS, _MEMBERS, _VALUES = 12, 40, 6, 2048
"""How much of the data is compared, to tell whether a group's samples resemble each other."""


class _Sign(IntEnum):
    """How strongly a name says that it is of groups."""

    NONE = 0
    SOME = 1
    STRONG = 2


class _Candidate(NamedTuple):
    groups: str
    """The value of that setting."""
    title: str
    sign: _Sign
    values: Sequence[np.ndarray]
    """For each part, each sample's group, or "" for none."""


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
    """A split of the user's own must respect the groups that they name."""
    groups = {n: p.groups[p.rows].astype(str) for n, p in parts.items() if p.groups is not None}
    for (first, its), (second, theirs) in combinations(groups.items(), 2):
        if shared := np.intersect1d(its, theirs).tolist():
            raise InputError(
                f"`groups`: the {first} and {second} sets share {counted(len(shared), 'group')}: "
                f"{some_of(shared)}. Move each to one side, or to pool the parts and split them "
                f"anew, set {setting('resplit', True)}. If the samples are independent, set "
                f"{setting('groups', False)}."
            )


def refuse_unnamed_groups(parts: Sequence[Subset], noun: str) -> None:
    """Ask about what looks like groups, if the parts share them. The first is the training data."""
    candidates = sorted([*_columns(parts), *_patterns(parts)], key=lambda one: -one.sign)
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
        is_named = candidate.sign is _Sign.STRONG or (
            candidate.sign is _Sign.SOME and repeats > 0.1 and len(names) >= _FEWEST_GROUPS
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


def _is_cut_by_the_user(groups: Sequence[np.ndarray], parts: Sequence[Subset]) -> bool:
    return any(
        one.examples is not other.examples and len(np.intersect1d(its, theirs))
        for (one, its), (other, theirs) in combinations(zip(parts, groups, strict=True), 2)
    )


def _columns(parts: Sequence[Subset]) -> Iterator[_Candidate]:
    for name, column in parts[0].examples.columns.items():
        joined, sign = "".join(words(name)), _Sign.NONE
        if re.fullmatch(f"({_PEOPLE}|{_OTHERS}){_NUMBER_OF}", joined):
            sign = _Sign.STRONG if re.match(f"{_PEOPLE}|group|lesion", joined) else _Sign.SOME
        elif words(name)[-1:] in (["id"], ["ids"], ["uid"]) and not _OF_A_LABEL.search(joined):
            sign = _Sign.SOME
        elif _OF_A_LABEL.search(joined) or joined == "y":
            continue
        if sign or len(set(column.tolist())) >= _FEWEST_GROUPS:
            values = [
                part.examples.columns[name][part.samples.places].astype(str)
                if name in part.examples.columns
                else np.full(len(part), "")
                for part in parts
            ]
            yield _Candidate(name, repr(name), sign, values)


def _patterns(parts: Sequence[Subset]) -> Iterator[_Candidate]:
    if not parts[0].examples.files:
        return
    paths = [_paths(part.examples, part.samples.places) for part in parts]
    sample = paths[0][:: 1 + len(paths[0]) // 200]
    found = [word for path in sample for word in set(_IN_A_PATH.findall(path.lower()))]
    patterns = {
        rf"(?i)(?<![a-z])({word}(?:[-_ ]?id)?[-_ ]?\d+)": (
            _Sign.STRONG
            if re.fullmatch(_PEOPLE, word) and not _names_a_class(word, sample)
            else _Sign.SOME
        )
        for word in sorted(set(found))
        if 2 * found.count(word) > len(sample)
    }
    for pattern, sign in (patterns | dict.fromkeys(_PARTS_OF_A_PATH, _Sign.NONE)).items():
        search = re.compile(pattern).search
        if 2 * sum(bool(search(path)) for path in sample) <= len(sample):
            continue
        values = [np.array([m[1] if (m := search(p)) else "" for p in own]) for own in paths]
        if any((own == "").any() for own in values):  # each of those is a group of its own
            pattern = f"(?i)^.*?{pattern.removeprefix('(?i)')}|.+"
        yield _Candidate(pattern, "a part of the files' paths", sign, values)


def _names_a_class(word: str, paths: Sequence[str]) -> bool:
    """In person/person_1.jpg, the number only counts the files."""
    return any(word in path.lower().split("/")[:-1] for path in paths)


def _paths(examples: Examples, rows: np.ndarray | None = None) -> list[str]:
    files = examples.files if rows is None else [examples.files[row] for row in rows.tolist()]
    root = f"{examples.root.as_posix()}/"
    return [file.as_posix().removeprefix(root) for file in files]


def _distinct(*columns: np.ndarray) -> int:
    return len(set(zip(*(column.tolist() for column in columns), strict=True)))


def _are_alike_within(parts: Sequence[Subset], groups: np.ndarray, classes: np.ndarray) -> bool:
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


def _values(parts: Sequence[Subset], rows: np.ndarray) -> np.ndarray:
    """Some values of each of those rows, which count through all the parts in order."""
    found, start = [], 0
    for part in parts:
        own = rows[(start <= rows) & (rows < start + len(part))] - start
        found.append(part.samples[own].outline(_VALUES))
        start += len(part)
    values = np.concatenate(found)
    return np.asarray(values - values.mean(0))
