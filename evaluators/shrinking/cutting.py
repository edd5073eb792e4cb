"""Put a cut together from the original's weights, refitted to what it has lost."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from evaluators.architectures.cut import BLOCK, Cut, Part
from evaluators.shrinking.anatomy import Anatomy
from evaluators.shrinking.blocks import Block
from evaluators.shrinking.calibration import Calibration, Statistics, widths_of, with_fresh_norms
from evaluators.shrinking.dependencies import Group, mixes_its_inputs, weight_dims
from evaluators.shrinking.graph import Graph, Step

_CACHED_FITS = 128


def pieces_of(anatomy: Anatomy) -> list[Group | Block]:
    """Return the groups and blocks as a cut has them, in the order in which they run."""
    place = {step.name: at for at, step in enumerate(anatomy.graph.steps)}

    def start(piece: Group | Block) -> int:
        return min(
            map(place.__getitem__, piece.steps if isinstance(piece, Block) else piece.values)
        )

    pieces: list[Group | Block] = [*anatomy.blocks, *anatomy.groups]
    return sorted(pieces, key=start)


def numbers_of(pieces: Sequence[Group | Block], among: Sequence[Group | Block]) -> list[int]:
    places = {id(piece): at for at, piece in enumerate(among)}
    return [places[id(piece)] for piece in pieces]


def parts_of(anatomy: Anatomy, calibration: Calibration) -> list[Part]:
    pieces, parts = pieces_of(anatomy), {}
    blocks = numbers_of(anatomy.blocks, pieces)

    def around(found: int | None) -> int:
        return -1 if found is None else blocks[found]

    for at, block, loss in zip(blocks, anatomy.blocks, calibration.block_losses, strict=True):
        outer = around(anatomy.block_around(block.steps, but=block))
        parts[at] = Part(name=block.name, kind=BLOCK, widths=[0, 1], losses=[loss, 0], block=outer)
    groups = zip(anatomy.groups, calibration.group_losses, strict=True)
    for at, (group, losses) in zip(numbers_of(anatomy.groups, pieces), groups, strict=True):
        outer, widths = around(anatomy.block_around(group.values)), widths_of(group)
        parts[at] = Part(
            name=group.name, kind=group.kind, widths=widths, losses=losses, block=outer
        )
    return [parts[at] for at in range(len(pieces))]


class Cutter:
    def __init__(self, anatomy: Anatomy, statistics: Statistics) -> None:
        self.anatomy, self._statistics, pieces = anatomy, statistics, pieces_of(anatomy)
        self._groups, self._blocks = (
            numbers_of(p, pieces) for p in (anatomy.groups, anatomy.blocks)
        )
        self._graphs = {n: with_fresh_norms(g, statistics) for n, (g, _) in anatomy.sizes.items()}
        self._fit = lru_cache(_CACHED_FITS)(self._least_squares)

    def kept(self, cut: Cut) -> np.ndarray:
        """Say of each unit whether it stays. Those of a block that goes are of no account."""
        kept = np.ones(self.anatomy.dependencies.count, bool)
        for number, at in enumerate(self._groups):
            kept[
                self._statistics[f"order {number}"][cut.widths[at] or None :].numpy()
            ] = not cut.widths[at]
        return kept

    def graph(self, cut: Cut, refits: bool = True) -> Graph:
        """Return the cut's graph, which shares tensors with the original. Timing needs no refit."""
        graph, kept, statistics = self._graphs[cut.size], self.kept(cut), self._statistics
        blocks = zip(self.anatomy.blocks, self._blocks, strict=True)
        gone = [b for b, at in blocks if not cut.widths[at] and f"branch {b.branch}" in statistics]
        tensors, skipped = dict(graph.tensors), {name for block in gone for name in block.steps}
        for step in graph.steps if refits else ():
            axis = self.anatomy.dependencies.axis(step.source) if step.reads else None
            if axis and step.name not in skipped and not (mask := kept[axis.units]).all():
                tensors.update(self._refitted(step, graph, mask))
        means = {block.branch: statistics[f"branch {block.branch}"] for block in gone}
        return self.anatomy.cut(replace(graph, tensors=tensors), kept, means)

    def _refitted(self, step: Step, graph: Graph, mask: np.ndarray) -> Iterator[tuple[str, Tensor]]:
        """Yield a step's weight and bias, in their whole shapes, as its lost inputs change them."""
        names = [ref.name for ref in map(step.args.get, ("weight", "bias")) if ref]
        if not names or any(len(graph.users.get(name, ())) != 1 for name in names):
            return  # weights that are tied must suit their other steps too
        weight, *bias = (graph.tensors[name] for name in names)
        stays, new = torch.from_numpy(mask), list[Tensor]()
        if mixes_its_inputs(step, graph) and f"mean {step.source}" in self._statistics:
            slopes, offsets = self._fit(step.source, mask.tobytes())
            dim, places = weight_dims(step)[1], stays.nonzero()[:, 0]
            lost = weight.index_select(dim, (~stays).nonzero()[:, 0]).movedim(dim, -1).contiguous()
            shift = (lost @ offsets).reshape(len(lost), -1).sum(1)
            shift /= int(np.prod(step.args["stride"])) if "transpose" in step.kind else 1
            change = (lost @ slopes).movedim(-1, dim).contiguous()
            new = [weight.index_add(dim, places, change), bias[0] + shift]
        elif (moments := self._statistics.get(f"moments {step.name}")) is not None:
            # A layer norm now takes its mean and its deviation over other channels.
            mean, square = moments[:, stays].mean(1)
            deviation = (square - mean.square()).clamp(min=1e-8).sqrt()
            new = [weight * deviation, *(b + weight * mean for b in bias)]
        yield from zip(names, new, strict=False)

    def _least_squares(self, name: str, mask: bytes) -> tuple[Tensor, Tensor]:
        """Fit the channels that go on those that stay."""
        stays = torch.from_numpy(np.frombuffer(mask, bool).copy())
        rows, mean = self._statistics[f"covariance {name}"][stays], self._statistics[f"mean {name}"]
        slopes = torch.cholesky_solve(rows[:, ~stays], torch.linalg.cholesky(rows[:, stays])).T
        return slopes, mean[~stays] - slopes @ mean[stays]
