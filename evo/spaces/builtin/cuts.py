"""The cuts of a trained network: a gene for each part's width, and every candidate on the limit.

Under a limit nothing is gained by staying below it, so a bred candidate is trimmed or grown until
it just fits. Parts give way by the loss that they are expected to add for what they save. Those
expectations are rough, so each candidate has them blurred in its own way.
"""

import functools
import math
import random
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from evaluators.architectures.cut import BLOCK, LATENCY, Cut, CutTable
from evaluators.errors import InputError
from evo.spaces.builtin.family import Family
from evo.spaces.genes import Choice, Genome
from fidelity.hotnn import Block, CellSequence, Layout

_BLUR_OF_A_KIND, _BLUR_WITH_DEPTH, _BLUR_OF_A_PART = 0.8, 0.8, 0.5
_BLUR_IN_BREEDING = 1.0
"""It is larger, or the trimming would mostly undo the mutation."""
_TRAITS, _SEGMENTS = 4, 6
_DRAWS = 400
"""Random cuts come from so many draws, which are kept, as each takes milliseconds."""


class Cuts(Family[Cut]):
    options = ("cuts",)

    def __init__(self, cuts: CutTable | Mapping[str, Any] | None = None) -> None:
        if cuts is None:
            raise InputError("the space `cuts` is made from a model, by `evoladder shrink`.")
        self.table = table = CutTable.model_validate(cuts)
        parts, self._rows = table.parts, np.arange(len(table.parts))
        self._tops = np.array([len(part.widths) - 1 for part in parts], dtype=int)
        self._shares, self._losses = np.ones((2, len(parts), 2 + self._tops.max(initial=0)))
        self._inside = np.zeros((len(parts), len(parts) + 1), bool)
        """This says whether the part of a row lies inside that of a column, at any depth."""
        for at, part in enumerate(parts):
            self._shares[at, : len(part.widths)] = np.divide(part.widths, part.widths[-1])
            self._losses[at, : len(part.widths)] = part.losses
            while part.block >= 0:
                self._inside[at, part.block], part = True, parts[part.block]
        self._inside = self._inside[:, :-1]
        self._is_block = np.array([part.kind == BLOCK for part in parts], dtype=bool)
        self._factors = {name: np.array(cost.factors) for name, cost in table.costs.items()}
        self._limits = {name: c.limit for name, c in table.costs.items() if c.limit is not None}
        variants, least = range(len(table.variants)), 0 * self._tops
        self._variants = [v for v in variants if self._load(v, least, self._limits)[0] <= 1]
        """The smallest cut of each of these is within the limits."""
        sizes, int8 = ({pair[at] for pair in table.variants} for at in (0, 1))
        self._choices = [Choice(list(sizes)), Choice(sorted(int8))]
        self.genes = self._choices = [*self._choices, *(Choice(part.widths) for part in parts)]
        self._drawn = functools.cache(self._draw)
        self.layout = Layout(traits=_TRAITS, depths=range(1, len(parts) + 2), segments=_SEGMENTS)

    @property
    def is_feasible(self) -> bool:
        return bool(self._variants)

    @property
    def smallest(self) -> Cut:
        least = [self._cut(v, 0 * self._tops) for v in range(len(self.table.variants))]
        return min(least, key=lambda cut: self.table.estimates(cut)[LATENCY])

    def parse(self, text: str) -> Cut:
        cut, parts = Cut.parse(text), self.table.parts
        is_known = len(cut.widths) == len(parts) and (cut.size, cut.int8) in self.table.variants
        if not is_known or self._cut(*self._levels(cut)) != cut:
            raise InputError(f"{text!r:.200} is no cut of this model, which is {self.table.whole}.")
        return cut

    def genome(self, arch: Cut) -> Genome:
        _, levels = self._levels(arch)
        alleles = [
            int(n) if on else None for n, on in zip(levels, self._stays(levels), strict=True)
        ]
        return [self.genes[0].allele(arch.size), self.genes[1].allele(arch.int8), *alleles]

    def build(self, genome: Genome) -> Cut | None:
        return self.complete(genome, random.Random(0))

    def complete(self, genome: Genome, rng: random.Random) -> Cut | None:
        size, int8, *levels = (
            gene.at(rng.random()) if allele is None else allele
            for gene, allele in zip(self.genes, genome, strict=True)
        )
        variant = self.table.variants.index((self.genes[0].value(size), self.genes[1].value(int8)))
        if variant not in self._variants:
            return None
        blur = np.exp([rng.gauss(0, _BLUR_IN_BREEDING) for _ in levels])
        return self._fitted(variant, np.array(levels, dtype=int), blur, self._limits)

    def sample(self, rng: random.Random) -> Cut:
        return self._drawn(rng.randrange(_DRAWS))

    def _draw(self, number: int) -> Cut:
        """Trim the whole network. With no limit, one is drawn, so that all the front is reached."""
        rng = random.Random(number)
        variant, limits, parts = rng.choice(self._variants), self._limits, self.table.parts
        if not limits:
            ends = (self._load(variant, n, {LATENCY: 1})[0] for n in (0 * self._tops, self._tops))
            least, most = ends
            limits = {LATENCY: most * max(least / most, 0.1) ** rng.random()}
        kinds = {kind: rng.gauss(0, _BLUR_OF_A_KIND) for kind in sorted({p.kind for p in parts})}
        slope = rng.gauss(0, _BLUR_WITH_DEPTH) * np.linspace(-1, 1, len(parts))
        blur = np.exp(slope + [kinds[part.kind] + rng.gauss(0, _BLUR_OF_A_PART) for part in parts])
        return self._fitted(variant, self._tops, blur, limits)

    def architectures(self) -> Iterator[Cut]:
        """Yield those that many draws reach. All the rest are over the limit, or far below it."""
        return iter(dict.fromkeys(map(self._drawn, range(_DRAWS))))

    def on_the_limit(self, cut: Cut) -> Cut | None:
        """Trim or grow a cut to a limit that has moved, if its size of image allows that."""
        variant, levels = self._levels(cut)
        is_usable = variant in self._variants
        return (
            self._fitted(variant, levels, np.ones(len(levels)), self._limits) if is_usable else None
        )

    def uniform(self) -> list[Cut]:
        """Return the cuts that keep every block and one share of each width, and just fit.

        Each size has one that spares the residual streams, and one that does not.
        """
        found = []
        is_stream = np.array([part.kind == "stream" for part in self.table.parts], dtype=bool)
        for variant in self._variants:
            for spared in (self._is_block, self._is_block | is_stream):
                for share in np.linspace(1, 0, 65):
                    nearest = np.abs(self._shares - share).argmin(axis=1)
                    levels = np.where(spared, self._tops, nearest)
                    if self._load(variant, levels, self._limits)[0] <= 1:
                        found.append(self._cut(variant, levels))
                        break
        return list(dict.fromkeys(found))

    def chain(self, arch: Cut) -> CellSequence:
        """The first block stands for the input, and the others for the groups that are left."""
        scale = math.log2(arch.size / self.table.variants[0][0]) if arch.size else 0.0
        groups = (
            Block(
                (math.log2(width / p.widths[-1]), p.kind == "heads", p.kind == "stream", 2 * scale)
            )
            for p, width in zip(self.table.parts, arch.widths, strict=True)
            if width and p.kind != BLOCK
        )
        return (Block((0.0, float(arch.int8), 0.0, 2 * scale)), *groups)

    def _levels(self, cut: Cut) -> tuple[int, np.ndarray]:
        pairs = zip(self.table.parts, cut.widths, strict=True)
        levels = [p.widths.index(w) if w in p.widths else len(p.widths) // 2 for p, w in pairs]
        return self.table.variants.index((cut.size, cut.int8)), np.array(levels, dtype=int)

    def _cut(self, variant: int, levels: np.ndarray) -> Cut:
        chosen = zip(self.table.parts, levels.tolist(), self._stays(levels).tolist(), strict=True)
        return Cut(tuple(p.widths[n] * on for p, n, on in chosen), *self.table.variants[variant])

    def _stays(self, levels: np.ndarray) -> np.ndarray:
        """Say of each part whether all the blocks around it are there."""
        return np.asarray(~self._inside[:, levels == 0].any(axis=1))

    def _load(
        self, variant: int, levels: np.ndarray, limits: Mapping[str, float]
    ) -> tuple[float, np.ndarray]:
        """Return the share of the nearest limit that is used, and its slope for each part."""
        shares = np.r_[self._shares[self._rows, levels], 1]
        shares[:-1][self._is_block] *= self._stays(levels)[self._is_block]
        blocks, firsts, seconds = places = self.table.term_parts % len(shares)
        a, b, c = shares[blocks], shares[firsts], shares[seconds]
        costs = [self._factors[name][variant] / limit for name, limit in limits.items()]
        factors = max(costs, key=(a * b * c).__matmul__, default=0 * a)
        weights = (factors * [b * c, a * c, a * b]).ravel()
        slopes = np.bincount(places.ravel(), weights, len(shares))[:-1]
        slopes += (slopes * self._is_block * shares[:-1]) @ self._inside
        return float(factors @ (a * b * c)), slopes

    def _fitted(
        self, variant: int, levels: np.ndarray, blur: np.ndarray, limits: Mapping[str, float]
    ) -> Cut:
        levels, (load, slopes) = levels.copy(), self._load(variant, levels, limits)
        while load > 1 and (moves := self._moves(levels, -1, slopes, blur, load - 1)).size:
            levels[moves] -= 1
            load, slopes = self._load(variant, levels, limits)
        while limits and (moves := self._moves(levels, 1, slopes, blur, 1 - load)).size:
            levels[moves] += 1
            grown, new_slopes = self._load(variant, levels, limits)
            if grown > 1:  # the slopes are only nearly right
                levels[moves] -= 1
                slopes[moves] = np.inf
            else:
                load, slopes = grown, new_slopes
        return self._cut(variant, levels)

    def _moves(
        self, levels: np.ndarray, step: int, slopes: np.ndarray, blur: np.ndarray, gap: float
    ) -> np.ndarray:
        """Return the parts that are best moved by a step, to close about half of the gap."""
        rows, stays, others = self._rows, self._stays(levels), levels + step
        losses = blur * self._losses[rows, levels]
        changes = np.abs(blur * self._losses[rows, others] - losses)
        # A block that goes takes with it the loss of what was cut inside it.
        changes = np.maximum(changes - (losses * stays) @ self._inside, changes / 10)
        costs = slopes * np.abs(self._shares[rows, others] - self._shares[rows, levels])
        can_move = stays & (others >= 0) & (others <= self._tops) & ((step < 0) | (costs <= gap))
        movable = np.flatnonzero(can_move)
        # What a step saves beyond the gap is of no use.
        prices = (changes[movable] + 1e-12) / (np.minimum(costs[movable], gap) + 1e-15)
        best = movable[np.argsort(-step * prices, kind="stable")][: len(movable) // 5 + 1]
        return best[: max(np.searchsorted(np.cumsum(costs[best]), gap / 2), 1)]
