"""Find from a graph what can be cut, and what must be cut together.

Each output of a layer gets a number, and the numbers follow their values through the graph. Where
two values meet, as in a sum, their numbers are joined into one unit. A unit that reaches an output,
or a step that is not understood, is fixed. Units that lie in the same tensors are one group: the
channels of a convolution, an MLP's neurons, an attention's heads, or a residual stream.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from evaluators.shrinking.graph import Graph, Ref, Step, function_of
from evaluators.shrinking.tracing import ATTENTION, WEIGHTED

FIXED = 0
WIDEST = 8192
"""The inputs of a wider layer stay whole, as their covariance would take too much memory."""
SHAPED = {"reshape": "shape", "unflatten": "sizes", "expand": "size"}
"""These steps spell out their results' sizes, in that argument."""

_MOVES = (
    *(*SHAPED, "flatten", "squeeze", "unsqueeze", "slice", "select"),
    *("permute", "transpose", "t", "mT", "movedim", "swapaxes"),
)
_POINTWISE = (
    *("to", "where", "masked_fill", "expand_as", "zeros_like", "ones_like", "full_like"),
    *("softmax", "log_softmax", "_softmax", "relu6", "hardswish", "hardsigmoid", "hardtanh"),
    *("mish", "leaky_relu", "elu", "selu", "celu", "softplus", "gelu", "silu", "log_sigmoid"),
    *("square", "rsub", "clip", "clamp_min", "clamp_max", "multiply"),
)
"""These are cut as the operators that torch tags as pointwise are."""
_REDUCTIONS = ("mean", "sum", "amax", "amin", "var", "std", "linalg_vector_norm")
_READING_NO_VALUES = ("sym_size", "new_zeros", "new_ones", "new_full", "new_empty")
_NORM_TENSORS = ("weight", "bias", "running_mean", "running_var")


@dataclass(frozen=True)
class Axis:
    """One dimension of a tensor can be cut. Each place along it belongs to a unit."""

    dim: int
    units: np.ndarray


@dataclass(frozen=True)
class Group:
    name: str
    kind: str
    """This is "channels", "neurons", "heads" or "stream"."""
    units: np.ndarray
    values: frozenset[str]
    """The group lies in the results of these steps."""


@dataclass(frozen=True)
class Dependencies:
    groups: list[Group]
    axes: dict[str, list[Axis]]
    """A step's result has at most one, and a weight may have two."""
    count: int
    """Units are numbered below this."""
    whole: dict[str, str]
    """These layers' outputs cannot be cut, each for a reason."""

    def axis(self, name: str) -> Axis | None:
        return next(iter(self.axes.get(name, ())), None)


def is_pointwise(step: Step) -> bool:
    tags = getattr(function_of(step.op), "tags", ())
    return torch.Tag.pointwise in tags or step.kind in _POINTWISE


def is_layer(step: Step, graph: Graph) -> bool:
    held = (step.args[name].name in graph.tensors for name in ("weight", "bias") if step.args[name])
    return step.kind in WEIGHTED and all(held)


def mixes_its_inputs(step: Step, graph: Graph) -> bool:
    """Say whether a step is a layer whose every output reads every input, so that it can refit."""
    return is_layer(step, graph) and step.args.get("groups", 1) == 1


def weight_dims(step: Step) -> tuple[int, int]:
    """Return the dimensions of a layer's weight that are its outputs and its inputs."""
    return (1, 0) if "transpose" in step.kind else (0, 1)


def channel_dim(step: Step, graph: Graph) -> int:
    """Return the dimension, from the end, in which a layer reads and writes its channels."""
    return 1 - graph.tensors[step.args["weight"].name].dim()


def common_module(steps: Sequence[Step]) -> str:
    """Return the path of the smallest module that took all these steps."""
    levels = zip(*(step.layer.split(".") for step in steps), strict=False)
    return ".".join(names[0] for names in itertools.takewhile(lambda n: len({*n}) == 1, levels))


def dependencies(
    graph: Graph, values: Mapping[str, Any], failing: Iterable[int] = ()
) -> Dependencies:
    """Analyse a graph by the values of one run. The `failing` units are kept whole."""
    tracker = _Tracker(graph, values)
    for step in graph.steps:
        tracker.follow(step)
    tracker.fix(np.fromiter(failing, int), "the model no longer runs once they are cut")
    return tracker.result()


@dataclass
class _Tracker:
    """A tensor's numbers can be broadcast to its shape. One without any cannot be cut."""

    graph: Graph
    values: Mapping[str, Any]
    _count: int = 1
    _numbers: dict[str, Tensor] = field(default_factory=dict)
    _held: dict[tuple[str, int], np.ndarray] = field(default_factory=dict)
    _joins: list[np.ndarray] = field(default_factory=list)
    _reasons: list[tuple[np.ndarray, str]] = field(default_factory=list)
    _layers: dict[str, np.ndarray] = field(default_factory=dict)
    _meetings: list[tuple[Step, list[str]]] = field(default_factory=list)

    def follow(self, step: Step) -> None:
        kind, numbers = step.kind, None
        if is_layer(step, self.graph):
            numbers = self._layer(step)
        elif kind == "embedding" and step.source in self.graph.tensors:
            numbers = self._new(step, -1)
            self._hold(step.args["weight"], 1, numbers)
        elif kind in _READING_NO_VALUES or not any(name in self._numbers for name in step.reads):
            return
        elif not isinstance(self.values[step.name], Tensor):
            self._not_understood(step)
        elif kind in _MOVES:
            numbers = self._moved(step)
        elif kind in ("cat", "concat"):
            numbers = self._concatenated(step)
        elif kind in (
            "batch_norm",
            "layer_norm",
            "rms_norm",
            "group_norm",
            "instance_norm",
            "prelu",
        ):
            numbers = self._normalised(step)
        elif kind in _REDUCTIONS and step.args.get("dim"):
            numbers = self._reduced(step)
        elif kind in ("matmul", "bmm", ATTENTION):
            numbers = self._multiplied(step)
        elif is_pointwise(step):
            numbers = self._met(step, {name: self._numbers.get(name) for name in step.reads})
        else:
            numbers = self._passed(step)
        if numbers is not None:
            self._numbers[step.name] = _compact(numbers)

    def fix(self, numbers: Tensor | np.ndarray | None, why: str = "") -> None:
        if numbers is not None:
            self._join(numbers, np.array(FIXED))
            self._reasons += [(np.asarray(numbers).ravel(), why)] * bool(why)

    def _join(self, first: Tensor | np.ndarray, second: Tensor | np.ndarray) -> None:
        pairs = np.broadcast_arrays(np.asarray(first), np.asarray(second))
        self._joins.append(np.reshape(pairs, (2, -1)))

    def _not_understood(self, step: Step) -> Tensor | None:
        """Fix all that a step reads. Its result has no numbers."""
        for name in step.reads:
            self.fix(self._numbers.get(name), f"they reach {_described(step)}")
        return None

    def _new(self, step: Step, dim: int) -> Tensor:
        shape = self.values[step.name].shape
        numbers = torch.arange(self._count, self._count + shape[dim])
        self._count += shape[dim]
        self._layers[step.name] = numbers.numpy()
        return _along(numbers, dim, len(shape))

    def _hold(self, ref: Ref | None, dim: int, numbers: Tensor | np.ndarray) -> None:
        """Say that a tensor of the graph is cut along a dimension. It may serve several steps."""
        flat = np.asarray(numbers).ravel()
        if ref is not None and ref.name not in self.graph.tensors:
            self.fix(flat, "their weights are computed")
        elif ref is not None:
            self._join(self._held.setdefault((ref.name, dim), flat), flat)

    def _channels(self, step: Step, dim: int) -> Tensor:
        """Return the numbers of a step's input, which must lie along that dimension alone."""
        shape, numbers = self.values[step.source].shape, self._numbers.get(step.source)
        if numbers is not None and numbers.numel() == numbers.shape[dim]:
            return numbers.flatten().expand(shape[dim])
        self.fix(numbers, f"they lie across the channels of {_described(step)}")
        return torch.full((shape[dim],), FIXED)

    def _layer(self, step: Step) -> Tensor | None:
        dim, (of_outputs, of_inputs) = channel_dim(step, self.graph), weight_dims(step)
        inputs, outputs = self._channels(step, dim), self._new(step, dim)
        self._hold(step.args["weight"], of_outputs, outputs)
        self._hold(step.args["bias"], 0, outputs)
        if (groups := step.args.get("groups", 1)) == 1:
            self._hold(step.args["weight"], of_inputs, inputs)
            if len(inputs) > WIDEST:
                self.fix(inputs, f"{step.layer} reads over {WIDEST:,} values")
        elif of_inputs == 0:
            self._not_understood(step)
            self.fix(outputs)
        else:  # whole groups go, with their inputs and outputs
            firsts = outputs.reshape(groups, -1)[:, :1]
            self._join(firsts, outputs.reshape(groups, -1))
            self._join(firsts, inputs.reshape(groups, -1))
        return outputs

    def _moved(self, step: Step) -> Tensor | None:
        """The step itself moves the numbers, as it does the values."""
        numbers, shape = self._numbers[step.source], self.values[step.source].shape
        is_across = step.kind in ("slice", "select") and numbers.shape[step.args["dim"]] > 1
        is_regular = len(step.reads) == 1 and step.args.get("step", 1) == 1
        if is_across and not is_regular:
            return self._not_understood(step)
        moved: Tensor = step.run({**self.values, step.source: numbers.expand(shape)})
        return moved

    def _concatenated(self, step: Step) -> Tensor | None:
        names, dim = step.reads, step.args["dim"]
        given = [self._numbers.get(name) for name in names]
        if all(numbers is None or numbers.shape[dim] == 1 for numbers in given):
            return self._met(step, dict(zip(names, given, strict=True)))
        shapes = [self.values[name].shape for name in names]
        pieces = [torch.tensor(FIXED) if numbers is None else numbers for numbers in given]
        return torch.cat([p.expand(shape) for p, shape in zip(pieces, shapes, strict=True)], dim)

    def _normalised(self, step: Step) -> Tensor | None:
        is_last = step.kind in ("layer_norm", "rms_norm")
        if is_last and len(step.args["normalized_shape"]) > 1:
            return self._not_understood(step)
        numbers, dim = self._numbers.get(step.source), -1 if is_last else 1
        if numbers is None or (is_last and numbers.numel() > numbers.shape[-1]):
            return self._not_understood(step)
        channels = self._channels(step, dim)
        if (groups := step.args.get("num_groups", 1)) > 1:
            self._join(channels.reshape(groups, -1), channels.reshape(groups, -1)[:, :1])
        for ref in filter(None, map(step.args.get, _NORM_TENSORS)):
            if self.values[ref.name].numel() > 1:
                self._hold(ref, 0, channels)
        return numbers

    def _reduced(self, step: Step) -> Tensor | None:
        """A statistic over the channels, as in a hand-written norm, is of those that stay."""
        numbers, dims = self._numbers[step.source], step.args["dim"]
        if any(numbers.shape[dim] > 1 for dim in dims):
            is_all = numbers.numel() == np.prod([numbers.shape[dim] for dim in dims])
            return None if is_all else self._not_understood(step)
        return numbers.amax(dims, step.args["keepdim"])

    def _multiplied(self, step: Step) -> Tensor | None:
        """Each head's matrices go together, and stay whole."""
        shape, heads = self.values[step.name].shape, dict[str, Tensor | None]()
        for name in step.reads:
            if (numbers := self._numbers.get(name)) is not None:
                if min(numbers.dim(), len(shape)) < 3:
                    return self._not_understood(step)
                self._join(numbers, numbers := numbers[..., :1, :1])
                if 1 < numbers.shape[-3] < shape[-3]:  # several queries share a key
                    numbers = numbers.repeat_interleave(shape[-3] // numbers.shape[-3], -3)
            heads[name] = numbers
        return self._met(step, heads)

    def _met(self, step: Step, operands: Mapping[str, Tensor | None]) -> Tensor | None:
        """Join what meets place by place. Operands without numbers wait for the axes."""
        given = [numbers for numbers in operands.values() if numbers is not None]
        for other in given[1:]:
            self._join(given[0], other)
        self._meetings.append((step, [name for name, found in operands.items() if found is None]))
        rank = self.values[step.name].dim()
        return given[0].reshape((1,) * (rank - given[0].dim()) + given[0].shape)

    def _passed(self, step: Step) -> Tensor | None:
        """Pooling, padding and the like keep the numbers that lie along other dimensions."""
        kind, numbers, args = step.kind, self._numbers.get(step.source), step.args
        touched: Sequence[int] | None = None
        if kind in ("pad", "constant_pad_nd"):
            touched = [-1 - at // 2 for at, amount in enumerate(args["pad"]) if amount != 0]
        elif ("pool" in kind or "upsample" in kind) and kind.removesuffix("_aa")[-2].isdecimal():
            touched = range(-int(kind.removesuffix("_aa")[-2]), 0)
        elif kind in ("roll", "flip"):
            touched = args["dims"] or None
        elif kind == "index" and sum(index is not None for index in args["indices"]) == 1:
            is_same_rank = self.values[step.name].dim() == self.values[step.source].dim()
            touched = [len(args["indices"]) - 1] if is_same_rank else None
        others = any(name in self._numbers for name in step.reads[1:])
        if (
            numbers is None
            or touched is None
            or others
            or any(numbers.shape[d] > 1 for d in touched)
        ):
            return self._not_understood(step)
        return numbers

    def result(self) -> Dependencies:
        for name in self.graph.outputs:
            self.fix(self._numbers.get(name))
        while True:  # what one round fixes may leave another tensor with a single unit
            units = self._units()
            axes = dict(self._axes(units))
            self._settle_meetings(axes)
            self._settle_shapes(axes)
            self._settle_shared_tensors()
            if np.array_equal(units, self._units()):
                break
        held = defaultdict[str, list[Axis]](list)
        for (name, dim), numbers in self._held.items():
            held[name] += [Axis(dim, units[numbers])] * bool(units[numbers].any())
        every = {name: [axis] for name, axis in axes.items()} | held
        whole = self._whole_layers(units)
        return Dependencies(list(self._groups(units, axes)), every, self._count, whole)

    def _units(self, skipping_fixed: bool = False) -> np.ndarray:
        """Return each number's unit, which is the lowest number that it is joined with."""
        pairs = np.concatenate([np.zeros((2, 1), int), *self._joins], axis=1)
        pairs = pairs[:, pairs.all(axis=0)] if skipping_fixed else pairs
        links = coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), (self._count,) * 2)
        _, components = connected_components(links, directed=False)
        return np.asarray(np.unique(components, return_index=True)[1][components])

    def _axes(self, units: np.ndarray) -> Iterator[tuple[str, Axis]]:
        """A tensor can be cut if its units vary along exactly one dimension."""
        for name, numbers in self._numbers.items():
            own = _compact(torch.from_numpy(units[numbers.numpy()]))
            dims = [dim for dim, size in enumerate(own.shape) if size > 1]
            if len(dims) == 1:
                yield name, Axis(dims[0], own.flatten().numpy())
            elif own.any():
                why = f"they are mixed by {_described(self.graph.by_name[name])}"
                self.fix(own, why if dims else "they all go together")

    def _settle_meetings(self, axes: Mapping[str, Axis]) -> None:
        for step, others in self._meetings:
            if axis := axes.get(step.name):
                for name in others:
                    self._adopt(name, axis.dim - self.values[step.name].dim(), axis.units, step)

    def _adopt(self, name: str, dim: int, units: np.ndarray, step: Step) -> None:
        """Cut a tensor without numbers along with what it meets, if it is one of the graph's."""
        value = self.values[name]
        if not isinstance(value, Tensor) or value.dim() < -dim or value.shape[dim] == 1:
            return
        origin = self.graph.by_name.get(name)
        if name in self.graph.tensors:
            self._hold(Ref(name), dim % value.dim(), units)
        elif origin and origin.kind == "expand" and origin.source in self.graph.tensors:
            self._numbers[name] = _along(torch.from_numpy(units), dim, value.dim())
            self._adopt(origin.source, dim, units, step)
        else:
            self.fix(units, f"they meet values that cannot be cut, in {_described(step)}")

    def _settle_shapes(self, axes: Mapping[str, Axis]) -> None:
        for step in self.graph.steps:
            source = axes.get(step.source) if step.reads else None
            rank = self.values[step.source].dim() if source else 1
            if source and step.kind == "select" and step.args["dim"] % rank == source.dim:
                self._not_understood(step)

    def _settle_shared_tensors(self) -> None:
        """A tensor that one step cuts cannot also serve a step that needs it whole."""
        for (name, dim), numbers in self._held.items():
            for user in self.graph.users[name]:
                is_followed = user.name in self._numbers or user.kind in _READING_NO_VALUES
                if not is_followed and self.values[name].shape[dim] > 1:
                    self.fix(numbers, f"{_described(user)} uses the same weights")

    def _groups(self, units: np.ndarray, axes: Mapping[str, Axis]) -> Iterator[Group]:
        rng, marks = np.random.default_rng(0), np.zeros(self._count, np.uint64)
        for axis in axes.values():  # units that lie in the same tensors get the same sum
            np.add.at(marks, axis.units, rng.integers(2**63, dtype=np.uint64))
        free = np.unique(units)[1:]
        _, firsts, places = np.unique(marks[free], return_index=True, return_inverse=True)
        taken = Counter[str]()
        for place in np.argsort(firsts):
            own = free[places == place]
            values = frozenset(name for name, axis in axes.items() if own[0] in axis.units)
            steps = [step for step in self.graph.steps if step.name in values]
            layers = [s for s in steps if s.name in self._layers and s.args.get("groups", 1) == 1]
            if len(own) > 1 and layers:
                kind = _kind(steps, layers)
                name = common_module(layers if kind == "heads" else layers[:1])
                taken[name := name or layers[0].name] += 1
                yield Group(name + f" ({taken[name]})" * (taken[name] > 1), kind, own, values)

    def _whole_layers(self, units: np.ndarray) -> dict[str, str]:
        unfixed, reasons = self._units(skipping_fixed=True), dict[int, str]()
        for numbers, why in reversed(self._reasons):
            reasons |= dict.fromkeys(unfixed[numbers].tolist(), why)
        for name in self.graph.outputs:  # those are whole in any case
            for number in self._numbers.get(name, torch.tensor(FIXED)).flatten().tolist():
                reasons.pop(int(unfixed[number]), None)
        found: dict[str, str] = {}
        for step in self.graph.steps:
            if step.name in self._layers:
                numbers = self._layers[step.name]
                fixed = unfixed[numbers[units[numbers] == FIXED]].tolist()
                why = next((reasons[unit] for unit in fixed if unit in reasons), "")
            else:
                is_large = (
                    self.graph.tensors[n].dim() > 1
                    for n in step.reads
                    if n in self.graph.parameters
                )
                is_known = is_pointwise(step) or step.kind in (*_MOVES, "cat")
                why = f"{step.kind} is not understood" if any(is_large) and not is_known else ""
            found |= {step.layer or step.name: why} if why else {}
        return found


def _kind(steps: Sequence[Step], layers: Sequence[Step]) -> str:
    if any(step.kind in (ATTENTION, "matmul", "bmm") for step in steps):
        return "heads"
    if len(layers) > 1 and any(step.kind == "add" and len(step.reads) > 1 for step in steps):
        return "stream"
    return "neurons" if layers[0].kind == "linear" else "channels"


def _described(step: Step) -> str:
    return f"`{step.kind}`" + f" in {step.layer}" * bool(step.layer)


def _along(numbers: Tensor, dim: int, rank: int) -> Tensor:
    return numbers.reshape([-1 if at == dim % rank else 1 for at in range(rank)])


def _compact(numbers: Tensor) -> Tensor:
    """Keep one place of each dimension along which the numbers do not change."""
    for dim in sorted(range(numbers.dim()), key=numbers.stride):
        first = numbers.narrow(dim, 0, min(numbers.shape[dim], 1))
        if numbers.stride(dim) == 0 or bool((numbers == first).all()):
            numbers = first
    return numbers
