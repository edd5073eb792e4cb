"""A column's name says what it holds."""

import re
from collections.abc import Sequence

from evaluators.csv_format import numbers_the_rows
from evaluators.errors import InputError

ARCH = "arch"
GENE = "gene:"
PROXY = "proxy:"
SECONDS = "seconds"
PROXY_SECONDS = "seconds:proxies"

_AT_EPOCH = re.compile(r"(.+)@([0-9]{1,9})")


def canonical(header: str) -> str:
    """Spell a header one way, whatever its case and padding."""
    name = re.sub(r" ?([:@]) ?", r"\1", " ".join(header.split()).lower()).replace(" ", "_")
    at = at_epoch(name)
    return f"{at[0]}@{at[1]}" if at else name


def at_epoch(name: str) -> tuple[str, int] | None:
    """Split a name such as `metric@epoch`. Return None for any other column."""
    match = None if name.startswith((GENE, PROXY)) else _AT_EPOCH.fullmatch(name)
    return (match[1], int(match[2])) if match else None


def names_candidate(name: str) -> bool:
    return name == ARCH or name.startswith(GENE)


def holds_numbers(name: str) -> bool:
    return name == PROXY_SECONDS or name.startswith(PROXY) or at_epoch(name) is not None


def is_attribute(name: str) -> bool:
    return not (names_candidate(name) or holds_numbers(name))


def positions(headers: Sequence[str], source: str) -> dict[str, int]:
    """Map each column that counts, by its canonical name, to its place in the file."""
    found: dict[str, int] = {}
    for position, header in enumerate(headers):
        name = canonical(header)
        if numbers_the_rows(name):
            continue
        if name in found:
            raise InputError(
                f"{source}: columns {found[name] + 1} and {position + 1} are both named "
                f"{name!r}. Rename or remove one."
            )
        if problem := _misnamed(name):
            raise InputError(f"{source}: column {position + 1}, {header.strip()!r}: {problem}")
        found[name] = position
    if not any(map(names_candidate, found)):
        raise InputError(f"{source} has no column named 'arch' or 'gene:<name>'.")
    return found


def _misnamed(name: str) -> str | None:
    if name in (GENE, PROXY):
        return "a name must follow the colon."
    at = at_epoch(name)
    if at and at[1] == 0:
        return "epochs count from 1. Renumber them, or remove this column if it precedes training."
    return None
