"""Describe any model's graph in numbers, from the calls of one forward pass.

They say what HOTNN sees of a built-in space: which operations there are, and how long the paths.
"""

import logging
import math
import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from evaluators.errors import fault_of
from evaluators.job import GRAPH
from evaluators.trainer.networks.outputs import main_output, tensors_in
from evaluators.trainer.proxies.watching import ACTIVATIONS

log = logging.getLogger(__name__)

_KINDS = {
    "convolutions": r"conv(_transpose)?\dd",
    "linear": r"linear|bilinear|embedding",
    "attention": r"multi_head_attention_forward|scaled_dot_product_attention",
    "recurrent": r"(lstm|gru|rnn_tanh|rnn_relu)(_cell)?",
    "pooling": r".*pool\dd.*",
    "norms": r"(batch|layer|group|instance|rms)_norm",
    "activations": "|".join([*ACTIVATIONS, "elu", "mish", "prelu", "sigmoid", "tanh"]),
}
_LAYERS = ("convolutions", "depthwise", "linear", "attention", "recurrent")
_COUNTED = (*_KINDS, "depthwise", "merges")
_OF_THE_SHAPE_ALONE = re.compile(r"new_.*|.*_like")


@dataclass(frozen=True, eq=False)
class _Node:
    """A node is one call, with the lengths of the paths to it, in layers that have weights."""

    kind: str = ""
    parents: tuple["_Node", ...] = ()
    shortest: float = 0
    longest: float = 0
    mean: float = 0
    reach: float = 0
    """This is the most that one path's kernels add to the receptive field, strides aside."""
    strides: float = 0
    """This is the most convolutions and poolings on one path that shrink their input."""
    widest: float = 0
    paths: int = 1


@torch.no_grad()
def graph_features(model: nn.Module, inputs: Tensor) -> dict[str, float]:
    """Return scores that describe a model's graph, between its input and its main output.

    There are none if the model cannot be traced. It is left in evaluation mode.

    Args:
        model: any network, which need not be trained.
        inputs: a small batch, on the model's device.
    """
    inputs = inputs.clone()
    try:
        with _Tracer(inputs) as tracer:
            outputs = model.eval()(inputs)
    except Exception as error:
        if fault_of(error):
            raise
        log.warning("The graph cannot be traced: %s: %s", type(error).__name__, error)
        return {}
    if (last := tracer.node_of(main_output(outputs))) is None:
        return {}  # as from TorchScript, whose calls are not seen
    live, waiting = {last}, [last]
    while waiting:
        new = set(waiting.pop().parents) - live
        live |= new
        waiting += new
    counts = Counter(node.kind for node in live)
    features = {
        **{kind: counts[kind] for kind in _COUNTED},
        "shortest_path": last.shortest,
        "longest_path": last.longest,
        "mean_path": last.mean,
        "log_paths": math.log2(last.paths),
        "reach": last.reach,
        "strides": last.strides,
        "widest": last.widest,
    }
    return {GRAPH + name: float(value) for name, value in features.items()}


class _Tracer(TorchFunctionMode):
    """Unlike torch.fx, this follows any Python: loops, branches on values and functional calls."""

    def __init__(self, inputs: Tensor) -> None:
        super().__init__()
        self._nodes = {id(inputs): (inputs, _Node())}  # holding a tensor keeps its id its own

    def node_of(self, tensor: Tensor) -> _Node | None:
        entry = self._nodes.get(id(tensor))
        return entry[1] if entry else None

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        given = list(tensors_in([args, kwargs or {}]))
        parents = tuple(dict.fromkeys(filter(None, map(self.node_of, given))))
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "")
        made = list(tensors_in(args[0] if name == "__setitem__" else result))
        if parents and made and not _OF_THE_SHAPE_ALONE.fullmatch(name):
            node = _after(parents, name.removesuffix("_"), given, made[0])
            for tensor in made:
                self._nodes[id(tensor)] = (tensor, node)
        return result


def _after(parents: tuple[_Node, ...], name: str, given: list[Tensor], made: Tensor) -> _Node:
    kind = next((kind for kind, form in _KINDS.items() if re.fullmatch(form, name)), "")
    if not kind and len(parents) == 1:
        return parents[0]
    reach, width = 0, made.shape[-1] if kind in _LAYERS else 0
    shrinks = kind in ("convolutions", "pooling") and made.shape[-1] < given[0].shape[-1]
    if kind == "convolutions":
        inputs, (_, per_group, *kernel) = given[0], given[1].shape
        reach, width = max(kernel) - 1, made.shape[1]
        kind = "linear" if not reach else "depthwise" if per_group == 1 < inputs.shape[1] else kind
    step = kind in _LAYERS
    return _Node(
        kind or "merges",
        parents,
        shortest=step + min(parent.shortest for parent in parents),
        longest=step + max(parent.longest for parent in parents),
        mean=step + sum(parent.mean for parent in parents) / len(parents),
        reach=reach + max(parent.reach for parent in parents),
        strides=shrinks + max(parent.strides for parent in parents),
        widest=max(width, *(parent.widest for parent in parents)),
        paths=sum(parent.paths for parent in parents),
    )
