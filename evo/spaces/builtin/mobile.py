"""Mobile networks: genes for the stem, the number of stages, and each stage that there is."""

import itertools
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Self

from evaluators.architectures import mobile
from evaluators.architectures.mobile import DOWNSAMPLINGS, EXPANSIONS, Network, Stage
from evaluators.errors import InputError
from evo.spaces.builtin.family import Family
from evo.spaces.genes import Choice, Genome
from fidelity.hotnn import Block, CellSequence, Layout

Bounds = int | Mapping[str, int]

_STAGES, _DEPTH = {"low": 2, "high": 4}, {"low": 1, "high": 3}
_KERNELS = {1: (3, 5, 9, 15), 2: (3, 5)}
_STRIDES = {1: (1, 2, 4), 2: (1, 2)}
_SEGMENTS = 6
_KINDS = ("depthwise", "fused")
_BEFORE_STAGES = 3
"""These are the genes of the number of stages, and of the stem's width and stride."""
_STEM_WIDTH = 1
_STAGE_GENES = len(Stage._fields)
_WIDTH, _STRIDE = map(Stage._fields.index, ("width", "stride"))


class Mobile(Family[Network]):
    options = (
        "stages",
        "depth",
        "max_width",
        "kernels",
        "strides",
        "downsampling",
        "max_params",
        "dimensions",
    )

    def __init__(
        self,
        stages: Bounds = _STAGES,
        depth: Bounds = _DEPTH,
        max_width: int = 128,
        kernels: Sequence[int] | None = None,
        strides: Sequence[int] | None = None,
        max_params: float = math.inf,
        dimensions: int = 2,
        downsampling: Sequence[str] = ("stride",),
    ) -> None:
        self._max_params, self._dimensions = max_params, dimensions
        counts = _between("stages", stages, mobile.STAGES)
        depths = _between("depth", depth, mobile.DEPTHS)
        widths = [width for width in mobile.WIDTHS if width <= max_width]
        kernels = _among("kernels", kernels or _KERNELS[dimensions], mobile.KERNELS)
        strides = _among("strides", strides or _STRIDES[dimensions], mobile.STRIDES)
        ways = [way for way in DOWNSAMPLINGS if way in downsampling]
        self._allowed: mobile.Allowed = {
            "number of stages": counts,
            "depth": depths,
            "width": widths,
            "expansion": EXPANSIONS,
            "kernel": kernels,
            "stride": strides,
            "downsampling": ways,
        }
        stem = [Choice([width for width in widths if width <= mobile.WIDEST_STEM]), Choice(strides)]
        stage = [
            Choice(values)
            for values in (depths, widths, _KINDS, EXPANSIONS, kernels, strides, ways)
        ]
        self._choices = [Choice(counts), *stem, *stage * counts[-1]]
        self.genes = self._choices
        blocks = range(1 + counts[0] * depths[0], 2 + counts[-1] * depths[-1])
        self.layout = Layout(traits=len(_traits(1, 1).traits), depths=blocks, segments=_SEGMENTS)
        smallest = self._network([0] * len(self.genes))
        if not self._fits(smallest):
            raise InputError(
                f"max_params is {max_params:,}, but the space's smallest network, {smallest}, has "
                f"{self._params(smallest):,}."
            )

    @classmethod
    def widest(cls) -> Self:
        stages, depth = ({"low": r[0], "high": r[-1]} for r in (mobile.STAGES, mobile.DEPTHS))
        return cls(
            stages,
            depth,
            mobile.WIDTHS[-1],
            mobile.KERNELS,
            mobile.STRIDES,
            downsampling=DOWNSAMPLINGS,
        )

    def parse(self, text: str) -> Network:
        network = mobile.parse(text)
        try:
            mobile.check(network, self._allowed)
            if not self._fits(network):
                raise InputError(f"it has {self._params(network):,} parameters, over max_params.")
        except InputError as problem:
            raise InputError(f"{network} is outside the space: {problem}") from None
        return network

    def genome(self, arch: Network) -> Genome:
        values: list[object] = [len(arch.stages), arch.stem_width, arch.stem_stride]
        for stage in arch.stages:
            way = DOWNSAMPLINGS[stage.pools] if stage.stride > 1 else None
            values += [stage.depth, stage.width, _KINDS[stage.fused], *stage[3:-1], way]
        return [
            None if value is None else gene.allele(value)
            for gene, value in itertools.zip_longest(self.genes, values)
        ]

    def build(self, genome: Genome) -> Network | None:
        network = self._network(genome)
        return network if self._fits(network) else None

    def sample(self, rng: random.Random) -> Network:
        """Draw a network, and shrink it if it is too large, as the best lie near the limit."""
        genome = [gene.at(rng.random()) for gene in self.genes]
        sizes = [0, _STEM_WIDTH]
        sizes += [
            place
            for place in range(_BEFORE_STAGES, len(genome))
            if (place - _BEFORE_STAGES) % _STAGE_GENES < _STRIDE
        ]
        while (network := self.build(genome)) is None:
            genome[rng.choice([place for place in sizes if genome[place]])] -= 1
        return network

    def architectures(self) -> Iterator[Network]:
        counts, depths, widths, expansions, kernels, strides, ways = self._allowed.values()
        steps = sorted({(s, way == "pool" and s > 1) for s in strides for way in ways})
        rest = list(itertools.product((False, True), expansions, kernels, steps))

        def grown(network: Network) -> Iterator[Network]:
            """A stage more never saves parameters, so what is too large is not grown further."""
            if len(network.stages) in counts:
                yield network
            if len(network.stages) == counts[-1]:
                return
            least = network.stages[-1].width if network.stages else network.stem_width
            for width, depth, (fused, expansion, kernel, step) in itertools.product(
                widths, depths, rest
            ):
                stages = (*network.stages, Stage(depth, width, fused, expansion, kernel, *step))
                longer = Network(network.stem_width, network.stem_stride, stages)
                if width >= least and self._fits(longer):
                    yield from grown(longer)

        for width, stride in itertools.product(self._choices[_STEM_WIDTH].values, strides):
            yield from grown(Network(width, stride, ()))

    def chain(self, arch: Network) -> CellSequence:
        blocks = (
            _traits(
                b.stage.width,
                b.stride,
                b.stage.fused,
                b.stage.expansion,
                b.stage.kernel,
                b.stage.pools,
            )
            for b in arch.blocks()
        )
        return (_traits(arch.stem_width, arch.stem_stride), *blocks)

    def narrowings(self, old: Self) -> list[str]:
        found = [
            f"the {name} can no longer be {lost[0]}"
            for name, now in self._allowed.items()
            if (lost := [value for value in old._allowed[name] if value not in now])
        ]
        is_stricter = self._max_params < old._max_params or (
            self._dimensions > old._dimensions and math.isfinite(self._max_params)
        )
        return found + ["max_params now leaves out more networks"] * is_stricter

    def _network(self, genome: Genome) -> Network:
        """Widths are put in rising order, so that crossover and mutation break no network."""
        values = [gene.value(allele) for gene, allele in zip(self.genes, genome, strict=True)]
        count, stem_width, stem_stride = values[:_BEFORE_STAGES]
        starts = range(_BEFORE_STAGES, len(values), _STAGE_GENES)[:count]
        rows = [values[start : start + _STAGE_GENES] for start in starts]
        stem_width, *widths = sorted([stem_width, *(row[_WIDTH] for row in rows)])
        stages = (
            Stage(
                depth, width, kind == "fused", expansion, kernel, stride, way == "pool"
            ).spelled_once()
            for (depth, _, kind, expansion, kernel, stride, way), width in zip(
                rows, widths, strict=True
            )
        )
        return Network(stem_width, stem_stride, tuple(stages))

    def _params(self, network: Network) -> int:
        return network.params(1, 1, self._dimensions)

    def _fits(self, network: Network) -> bool:
        return math.isinf(self._max_params) or self._params(network) <= self._max_params


def _traits(
    width: int,
    stride: int,
    fused: bool = True,
    expansion: int = 1,
    kernel: int = 3,
    pools: bool = False,
) -> Block:
    """A step of 1 in each is what a stride of 2 is to one of 1. The defaults are the stem's."""
    sizes = (math.log2(width) / 2, math.log2(expansion) / 2, math.log2(kernel) / 2)
    return Block((*sizes, math.log2(stride), float(fused), float(pools and stride > 1)))


def _between(name: str, given: Bounds, allowed: range) -> Sequence[int]:
    low, high = (given, given) if isinstance(given, int) else (given["low"], given["high"])
    if not allowed[0] <= low <= high <= allowed[-1]:
        raise InputError(f"{name} must be from {allowed[0]} to {allowed[-1]}, with low <= high.")
    return range(low, high + 1)


def _among(name: str, given: Sequence[int], allowed: Sequence[int]) -> Sequence[int]:
    if not set(given) <= set(allowed):
        raise InputError(f"{name} must be among {list(allowed)}, not {list(given)}.")
    return sorted(set(given))
