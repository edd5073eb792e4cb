"""The user's function that says which candidates are valid."""

import copy
import itertools
import random
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from evaluators.errors import InputError
from evaluators.references import FROM_PYTHON, Function, name_of, resolve
from evo.spaces.genes.geneset import Config
from evo.spaces.genes.values import shown

T = TypeVar("T")

RAREST = 1000
"""At least one candidate in this many must be valid, so that drawing one stays quick."""
_PROOF = 5
_MOST_DRAWS = 50 * RAREST


class Validity:
    def __init__(self, reference: str | Function, folder: Path) -> None:
        self._name = name_of(reference).removeprefix(FROM_PYTHON)
        self._function = resolve(reference, folder=folder)

    def __call__(self, config: Config) -> bool:
        try:
            verdict = self._function(copy.deepcopy(config))
            if verdict is not None:
                return bool(verdict)
            problem = "returned None, and not True or False,"
        except Exception as error:
            problem = f"raised {type(error).__name__}: {error},"
        raise InputError(f"space.valid: {self._name} {problem} for {config!r:.400}")

    def require(self, config: Config) -> Config:
        if not self(config):
            raise InputError(f"{self._name} says that {shown(config)} is not valid.")
        return config

    def first(self, draw: Callable[[], Config]) -> Config:
        """The first valid one of many draws."""
        for _ in range(_MOST_DRAWS):
            if self(config := draw()):
                return config
        raise InputError(f"{self._name} accepts no candidate like {shown(config)}.")

    def among(self, items: Iterable[T], config_of: Callable[[T], Config]) -> Iterator[T]:
        """It gives up after a long run of invalid ones, as real genes have no end."""
        misses = 0
        for item in items:
            misses = 0 if self(config_of(item)) else misses + 1
            if not misses:
                yield item
            elif misses == _MOST_DRAWS:
                return

    def refuse_if_rare(self, draw: Callable[[random.Random], Config]) -> None:
        rng, draws = random.Random(0), _PROOF * RAREST
        valid = filter(self, (draw(rng) for _ in range(draws)))
        if (found := len(list(itertools.islice(valid, _PROOF)))) < _PROOF:
            raise InputError(
                f"space.valid: {self._name} accepts {found} of {draws:,} random candidates, and a "
                f"search needs 1 in {RAREST:,}. Narrow the genes, or say more with `when`."
            )
