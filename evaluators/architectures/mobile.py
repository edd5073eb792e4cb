"""Networks of inverted residual blocks: `16s1-1x16f1k3s1-2x24e4k5s2`, a stem and then stages."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from evaluators.architectures import notation
from evaluators.errors import InputError

WIDTHS = (8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512)
EXPANSIONS = (1, 2, 4, 6)
KERNELS = tuple(range(1, 32, 2))
STRIDES = (1, 2, 3, 4)
DOWNSAMPLINGS = ("stride", "pool")
DEPTHS = range(1, 9)
STAGES = range(1, 9)
WIDEST_STEM = 32
_HEAD_EXPANSION = 2

Allowed = Mapping[str, Sequence[Any]]
"""These are the values that each part of a network may take, by its name in messages."""
_ANYTHING: Allowed = {
    "number of stages": STAGES,
    "depth": DEPTHS,
    "width": WIDTHS,
    "expansion": EXPANSIONS,
    "kernel": KERNELS,
    "stride": STRIDES,
    "downsampling": DOWNSAMPLINGS,
}

_STEM = re.compile(r"([0-9]+)s([0-9]+)")
_STAGE = re.compile(r"([0-9]+)x([0-9]+)([ef])([0-9]+)k([0-9]+)([sp])([0-9]+)")


class Convolution(NamedTuple):
    """A convolution has batch norm after it."""

    inputs: int
    outputs: int
    kernel: int = 1
    stride: int = 1
    groups: int = 1
    is_linear: bool = False
    """This says whether no ReLU follows."""
    pool: int = 1
    """A max pooling of this side comes before the batch norm."""

    def weights(self, dimensions: int) -> int:
        return int(self.inputs // self.groups * self.outputs * self.kernel**dimensions)


class Stage(NamedTuple):
    depth: int
    width: int
    fused: bool
    """This says whether one full convolution stands for the widening and the depthwise one."""
    expansion: int
    kernel: int
    stride: int
    """The stage's first block has this stride."""
    pools: bool = False
    """This says whether max pooling does the striding. Never with a stride of 1."""

    def __str__(self) -> str:
        kind, step = "f" if self.fused else "e", "p" if self.pools else "s"
        return f"{self.depth}x{self.width}{kind}{self.expansion}k{self.kernel}{step}{self.stride}"

    def spelled_once(self) -> "Stage":
        return self._replace(pools=self.pools and self.stride > 1)


class Block(NamedTuple):
    stage: Stage
    inputs: int
    stride: int

    @property
    def is_residual(self) -> bool:
        return self.stride == 1 and self.inputs == self.stage.width

    def convolutions(self) -> list[Convolution]:
        stage, inner = self.stage, self.inputs * self.stage.expansion
        narrowing = Convolution(inner, stage.width, is_linear=True)
        stride, pool = (1, self.stride) if stage.pools else (self.stride, 1)
        spatial = partial(Convolution, kernel=stage.kernel, stride=stride, pool=pool)
        if stage.fused and stage.expansion == 1:
            return [spatial(self.inputs, stage.width)]
        if stage.fused:
            return [spatial(self.inputs, inner), narrowing]
        widening = [Convolution(self.inputs, inner)] if stage.expansion > 1 else []
        return [*widening, spatial(inner, inner, groups=inner), narrowing]


@dataclass(frozen=True)
class Network:
    stem_width: int
    stem_stride: int
    stages: tuple[Stage, ...]

    def __str__(self) -> str:
        return "-".join([f"{self.stem_width}s{self.stem_stride}", *map(str, self.stages)])

    def identity(self) -> str:
        """Two like stages in a row are one deeper stage, unless the second strides."""
        blocks = (b.stage._replace(depth=1, stride=b.stride).spelled_once() for b in self.blocks())
        return str(Network(self.stem_width, self.stem_stride, tuple(blocks)))

    def stem(self, channels: int) -> Convolution:
        """Return the first convolution, whose kernel is the least that skips no input."""
        return Convolution(
            channels, self.stem_width, max(3, self.stem_stride | 1), self.stem_stride
        )

    def blocks(self) -> Iterator[Block]:
        inputs = self.stem_width
        for stage in self.stages:
            yield Block(stage, inputs, stage.stride)
            yield from [Block(stage, stage.width, 1)] * (stage.depth - 1)
            inputs = stage.width

    def head(self) -> Convolution:
        """Return the convolution that comes before the pooling and the linear layer."""
        return Convolution(self.stages[-1].width, _HEAD_EXPANSION * self.stages[-1].width)

    def params(self, channels: int, outputs: int, dimensions: int = 2) -> int:
        inner = sum(c.weights(dimensions) + 2 * c.outputs for c in self._convolutions(channels))
        return inner + (self.head().outputs + 1) * outputs

    def multiply_adds(self, shape: Sequence[int]) -> int:
        """Count the multiply-adds of the convolutions, for one input whose channels come first."""
        total, sides = 0, shape[1:]
        for convolution in self._convolutions(shape[0]):
            sides = [-(-side // convolution.stride) for side in sides]
            total += convolution.weights(len(sides)) * math.prod(sides)
            sides = [-(-side // convolution.pool) for side in sides]
        return total

    def _convolutions(self, channels: int) -> list[Convolution]:
        inner = (convolution for block in self.blocks() for convolution in block.convolutions())
        return [self.stem(channels), *inner, self.head()]


@notation.parser("mobile")
def parse(text: str) -> Network:
    first, *rest = text.split("-")
    if not (stem := _STEM.fullmatch(first)):
        raise InputError("it must begin with the stem's width and stride, as in 16s1-2x24e4k3s2.")
    network = Network(int(stem[1]), int(stem[2]), tuple(map(_stage, rest)))
    check(network, _ANYTHING)
    return network


def _stage(text: str) -> Stage:
    if not (match := _STAGE.fullmatch(text)):
        raise InputError(
            f"the stage {text!r} must be written like 2x24e4k3s2: blocks, width, expansion "
            "(with f for e, if they are fused), kernel and stride (with p for s, to pool)."
        )
    depth, width, kind, expansion, kernel, step, stride = match.groups()
    return Stage(
        int(depth), int(width), kind == "f", int(expansion), int(kernel), int(stride), step == "p"
    ).spelled_once()


def check(network: Network, allowed: Allowed) -> None:
    """Raise InputError unless every part of the network has an allowed value."""
    stages = network.stages
    used_widths = [network.stem_width, *(stage.width for stage in stages)]
    used: Allowed = {
        "number of stages": [len(stages)],
        "depth": [stage.depth for stage in stages],
        "width": used_widths,
        "expansion": [stage.expansion for stage in stages],
        "kernel": [stage.kernel for stage in stages],
        "stride": [network.stem_stride, *(stage.stride for stage in stages)],
        "downsampling": [DOWNSAMPLINGS[stage.pools] for stage in stages if stage.stride > 1],
    }
    for what, values in used.items():
        for value in values:
            if value not in allowed[what]:
                raise InputError(f"the {what} {value} is not among {list(allowed[what])}.")
    if network.stem_width > WIDEST_STEM:
        raise InputError(f"a stem is at most {WIDEST_STEM} wide.")
    if used_widths != sorted(used_widths):
        raise InputError("no stage may be narrower than what comes before it.")
