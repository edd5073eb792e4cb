"""One pass over some samples, from which any cut can be put together and refitted at once.

For the input of each layer it keeps the covariance C of the channels, and a sketch S of the
outputs' gradients with respect to them. If the channels that go are replaced by their least-squares
fit on those that stay, with an error of covariance E, the outputs' squared error grows by about
trace(S E Sᵀ). Units are ordered by that, a fifth or less at a time, as in Optimal Brain Surgeon
(Hassibi and Stork, 1992) and ZipLM (Kurtic et al., 2023).
"""

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from evaluators.shrinking.anatomy import Anatomy
from evaluators.shrinking.dependencies import Group, mixes_its_inputs
from evaluators.shrinking.graph import Graph, Ref
from evaluators.shrinking.precision import fast_arithmetic
from evaluators.shrinking.rows import Batch, count, moved
from evaluators.trainer.training.hardware import plain_float32

_PLACES, _SKETCH = 640, 320
"""A batch gives each covariance this many places, and a sketch has this many rows."""
_LEAST_DAMPING = 0.003
_LEAST_SAMPLES = 32
_SHARES = (1 / 32, *(n / 16 for n in range(1, 17)))

Statistics = dict[str, Tensor]
"""Each is named by its kind and by the step that it is of, as in "covariance relu_3"."""


@dataclass(frozen=True)
class Calibration:
    statistics: Statistics
    group_losses: list[list[float]]
    """Each group has a loss for each of its widths."""
    block_losses: list[float]


def widths_of(group: Group) -> list[int]:
    """Return the widths that a group may have. Kernels are quickest on multiples of 8 or 16."""
    size = len(group.units)
    unit = 16 if size >= 192 else 8 if size >= 48 else 4 if size >= 24 else 1
    return sorted(
        {min(max(round(size * share / unit), 1) * unit, size) for share in _SHARES} | {size}
    )


def calibrate(
    anatomy: Anatomy,
    outputs: Mapping[str, float],
    batches: Iterable[Batch],
    seconds: float,
    device: torch.device,
) -> Calibration:
    """Gather the statistics, and order the units of each group.

    Args:
        anatomy: the network.
        outputs: the outputs that count, each with its variance.
        batches: samples in a random order.
        seconds: no further batch is begun after this long.
        device: where to compute.
    """
    gatherer, deadline = _Gatherer(anatomy, outputs, device), time.monotonic() + seconds
    for batch in batches:
        gatherer.add(moved(batch, device))
        if time.monotonic() > deadline and gatherer.samples >= _LEAST_SAMPLES:
            break
    with plain_float32():
        statistics, sketches, block_losses = gatherer.result()
        losses = []
        for number, group in enumerate(anatomy.groups):
            readers = [
                _Reader(group, axis.units, statistics[f"covariance {name}"], sketch)
                for name, sketch in sketches.items()
                if name in group.values and (axis := anatomy.dependencies.axis(name))
            ]
            statistics[f"order {number}"], own = _ordered(group, readers)
            losses.append(own)
    return Calibration({n: s.cpu() for n, s in statistics.items()}, losses, block_losses)


def with_fresh_norms(graph: Graph, statistics: Statistics) -> Graph:
    """Give each batch norm the data's own statistics, and weights that keep its function.

    It then does the same in training, however the original's statistics came about.
    """
    tensors = dict(graph.tensors)
    for step in graph.steps:
        if (fresh := statistics.get(f"batch {step.name}")) is not None:
            names = [step.args[n].name for n in ("weight", "bias", "running_mean", "running_var")]
            weight, bias, mean, variance = (tensors[name] for name in names)
            scale, spread = (
                weight / (variance + step.args["eps"]).sqrt(),
                fresh[1] + step.args["eps"],
            )
            renewed = (scale * spread.sqrt(), bias + scale * (fresh[0] - mean), *fresh)
            tensors |= dict(zip(names, renewed, strict=True))
    return replace(graph, tensors=tensors)


class _Gatherer:
    def __init__(
        self, anatomy: Anatomy, outputs: Mapping[str, float], device: torch.device
    ) -> None:
        graph, axis = anatomy.graph, anatomy.dependencies.axis
        self._anatomy, self._outputs, self._device = anatomy, outputs, device
        self._graph = graph = replace(graph, outputs=list(outputs)).pruned()
        self._graph = replace(graph, tensors=moved(graph.tensors, device))
        self._layers = {
            s.name for s in graph.steps if mixes_its_inputs(s, graph) and axis(s.source)
        }
        self._norms = {s.name: s for s in graph.steps if s.kind == "layer_norm" and axis(s.name)}
        self._sums = defaultdict[str, Any](float)
        self._generator = torch.Generator().manual_seed(0)
        self._batches = self.samples = 0

    @torch.enable_grad()
    def add(self, batch: Batch) -> None:
        values, read = self._run(batch)
        blocks = [block for block in self._anatomy.blocks if block.branch in values]
        watched = [
            *read.values(),
            *(values[n] for n in (*self._norms, *(b.branch for b in blocks))),
        ]
        # A random direction in the outputs has, in the mean, the squared error's curvature.
        probes = [
            (values[name].float() * self._random(values[name].shape)).sum()
            / math.sqrt(variance * values[name][0].numel() * len(self._outputs))
            for name, variance in self._outputs.items()
            if values[name].requires_grad
        ]
        found = torch.autograd.grad(probes, watched, materialize_grads=True) if watched else ()
        gradients = iter(found)
        with torch.no_grad(), plain_float32():
            for name, value in read.items():
                self._add_input(name, value, next(gradients), count(batch))
            for name, step in self._norms.items():
                rows, weights = values[step.source].flatten(0, -2), next(gradients).flatten(0, -2)
                rows = rows[self._places(weights.float().norm(dim=1))[0]].float()
                rows = torch.layer_norm(rows, rows.shape[1:], eps=step.args["eps"])
                self._sums[f"moments {name}"] += torch.stack([rows.mean(0), rows.square().mean(0)])
            for block in blocks:
                pair = (values[block.branch], next(gradients))
                products, mean, _ = _products(
                    *(_by_sample(t, block.dim, count(batch)) for t in pair)
                )
                self._sums[f"branch {block.branch}"] += mean
                self._sums[f"harm {block.branch}"] += products.sum((1, 2)).square().mean()
        self._batches, self.samples = self._batches + 1, self.samples + count(batch)

    def _run(self, batch: Batch) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """Layers read a tensor through a view, whose gradient leaves out the skip connection's."""
        graph, read = self._graph, dict[str, Tensor]()
        values = graph.start({column: batch[column] for column in graph.inputs if column in batch})
        with fast_arithmetic(self._device):
            for step in graph.steps:
                if step.name in self._layers:
                    value = values[step.source]
                    values["$view"] = read.setdefault(step.source, value.view_as(value))
                    step = step.but(input=Ref("$view"))
                elif step.kind == "batch_norm" and isinstance(step.args["training"], Ref):
                    rows = values[step.source].detach().float()
                    dims = [0, *range(2, rows.dim())]
                    moments = torch.stack([rows.mean(dims), rows.square().mean(dims)])
                    self._sums[f"batch {step.name}"] += moments
                values[step.name] = value = step.run(values)
                is_float = isinstance(value, Tensor) and value.is_floating_point()
                if is_float and not value.requires_grad and graph.parameters & {*step.reads}:
                    value.requires_grad_()
        return values, read

    def _add_input(self, name: str, value: Tensor, gradient: Tensor, samples: int) -> None:
        axis, sums = self._anatomy.dependencies.axis(name), self._sums
        assert axis is not None
        value, gradient = (_by_sample(tensor, axis.dim, samples) for tensor in (value, gradient))
        products, _, weights = _products(value, gradient)
        sums[f"coherent {name}"] += products.sum(1).square().sum()
        sums[f"incoherent {name}"] += products.square().sum()
        places, chances = self._places(weights.flatten())
        rows, slopes = (tensor.flatten(0, 1)[places] for tensor in (value, gradient))
        # Sums of squares about the first batch's mean lose nothing to rounding.
        rows -= sums.setdefault(f"origin {name}", rows.mean(0))
        sums[f"mean {name}"] += rows.mean(0)
        sums[f"covariance {name}"] += rows.T @ (rows / len(rows))
        sums[f"places {name}"] += len(torch.unique(places))
        slopes /= (chances[:, None] * len(places) * samples * _SKETCH).sqrt()
        sums[f"sketch {name}"] += self._random((_SKETCH, len(places))) @ slopes

    def _places(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Draw places by their weight in the outputs, so that padding does not count."""
        chances = (weights + 1e-30).double().cpu()
        number = min(_PLACES, 4 * len(weights))
        points = (torch.arange(number) + torch.rand(1, generator=self._generator)) / number
        places = torch.searchsorted((chances / chances.sum()).cumsum(0), points)
        places = places.clamp(max=len(weights) - 1)
        return places.to(self._device), (chances / chances.sum())[places].float().to(self._device)

    def _random(self, shape: Sequence[int]) -> Tensor:
        return torch.randn(shape, generator=self._generator).to(self._device)

    def result(self) -> tuple[Statistics, dict[str, Tensor], list[float]]:
        sums, batches, found, sketches = self._sums, self._batches, Statistics(), {}
        for key, total in list(sums.items()):
            kind, name = key.split(" ")
            if kind in ("moments", "branch"):
                found[key] = total / batches
            elif kind == "batch":
                mean, square = total / batches
                found[key] = torch.stack([mean, (square - mean.square()).clamp(min=0)])
            elif kind == "covariance":
                mean = sums[f"mean {name}"] / batches
                covariance = total / batches - mean.outer(mean)
                # With few samples for its size, a covariance is drawn towards its diagonal.
                damping, diagonal = len(mean) / sums[f"places {name}"] / 4, covariance.diagonal()
                diagonal += (_LEAST_DAMPING + damping) * diagonal + 1e-4 * diagonal.mean() + 1e-12
                found[key], found[f"mean {name}"] = covariance, mean + sums[f"origin {name}"]
                # Errors at neighbouring places add up, which the two matrices do not show.
                coherence = sums[f"coherent {name}"] / (sums[f"incoherent {name}"] + 1e-30)
                sketches[name] = sums[f"sketch {name}"] * (coherence / batches).sqrt()
        harms = [float(sums[f"harm {block.branch}"]) / batches for block in self._anatomy.blocks]
        return found, sketches, harms


def _by_sample(tensor: Tensor, dim: int, samples: int) -> Tensor:
    """Arrange values by sample, place and channel."""
    tensor = tensor.detach().movedim(dim, -1).float()
    is_by_sample = tensor[..., 0].numel() % samples == 0
    return tensor.reshape(samples if is_by_sample else 1, -1, tensor.shape[-1])


def _products(value: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return what each value adds to the probe beyond its mean, the means, and places' weights."""
    weights = gradient.norm(dim=2)
    mean = weights.flatten() @ value.flatten(0, 1) / (weights.sum() + 1e-30)
    return (value - mean).mul_(gradient), mean, weights


class _Reader:
    """This follows one layer's input as a group's units go. Each unit has as many channels."""

    def __init__(self, group: Group, units: np.ndarray, covariance: Tensor, sketch: Tensor) -> None:
        own = np.flatnonzero(np.isin(units, group.units))
        columns = torch.from_numpy(own[np.argsort(units[own], kind="stable")]).to(sketch.device)
        self._each = len(columns) // len(group.units)
        self._sketch = sketch[:, columns]
        self._inverse = torch.cholesky_inverse(
            torch.linalg.cholesky(covariance[columns][:, columns])
        )

    def harms(self) -> Tensor:
        """Return what removing each unit alone would add to the loss."""
        each, units = self._each, len(self._inverse) // self._each
        blocks = self._inverse.view(units, each, units, each).diagonal(0, 0, 2).permute(2, 0, 1)
        sketch = self._sketch.reshape(-1, units, each).permute(1, 2, 0)
        return (sketch * torch.linalg.solve(blocks, sketch)).sum((1, 2))  # type: ignore[no-any-return]

    def remove(self, going: Tensor) -> float:
        """Remove the marked units, refit the rest, and return what that adds to the loss."""
        mask = going.repeat_interleave(self._each).to(self._sketch.device)
        rows, sketch = self._inverse[mask], self._sketch[:, mask]
        solved = torch.linalg.solve(rows[:, mask], torch.cat([rows[:, ~mask], sketch.T], 1))
        shift, weighed = solved.split([len(mask) - len(rows), len(sketch)], 1)
        self._sketch = self._sketch[:, ~mask] - sketch @ shift
        self._inverse = self._inverse[~mask][:, ~mask].addmm_(rows[:, ~mask].T, shift, alpha=-1)
        return max(float((sketch.T * weighed).sum()), 0)


def _ordered(group: Group, readers: Sequence[_Reader]) -> tuple[Tensor, list[float]]:
    """Return a group's units from the most useful, and the loss at each of its widths."""
    left, gone, losses = torch.from_numpy(group.units), list[Tensor](), [0.0]
    for width in reversed(widths_of(group)[:-1]):
        losses.insert(0, losses[0])
        while len(left) > width:
            harms = sum((reader.harms().cpu() for reader in readers), torch.zeros(len(left)))
            going = torch.zeros(len(left), dtype=torch.bool)
            going[harms.argsort(stable=True)[: min(len(left) - width, len(left) // 5 + 1)]] = True
            losses[0] += sum(reader.remove(going) for reader in readers)
            left, gone = left[~going], [left[going], *gone]
    return torch.cat([left, *gone]), losses
