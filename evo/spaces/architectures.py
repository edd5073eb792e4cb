"""What hot loops ask of a family's architectures, by notation, from bounded caches."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from evo.spaces.builtin.family import Family
from evo.spaces.genes.encoding import Encoding
from fidelity.hotnn import Weights

_CACHED = 2**15
_CACHED_NUMBERS = 2**23
"""In each cache of rows: 64 MB."""


class _Rows:
    def __init__(self, row: Callable[[str], np.ndarray], width: int) -> None:
        self._row = functools.lru_cache(min(_CACHED, _CACHED_NUMBERS // width))(row)
        self._width = width

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        return np.array([self._row(text) for text in texts]).reshape(len(texts), self._width)


class Architectures:
    def __init__(self, family: Family[Any]) -> None:
        self.family = family
        cached = functools.lru_cache(_CACHED)
        encoding = Encoding(family.genes, [False] * len(family.genes))
        self.identity = cached(lambda text: family.parse(text).identity())
        self.genome = cached(lambda text: tuple(family.genome(family.parse(text))))
        self.chain = functools.lru_cache(_CACHED // 8)(
            lambda text: family.chain(family.parse(text))
        )
        self.encode = _Rows(lambda text: encoding.rows([self.genome(text)])[0], encoding.width)
        self._features = _Rows(
            lambda text: family.layout.features(self.chain(text)), family.layout.width
        )
        self._scale = functools.lru_cache(16)(family.layout.scale)

    def features(self, texts: Sequence[str], weights: Weights) -> np.ndarray:
        rows = self._features(texts)
        rows *= self._scale(weights)
        return rows
