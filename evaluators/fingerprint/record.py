"""A fingerprint is a record of digests by name, so two can be compared name by name."""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

_MOST_CHANGES_NAMED = 8


class Place(NamedTuple):
    """This is a file or folder that the code names, and is not seen to write."""

    path: str
    """The path is relative to the evaluator's folder, if it lies there."""
    is_only_read: bool


@dataclass(frozen=True)
class Part:
    """A part holds the digests of one function or command. An empty digest says nothing."""

    code: dict[str, str] = field(default_factory=dict)
    compiled: dict[str, str] = field(default_factory=dict)
    """These digests stand in for `code` where the source is not at hand."""
    values: dict[str, str] = field(default_factory=dict)
    python: str = sys.implementation.cache_tag

    def edits_since(self, before: "Part") -> list[str]:
        names = set(differing(before.code, self.code))
        if before.python == self.python:
            without_source = {
                n for n in self.compiled if n not in self.code or n not in before.code
            }
            names |= without_source.intersection(differing(before.compiled, self.compiled))
        return [f"the code of {name}" for name in sorted(names)]

    def changes_since(self, before: "Part") -> list[str]:
        """Only what both have is compared: a name comes or goes with a change to its user."""
        return [*self.edits_since(before), *differing(before.values, self.values)]


@dataclass(frozen=True)
class Fingerprint:
    parts: dict[str, Part] = field(default_factory=dict)
    """Each source has its part under its key."""
    places: dict[str, Place] = field(default_factory=dict)
    """Each is under the variable or the text that names it, so that data may move."""
    scripts: tuple[str, ...] = ()
    """These files of code are read anew for a job, or only once a job runs."""
    stamp: str = field(default="", compare=False)
    """The stamp differs once any source is edited, or any file that a source reads."""
    format3: dict[str, str] = field(default_factory=dict, compare=False, repr=False)
    """This has code and values as format 3 spelt them. It is never stored: numbers are in clear."""

    def __or__(self, other: "Fingerprint") -> "Fingerprint":
        return Fingerprint(
            self.parts | other.parts,
            self.places | other.places,
            tuple(sorted({*self.scripts, *other.scripts})),
            self.stamp + other.stamp,
            self.format3 | other.format3,
        )

    def changes_since(self, before: Mapping[str, Part]) -> list[str]:
        both = ((part, before[key]) for key, part in self.parts.items() if key in before)
        return list(dict.fromkeys(c for now, old in both for c in now.changes_since(old)))

    def edits_since(self, first: "Fingerprint") -> list[str]:
        """Compare two workers. While no file is edited, only chance makes them differ."""
        return [] if self.stamp == first.stamp else self.changes_since(first.parts)


def listed(changes: list[str]) -> list[str]:
    more = len(changes) - _MOST_CHANGES_NAMED
    return changes[:_MOST_CHANGES_NAMED] + ([f"and {more} more"] if more > 0 else [])


def differing(before: Mapping[str, str], now: Mapping[str, str]) -> Iterator[str]:
    for name in sorted(before.keys() & now.keys()):
        if before[name] and now[name] and before[name] != now[name]:
            yield name
