"""Make a graph work on smaller images. It still takes the large ones, and resizes them first."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from evaluators.shrinking.dependencies import SHAPED, is_layer, is_pointwise
from evaluators.shrinking.graph import Graph, Ref, Step
from evaluators.shrinking.tracing import END

Shapes = Mapping[str, tuple[int, ...]]
Size = tuple[int, int]

_SCALES = (7 / 8, 3 / 4, 2 / 3, 4 / 7, 1 / 2, 3 / 7, 1 / 3)
_LEAST_UNSMOOTHED = 0.6
"""Down to this scale, antialiasing would cost time and change little."""
_LEAST_SIDE, _MOST_CHANNELS = 16, 4


def shapes_of(values: Mapping[str, Any]) -> Shapes:
    return {name: tuple(v.shape) for name, v in values.items() if isinstance(v, Tensor)}


def entry_of(graph: Graph, shapes: Shapes) -> Step | None:
    """Return the convolution that reads the image, if the graph's first layer is one."""
    first = next((step for step in graph.steps if is_layer(step, graph)), None)
    is_entry = first and first.kind == "conv2d" and shapes[first.source][-3] <= _MOST_CHANNELS
    return first if is_entry else None


def smaller_sizes(entry: Step, shapes: Shapes) -> list[Size]:
    """Return sizes to try, from the largest, in whole patches or else in steps of 8 pixels."""
    (height, width), stride = shapes[entry.source][-2:], max(entry.args["stride"])
    unit = stride if stride > 4 else 8 if min(height, width) > 32 else 4
    sizes = {(round(height * s / unit) * unit, round(width * s / unit) * unit) for s in _SCALES}
    usable = (s for s in sizes if min(s) >= max(_LEAST_SIDE, 2 * unit) and s[0] < height)
    return sorted({size[0]: size for size in sorted(usable)}.values(), reverse=True)


def resized(
    graph: Graph, inputs: Mapping[str, Tensor], shapes: Shapes, entry: Step, size: Size
) -> tuple[Graph, Shapes] | None:
    """Return the graph for a size with its shapes, or None if it would not give the same outputs.

    The graph is run step by step, and each size that is written into it is mended on the way.
    """
    smooths = size[0] < _LEAST_UNSMOOTHED * shapes[entry.source][-2]
    resizer = _Resizer(graph, inputs, shapes)
    try:
        with torch.no_grad():
            steps = [resizer.take(step) for step in _with_a_resize(graph, entry, size, smooths)]
    except (RuntimeError, IndexError, ValueError):
        return None
    found = shapes_of(resizer.values)
    if any(found[name] != shapes[name] for name in graph.outputs):
        return None
    return replace(graph, steps=steps, tensors={n: resizer.values[n] for n in graph.tensors}), found


def _with_a_resize(graph: Graph, entry: Step, size: Size, smooths: bool) -> Iterator[Step]:
    """A model that resizes its images already is only given another size."""
    own = graph.by_name.get(entry.source)
    while own and is_pointwise(own):
        own = graph.by_name.get(own.source)
    has_own = own is not None and "upsample" in own.kind and "scale_factors" in own.args
    for step in graph.steps:
        if step is own and has_own:
            step = step.but(output_size=list(size), scale_factors=None)
        elif step is entry and not has_own:
            args = (Ref(step.source), list(size), False, None)
            op = "_upsample_bilinear2d_aa" if smooths else "upsample_bilinear2d"
            yield Step.of("$resized", f"aten.{op}.vec", args, step.layer)
            step = step.but(input=Ref("$resized"))
        yield step


class _Resizer:
    def __init__(self, graph: Graph, inputs: Mapping[str, Tensor], shapes: Shapes) -> None:
        self._graph, self._old, self.values = graph, shapes, graph.start(inputs)
        self._changed: dict[int, int] = {}
        """Each size that has changed has its latest new one here."""
        self._grids: tuple[Sequence[int], Sequence[int]] = ((), ())
        """The last convolution gave this height and width before, and gives these now."""

    def take(self, step: Step) -> Step:
        before = self._old.get(step.source) if step.reads else None
        if before is not None and before != self.values[step.source].shape:
            step = self._mended(step, before, self.values[step.source].shape)
        if is_pointwise(step):
            self._resize_positions(step)
        self.values[step.name] = value = step.run(self.values)
        if old := self._old.get(step.name):
            self._changed |= {a: b for a, b in zip(old, value.shape, strict=True) if a != b}
            self._grids = (old[-2:], value.shape[-2:]) if step.kind == "conv2d" else self._grids
        return step

    def _mended(self, step: Step, before: Sequence[int], now: Sequence[int]) -> Step:
        old = self._old.get(step.name, ())
        if step.kind == "slice" and step.args["end"] == before[step.args["dim"]]:
            return step.but(end=END)
        if step.kind == "avg_pool2d" and max(old[-2:]) <= 2:  # it pools all, or each quarter
            args = (Ref(step.source), list(old[-2:]))
            return Step.of(step.name, "aten.adaptive_avg_pool2d.default", args, step.layer)
        if step.kind not in SHAPED:
            return step
        if step.kind == "expand":
            kept = zip(reversed(old), reversed(before), reversed(now), strict=False)
            wanted = [*old[: -len(now)], *reversed([c if a == b else a for a, b, c in kept])]
        else:
            wanted = self._reshaped(before, now, old)
        pairs = list(zip(old, wanted, strict=True))
        given = step.args[SHAPED[step.kind]]
        pairs = pairs[step.args["dim"] % len(before) :] if step.kind == "unflatten" else pairs
        sizes = [
            size if a == b or size == -1 else b if isinstance(size, int) else -1
            for size, (a, b) in zip(given, pairs, strict=False)
        ]
        return step.but(**{SHAPED[step.kind]: sizes})

    def _reshaped(self, before: Sequence[int], now: Sequence[int], old: Sequence[int]) -> list[int]:
        """Pair runs of dimensions that hold the same values, and give each run its new sizes."""
        wanted, start, at = list(old), 0, 0
        while at < len(old) and start < len(before):
            end, stop = start + 1, at + 1
            while (a := math.prod(before[start:end])) != (b := math.prod(old[at:stop])):
                end, stop = end + (a < b), stop + (a > b)
                if end > len(before) or stop > len(old):
                    raise ValueError("the shapes have no runs in common")
            if (count := math.prod(now[start:end])) != a:
                large = [place for place in range(at, stop) if old[place] > 1]
                for place in large:
                    wanted[place] = self._changed.get(old[place], old[place])
                wanted[large[0]] = count if len(large) == 1 else wanted[large[0]]
            start, at = end, stop
        return wanted

    def _resize_positions(self, step: Step) -> None:
        """Interpolate a position embedding: a picture, or a row for each patch after any tokens."""
        others = [self.values[name] for name in step.reads if name not in self._graph.tensors]
        (height, width), grid = self._grids[0] or (0, 0), tuple(self._grids[1])
        for name in set(step.reads) & self._graph.tensors.keys():
            held, shape = self.values[name], getattr(others[0], "shape", ())
            dims = range(-min(held.dim(), len(shape)), 0)
            wrong = [dim for dim in dims if 1 != held.shape[dim] != shape[dim] != 1]
            if not (wrong and height):
                continue
            if len(wrong) == 2 and wrong[1] == wrong[0] + 1 and held.shape[wrong[0]] == height:
                picture = _interpolated(held.movedim(wrong, (0, 1)), grid)
                self.values[name] = picture.movedim((0, 1), wrong).contiguous()
            elif len(wrong) == 1:
                rows = held.movedim(wrong[0], 0)
                tokens, patches = rows.split([len(rows) - height * width, height * width])
                patches = _interpolated(patches.unflatten(0, (height, width)), grid).flatten(0, 1)
                self.values[name] = torch.cat([tokens, patches]).movedim(0, wrong[0]).contiguous()


def _interpolated(picture: Tensor, grid: Sequence[int]) -> Tensor:
    """Resize the first two dimensions."""
    planes = picture.flatten(2).permute(2, 0, 1)[None]
    planes = nn.functional.interpolate(planes, grid, mode="bicubic", antialias=True)
    return planes[0].permute(1, 2, 0).reshape(*grid, *picture.shape[2:])
