"""Cuts of one trained network, and the table of what each would cost. `shrink` makes the table."""

from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from pydantic import BaseModel

from evaluators.architectures.notation import whole_number
from evaluators.errors import InputError

LATENCY, PARAMS = "estimated_latency_ms", "params"
BLOCK = "block"


class Cut(NamedTuple):
    """A cut is written as in `96px:int8:64,1,48,0,0`."""

    widths: tuple[int, ...]
    """Each part keeps this many units. A block keeps 1 or 0, and then its own parts keep none."""
    size: int = 0
    """Images are worked on at this height, if that can be chosen."""
    int8: bool = False

    def __str__(self) -> str:
        words = [f"{self.size}px"] * bool(self.size) + ["int8"] * self.int8
        return ":".join([*words, ",".join(map(str, self.widths)) or "whole"])

    def identity(self) -> str:
        return str(self)

    @classmethod
    def parse(cls, text: str) -> Self:
        *words, last = str(text).split(":")
        widths = tuple(whole_number(w, "a width") for w in last.split(",") if last != "whole")
        sizes = [whole_number(word[:-2], "a size") for word in words if word.endswith("px")]
        if len(words) != len(sizes[:1]) + ("int8" in words):
            raise InputError(f"{text!r:.200} is no cut, such as '96px:int8:64,1,48,0,0'.")
        return cls(widths, sum(sizes), "int8" in words)


class Part(BaseModel):
    name: str
    kind: str
    """This is "block", "channels", "neurons", "heads" or "stream"."""
    widths: list[int]
    """It may keep any of these, which rise to its whole width."""
    losses: list[float]
    """Each width is expected to add this much to the outputs' relative squared error."""
    block: int = -1
    """It lies inside the part of this number, if that is not negative."""


class Cost(BaseModel):
    factors: list[list[float]]
    """Each variant has a factor here for each term."""
    limit: float | None = None


class CutTable(BaseModel):
    """A cost is a sum of terms. Each multiplies the shares of two parts, while a block stays.

    The number -1 stands for a part that is never cut.
    """

    parts: list[Part]
    variants: list[tuple[int, bool]]
    """Each is a size of image, and says whether it is in int8. The original's comes first."""
    terms: list[tuple[int, int, int]]
    """Each has a block and two parts."""
    costs: dict[str, Cost]

    @property
    def whole(self) -> Cut:
        return Cut(tuple(part.widths[-1] for part in self.parts), *self.variants[0])

    @cached_property
    def term_parts(self) -> np.ndarray:
        return np.array(self.terms).T

    def term_values(self, cut: Cut) -> np.ndarray:
        shares = np.r_[np.divide(cut.widths, self.whole.widths), 1]
        return np.asarray(shares[self.term_parts].prod(axis=0))

    def estimates(self, cut: Cut) -> dict[str, float]:
        variant, values = self.variants.index((cut.size, cut.int8)), self.term_values(cut)
        return {name: float(values @ cost.factors[variant]) for name, cost in self.costs.items()}

    def limited(self, limits: dict[str, float | None]) -> "CutTable":
        costs = {
            name: Cost(factors=cost.factors, limit=limits.get(name, cost.limit))
            for name, cost in self.costs.items()
        }
        return CutTable(parts=self.parts, variants=self.variants, terms=self.terms, costs=costs)
