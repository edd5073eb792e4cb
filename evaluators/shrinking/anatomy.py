"""What a model is made of, and the surgery that takes some of it out."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from evaluators.shrinking.blocks import Block, residual_blocks
from evaluators.shrinking.dependencies import SHAPED, Group, dependencies, is_layer
from evaluators.shrinking.graph import Graph, Ref, Step
from evaluators.shrinking.resizing import Shapes, entry_of, resized, shapes_of, smaller_sizes


class Anatomy:
    """These are a graph's groups, blocks and sizes of image. Each has been seen to run when cut."""

    def __init__(self, graph: Graph, example: Mapping[str, Tensor]) -> None:
        self.graph, self._example = graph, {column: example[column] for column in graph.inputs}
        values = graph.values(self._example)
        self.shapes = shapes = shapes_of(values)
        self.sizes: dict[int, tuple[Graph, Shapes]] = {0: (graph, shapes)}
        """Each height of image has its graph here. If there is no choice of them, the key is 0."""
        if entry := entry_of(graph, shapes):
            sizes = smaller_sizes(entry, shapes)
            found = {size[0]: resized(graph, self._example, shapes, entry, size) for size in sizes}
            usable = {height: variant for height, variant in found.items() if variant}
            self.sizes = (
                {shapes[entry.source][-2]: (graph, shapes)} | usable if usable else self.sizes
            )
        self.dependencies = dependencies(graph, values)
        self.blocks: list[Block] = []
        if not self._runs(self.groups):
            failing = [unit for g in self.groups if not self._runs([g]) for unit in g.units]
            self.dependencies = dependencies(graph, values, failing)
        self.blocks = [self._by_its_axis(block) for block in residual_blocks(graph, values)]
        smaller = [size for size in self.sizes if size != self.full_size]
        if smaller and not self._runs(self.groups, smaller[0]):
            self.sizes = {0: (graph, shapes)}

    @property
    def groups(self) -> list[Group]:
        return self.dependencies.groups

    @property
    def full_size(self) -> int:
        return max(self.sizes)

    def block_around(self, steps: Collection[str], but: Block | None = None) -> int | None:
        """Return the number of the smallest block that has all these steps, if any has."""
        found = [n for n, b in enumerate(self.blocks) if b is not but and b.steps.issuperset(steps)]
        return min(found, key=lambda n: len(self.blocks[n].steps), default=None)

    def cut(
        self, graph: Graph, kept: np.ndarray, means: Mapping[str, Tensor] | None = None
    ) -> Graph:
        """Slice one of `sizes`, whose tensors may have been refitted.

        Args:
            graph: the graph to cut.
            kept: says for each unit whether it stays.
            means: the branches that go, each with the channels of the constant that replaces it.
        """
        axes, tensors, means = self.dependencies.axes, dict(graph.tensors), means or {}
        for block in self.blocks:
            if block.branch in means:
                axis, mean = self.dependencies.axis(block.branch), means[block.branch]
                mean = mean[torch.from_numpy(kept[axis.units])] if axis else mean
                tensors[block.branch] = mean.reshape(-1, *[1] * (-1 - block.dim))
        steps = [self._resized(step, kept) for step in graph.steps if step.name not in means]
        parameters = graph.parameters | means.keys()
        left = replace(graph, steps=steps, tensors=tensors, parameters=parameters).pruned()
        tensors = dict(left.tensors)
        for name in tensors.keys() - means.keys():
            for axis in axes.get(name, ()):
                if not (mask := kept[axis.units]).all():
                    places = torch.from_numpy(np.flatnonzero(mask))
                    tensors[name] = tensors[name].index_select(axis.dim, places)
        return replace(left, tensors=tensors)

    def _resized(self, step: Step, kept: np.ndarray) -> Step:
        """Mend the sizes that are written into a step."""
        axis = self.dependencies.axis(step.name)
        if step.kind == "slice" and (source := self.dependencies.axis(step.source)):
            if step.args["dim"] % len(self.shapes[step.source]) != source.dim:
                return step
            ends = slice(step.args["start"], step.args["end"]).indices(len(source.units))[:2]
            start, end = (int(kept[source.units[:at]].sum()) for at in ends)
            return step.but(start=start, end=end)
        if axis is None or (left := int(kept[axis.units].sum())) == len(axis.units):
            return step
        if step.kind in SHAPED:
            sizes = list(step.args[SHAPED[step.kind]])
            first = step.args["dim"] % len(self.shapes[step.source]) if "dim" in step.args else 0
            if 0 <= (at := axis.dim - first) < len(sizes) and sizes[at] != -1:
                is_computed = isinstance(sizes[at], Ref)
                sizes[at] = -1 if is_computed else sizes[at] * left // len(axis.units)
            return step.but(**{SHAPED[step.kind]: sizes})
        if "normalized_shape" in step.args:
            return step.but(normalized_shape=[left])
        counts = {n: step.args[n] for n in ("groups", "num_groups") if step.args.get(n, 1) > 1}
        return step.but(**{name: n * left // len(axis.units) for name, n in counts.items()})

    def _runs(self, groups: Collection[Group], size: int | None = None) -> bool:
        """Say whether the outputs keep their shapes once about half of each group is cut."""
        kept = np.ones(self.dependencies.count, bool)
        for group in groups:
            kept[group.units[1::2]] = False
        try:
            values = self.cut(self.sizes[size or self.full_size][0], kept).values(self._example)
        except (RuntimeError, IndexError):
            return False
        return all(values[name].shape == self.shapes[name] for name in self.graph.outputs)

    def _by_its_axis(self, block: Block) -> Block:
        axis = self.dependencies.axis(block.branch)
        return replace(block, dim=axis.dim - len(self.shapes[block.branch])) if axis else block


def folded(graph: Graph) -> Graph:
    """Multiply each batch norm and each constant factor into the layer before it."""
    tensors, steps, merged = dict(graph.tensors), dict[str, Step](), dict[str, Ref]()
    for original in graph.steps:
        step = original.reading(lambda ref: merged.get(ref.name, ref))
        for source, scale, shift in _affine(original, graph):
            layer = steps.get(merged.get(source, Ref(source)).name)
            if layer and _is_foldable(layer, source, scale, graph):
                weight, bias = (layer.args[name].name for name in ("weight", "bias"))
                column = scale.reshape(-1, *[1] * (tensors[weight].dim() - 1))
                tensors[weight] = tensors[weight] * column
                tensors[bias] = tensors[bias] * scale.flatten() + shift
                merged[step.name] = Ref(layer.name)
        steps |= {} if step.name in merged else {step.name: step}
    outputs = [merged.get(name, Ref(name)).name for name in graph.outputs]
    return replace(graph, steps=list(steps.values()), tensors=tensors, outputs=outputs).pruned()


def _affine(step: Step, graph: Graph) -> Iterator[tuple[str, Tensor, Any]]:
    """Yield what a step reads, with its factors and shifts, if that is all that it does."""
    held = [name for name in step.reads if name in graph.tensors]
    if step.kind == "batch_norm" and isinstance(step.args["training"], Ref):
        weight, bias, mean, variance = (graph.tensors[name] for name in held)
        scale = weight / (variance + step.args["eps"]).sqrt()
        source = graph.by_name.get(step.source)
        layer_rank = (
            graph.tensors[source.args["weight"].name].dim()
            if source and is_layer(source, graph)
            else 0
        )
        if layer_rank > 2:
            yield step.source, scale.reshape(-1, *[1] * (layer_rank - 2)), bias - mean * scale
    elif step.kind == "mul" and len(held) == 1 and len(step.reads) == 2:
        (other,) = set(step.reads) - set(held)
        yield other, graph.tensors[held[0]], 0


def _is_foldable(layer: Step, source: str, scale: Tensor, graph: Graph) -> bool:
    if not is_layer(layer, graph) or "transpose" in layer.kind or source in graph.outputs:
        return False
    weight = graph.tensors[layer.args["weight"].name]
    is_alone = all(len(graph.users[name]) == 1 for name in (source, *layer.reads[1:]))
    is_by_channel = (
        scale.dim() >= weight.dim() - 1 and scale.shape[1 - weight.dim()] == scale.numel()
    )
    return is_alone and is_by_channel
