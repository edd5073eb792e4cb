"""TransNAS-Bench-101 macro networks: `64-2311-basic`, one digit for each module."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from evaluators.architectures import notation
from evaluators.errors import InputError

KINDS = (1, 2, 3, 4)
"""A module is plain, doubles the channels, has stride 2, or does both."""
DEPTHS = range(4, 7)
_DOWNSAMPLINGS = range(1, 5)
_WIDENINGS = range(1, 4)


def downsamples(module: int) -> bool:
    return module in (3, 4)


def widens(module: int) -> bool:
    return module in (2, 4)


@dataclass(frozen=True)
class Network:
    modules: tuple[int, ...]

    def __str__(self) -> str:
        return f"64-{''.join(map(str, self.modules))}-basic"

    def identity(self) -> str:
        return str(self)


def problem_with(modules: Sequence[int]) -> str | None:
    """Return why these modules are not a network of the space, if they are not."""
    for module in modules:
        if module not in KINDS:
            return f"a module is a digit from 1 to 4, not {module}."
    for what, count, allowed in (
        ("modules", len(modules), DEPTHS),
        ("downsampling modules (3 or 4)", sum(map(downsamples, modules)), _DOWNSAMPLINGS),
        ("widening modules (2 or 4)", sum(map(widens, modules)), _WIDENINGS),
    ):
        if count not in allowed:
            return f"it needs {allowed[0]} to {allowed[-1]} {what}, not {count}."
    return None


@notation.parser("transnas-macro")
def parse(text: str) -> Network:
    match = re.fullmatch(r"64-([0-9]+)-basic", text)
    if not match:
        raise InputError(
            "it must be 64-, a digit for each module, and -basic, as in 64-2311-basic."
        )
    return _checked(tuple(map(int, match[1])))


def from_naslib(indices: Sequence[int]) -> Network:
    """Read one of NASLib's tuples, which are padded with zeros."""
    return _checked(tuple(module for module in indices if module != 0))


def _checked(modules: tuple[int, ...]) -> Network:
    if problem := problem_with(modules):
        raise InputError(problem)
    return Network(modules)
