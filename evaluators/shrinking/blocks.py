"""Find the residual blocks: branches that can go as a whole, and leave their skip connection."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from evaluators.shrinking.dependencies import channel_dim, common_module, is_layer
from evaluators.shrinking.graph import Graph, Step


@dataclass(frozen=True)
class Block:
    name: str
    branch: str
    """This step's result is added to the skip connection."""
    steps: frozenset[str]
    """Only the branch needs these steps."""
    dim: int
    """The branch has its channels in this dimension, from the end."""


def residual_blocks(graph: Graph, values: Mapping[str, Any]) -> list[Block]:
    blocks = []
    for step in graph.steps:
        operands = [values[name] for name in step.reads if name not in graph.tensors]
        is_sum = step.kind == "add" and len(operands) == 2 and isinstance(operands[0], Tensor)
        if not (is_sum and operands[0].shape == getattr(operands[1], "shape", None)):
            continue
        sides = [_only_for(graph, name) for name in step.reads]
        layers = [[s for s in side if is_layer(s, graph)] for side in sides]
        at = int(len(layers[1]) > len(layers[0]))
        # The skip connection may have one projection, and both must begin at the same tensor.
        starts = [
            {name for name in (*(n for s in side for n in s.reads), end) if _is_float(values[name])}
            - graph.tensors.keys()
            for side, end in zip(sides, step.reads, strict=True)
        ]
        if len(layers[at]) > len(layers[1 - at]) <= 1 and starts[0] & starts[1]:
            name = common_module(layers[at]) or layers[at][0].layer or step.name
            steps, dim = frozenset(s.name for s in sides[at]), channel_dim(layers[at][-1], graph)
            blocks.append(Block(name, step.reads[at], steps, max(dim, 1 - operands[0].dim())))
    return blocks


def _is_float(value: object) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def _only_for(graph: Graph, name: str) -> list[Step]:
    """Return, in order, the steps that nothing would need if a value lost one of its users."""
    lost, waiting, dead = Counter[str](), [name], set()
    while waiting:
        lost[name := waiting.pop()] += 1
        is_unused = lost[name] == len(graph.users[name]) and name not in graph.outputs
        if is_unused and name in graph.by_name:
            dead.add(name)
            waiting += graph.by_name[name].reads
    return [step for step in graph.steps if step.name in dead]
