"""Trace a model into a graph, in which one thing is always spelt in one way."""

import itertools
import logging
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.export import Dim, ExportedProgram

from evaluators.errors import InputError
from evaluators.shrinking.graph import (
    DEVICE,
    MODES,
    MOMENTUM,
    TRAINING,
    Graph,
    Ref,
    Step,
    function_of,
)
from evaluators.shrinking.module import GraphModel
from evaluators.shrinking.signature import FILLS, LABELS, Input, Signature, Structure, parameters_of
from evaluators.trainer.training.hardware import plain_float32

Batch = Mapping[str, Tensor]
WEIGHTED = ("linear", "conv1d", "conv2d", "conv3d", *(f"conv_transpose{n}d" for n in (1, 2, 3)))
"""Each of these steps has an `input`, and a `weight` and a `bias` that are tensors of the graph."""
ATTENTION = "scaled_dot_product_attention"
END = 2**63 - 1
"""A slice that ends here takes all the rest."""

_PASSING = ("dropout", "feature_dropout", "alpha_dropout", "alias", "detach", "clone", "contiguous")
_SPLITS = ("split", "split_with_sizes", "chunk", "unbind", "unsafe_split", "unsafe_chunk")
_NORM_SETTINGS = ("input", "weight", "bias", "running_mean", "running_var", "eps")


def traced(model: nn.Module, signature: Signature, example: Batch) -> tuple[Graph, Signature]:
    """Trace a model that is on the CPU and in evaluation mode, or raise InputError.

    The signature that is returned has the model's optional inputs, and what it returns.
    """
    with torch.no_grad(), plain_float32():
        signature, example = _with_optional_inputs(model, signature, example)
        inputs = {column: example[column] for column in signature.columns}
        wanted: list[Tensor] = []
        returns = Structure.of(
            signature.call(model, {c: t.clone() for c, t in inputs.items()}), wanted
        )
        if not any(tensor.is_floating_point() and tensor.dim() for tensor in wanted):
            raise InputError("the model returns no tensor of floats, so it has nothing to teach")
        graph, known = _graph_of(model, signature, inputs)
        signature = signature.model_copy(update={"inputs": known, "returns": returns})
        if not gives_the_same(graph, model, signature, inputs):
            raise InputError(
                "the traced model gives other outputs than the model. In evaluation mode, its "
                "forward pass must draw no random numbers and keep no state."
            )
        doubled = {column: torch.cat([tensor] * 2) for column, tensor in inputs.items()}
        if not gives_the_same(graph, model, signature, doubled):
            raise InputError(
                "once traced, the model works for one size of batch only. Write x.shape[0] for "
                "len(x) in its forward pass, and do not loop over the samples."
            )
    return graph, signature


@torch.no_grad()
def gives_the_same(graph: Graph, model: nn.Module, signature: Signature, batch: Batch) -> bool:
    wanted: list[Tensor] = []
    with plain_float32():
        Structure.of(signature.call(model, {c: t.clone() for c, t in batch.items()}), wanted)
        try:
            found = graph.values({column: batch[column] for column in graph.inputs})
        except (RuntimeError, IndexError):
            return False
    return all(map(is_close, (found[name] for name in graph.outputs), wanted))


def is_close(found: Tensor, wanted: Tensor) -> bool:
    """Say whether two results differ by no more than rounding, for their size."""
    if found.shape != wanted.shape:
        return False
    scale = float(wanted.double().nan_to_num(0, 0, 0).abs().max()) if wanted.numel() else 0
    return torch.allclose(found.double(), wanted.double(), 0, 1e-3 * scale + 1e-7, equal_nan=True)


def completed(signature: Signature, batch: Batch) -> dict[str, Tensor]:
    """Add the optional inputs that the user's batches lack."""
    columns = {
        one.name: column for column, one in zip(signature.columns, signature.inputs, strict=True)
    }
    lacking = [name for name in FILLS if name in columns and columns[name] not in batch]
    return {**batch, **{columns[n]: FILLS[n](batch[columns["input_ids"]]) for n in lacking}}


def _with_optional_inputs(
    model: nn.Module, signature: Signature, example: Batch
) -> tuple[Signature, Batch]:
    """Find out which inputs the model can do without, so that its graph can too."""

    def answer(signature: Signature, batch: Batch) -> tuple[Structure, list[Tensor]] | None:
        with suppress(Exception):
            tensors: list[Tensor] = []
            return Structure.of(signature.call(model, batch), tensors), tensors
        return None

    defaults = {p.name for p in parameters_of(model) if p.default is None}
    names = [one.parameter for one in signature.inputs]
    for name in FILLS if "input_ids" in names else ():
        if name in defaults:
            at = names.index(name) if name in names else len(signature.inputs)
            inputs = list(signature.inputs)
            shape = inputs[names.index("input_ids")].shape
            inputs[at : at + 1] = [Input(parameter=name, shape=shape, is_optional=True)]
            trial = signature.model_copy(update={"inputs": inputs})
            lacking = {c: t for c, t in example.items() if c != trial.columns[at]}
            without, filled = answer(trial, lacking), answer(trial, completed(trial, lacking))
            if without and filled and all(map(is_close, without[1], filled[1])):
                signature, example = trial, {**completed(trial, example)}
    if LABELS in names and (without := answer(signature, _without_labels(example))):
        inputs = [
            one.model_copy(update={"is_optional": True}) if one.name == LABELS else one
            for one in signature.inputs
        ]
        signature = signature.model_copy(
            update={"inputs": inputs, "returns_unlabelled": without[0]}
        )
    return signature, example


def _without_labels(batch: Batch) -> Batch:
    return {column: tensor for column, tensor in batch.items() if column != LABELS}


class _Flat(nn.Module):
    def __init__(self, model: nn.Module, signature: Signature) -> None:
        super().__init__()
        self.model, self.signature = model, signature

    def forward(self, inputs: list[Tensor]) -> list[Tensor]:
        tensors: list[Tensor] = []
        batch = dict(zip(self.signature.columns, inputs, strict=True))
        Structure.of(self.signature.call(self.model, batch), tensors)
        return tensors


def dynamic(shape: Sequence[int | None]) -> dict[int, Any]:
    return {at: Dim.AUTO for at, size in enumerate(shape) if size is None}


@contextmanager
def quietly() -> Iterator[None]:
    """The fused layers of `nn.Transformer` would hide their heads, so they are switched off too."""
    was_fused, level = torch.backends.mha.get_fastpath_enabled(), logging.root.manager.disable
    torch.backends.mha.set_fastpath_enabled(False)
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(level)
        torch.backends.mha.set_fastpath_enabled(was_fused)


def _graph_of(model: nn.Module, signature: Signature, inputs: Batch) -> tuple[Graph, list[Input]]:
    """Return the graph, and the inputs with the shapes that it holds for."""
    given = [tensor.clone() for tensor in inputs.values()]
    free = [dynamic(one.shape) for one in signature.inputs]
    try:
        with quietly():
            program = torch.export.export(_Flat(model, signature), (given,), dynamic_shapes=(free,))
            if not all(map(_is_functional, program.graph.nodes)):
                program = program.run_decompositions({})
        graph = _Reader(program).graph(signature.columns)
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"torch.export cannot trace the model: {type(error).__name__}: {cause:.300}\n"
            "Its forward pass may not branch on a tensor's values. Shrink a part that does not."
        ) from error
    nodes = {node.name: node for node in program.graph.nodes}
    found = [nodes[str(name)].meta["val"].shape for name in program.graph_signature.user_inputs]
    ranges = {str(size): ends for size, ends in program.range_constraints.items()}
    known = []
    for one, shape in zip(signature.inputs, found, strict=True):
        sizes = [None, *(int(str(n)) if str(n).isdecimal() else None for n in shape[1:])]
        # A branch on a size holds within these. torch assumes of any that it is at least 2.
        own = {at: ranges[str(n)] for at, n in enumerate(shape) if str(n) in ranges}
        ends = {
            at: (int(r.lower) * bool(r.lower > 2), int(min(r.upper, END))) for at, r in own.items()
        }
        ends = {at: pair for at, pair in ends.items() if pair != (0, END)}
        known.append(one.model_copy(update={"shape": sizes, "ranges": ends}))
    return _for_any_batch(graph, inputs) if str(found[0][0]).isdecimal() else graph, known


def _for_any_batch(graph: Graph, inputs: Batch) -> Graph:
    """`len(x)` writes the example's size into a graph, mostly as in `x.view(len(x), -1)`."""
    size = Step.of("$samples", "aten.sym_size.int", (Ref(graph.inputs[0]), 0), "")
    samples = len(inputs[graph.inputs[0]])
    steps = [
        step.but(shape=[Ref(size.name), *step.args["shape"][1:]])
        if step.kind == "reshape" and step.args["shape"][:1] == [samples]
        else step
        for step in graph.steps
    ]
    return replace(graph, steps=[size, *steps]).pruned()


def _is_functional(node: fx.Node) -> bool:
    """Say whether a step changes nothing in place, or only a tensor that nothing else can see."""
    schema = getattr(node.target, "_schema", None)
    if schema is None or not schema.is_mutable:
        return True
    target = node.args[0]
    assert isinstance(target, fx.Node)
    is_shared = any(map(_is_a_view, [target, *target.users])) or target.op == "placeholder"
    return not is_shared and _out_of_place(str(node.target)) is not None


def _is_a_view(node: fx.Node) -> bool:
    return bool(getattr(node.target, "is_view", False))


def _out_of_place(op: str) -> str | None:
    with suppress(AttributeError):
        function_of(plain := re.sub(r"_(\.\w+)$", r"\1", op))
        return plain
    return None


class _Reader:
    """This copies a program step by step, and computes at once whatever needs no input."""

    def __init__(self, program: ExportedProgram) -> None:
        self._program = program
        self._steps: list[Step] = []
        self._tensors: dict[str, Tensor] = {}
        self._parameters: set[str] = set()
        self._taken = {*MODES, *dir(GraphModel), *vars(nn.Module()), "signature", "output_names"}
        self._layer = ""

    def graph(self, columns: Sequence[str]) -> Graph:
        program, inputs = self._program, iter(columns)
        self._taken.update(columns)
        held, seen = {**program.state_dict, **program.constants}, dict[Any, Ref]()
        given = []
        for spec in program.graph_signature.input_specs:
            if spec.target is None:
                given.append(Ref(next(inputs)))
                continue
            tensor = held[spec.target]
            if (place := (tensor.data_ptr(), tensor.shape, tensor.stride())) not in seen:  # if tied
                name = spec.target.removeprefix("model.")
                seen[place] = self._hold(name, tensor, isinstance(tensor, nn.Parameter))
            given.append(seen[place])
        results = self._read(program.graph_module, given)
        if len(results) != len(program.graph_signature.user_outputs):
            raise ValueError("it changes its own buffers or its inputs")
        outputs = [ref.name for ref in results]
        return Graph(
            columns, self._steps, outputs, self._tensors, frozenset(self._parameters)
        ).pruned()

    def _read(self, module: fx.GraphModule, inputs: Sequence[Any]) -> Any:
        values: dict[fx.Node, Any] = {}
        waiting = iter(inputs)
        for node in module.graph.nodes:
            args, named = fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
            if node.op == "output":
                return args[0]
            if node.op == "placeholder":
                values[node] = next(waiting)
            elif node.op == "get_attr":
                values[node] = module.get_submodule(node.target)
            elif isinstance(node.target, torch._ops.HigherOrderOperator):
                if not str(node.target).startswith("wrap_with_"):  # no_grad, or autocast
                    raise ValueError(f"it uses {node.target}")
                at = next(at for at, arg in enumerate(args) if isinstance(arg, fx.GraphModule))
                values[node] = list(self._read(args[at], args[at + 1 :]))
            else:
                if stack := node.meta.get("nn_module_stack"):
                    self._layer = [*stack.values()][-1][0].removeprefix("model").lstrip(".")
                values[node] = self._translated(node, args, named)
        raise AssertionError("a graph ends with its output")

    def _translated(self, node: fx.Node, args: Sequence[Any], named: Mapping[str, Any]) -> Any:
        is_operator = hasattr(node.target, "_schema")
        op = str(node.target) if is_operator else getattr(node.target, "__name__", "")
        if op == "getitem" and isinstance(args[0], list):
            return args[0][args[1]]
        if re.match(r"aten\.(_assert|sym_constrain)", op):
            return None
        step = Step.of(node.name, _out_of_place(op) or op, args, self._layer, **named)
        step = step.but(**{n: DEVICE for n, a in step.args.items() if isinstance(a, torch.device)})
        kind, args = step.kind, list(step.args.values())
        first = (
            node.args[0].meta.get("val")
            if node.args and isinstance(node.args[0], fx.Node)
            else None
        )
        if kind in _PASSING and not step.args.get("train"):
            return args[0]
        if kind in ("to", "type_as", "_to_copy"):
            dtype = node.meta["val"].dtype
            return args[0] if dtype == first.dtype else self._add("to.dtype", args[0], dtype)  # type: ignore[union-attr]
        if kind in ("view", "_unsafe_view"):  # a cut, or another layout, may change the strides
            return (
                self._add("reshape.default", *args)
                if isinstance(args[1], list)
                else self._take(step)
            )
        if kind in _SPLITS and isinstance(first.shape[step.args["dim"]], int):  # type: ignore[union-attr]
            return self._pieces(step, node.meta["val"])
        if kind == "copy":  # it has no derivative
            cast = self._add("to.dtype", args[1], node.meta["val"].dtype)
            return self._add("expand_as.default", cast, args[0])
        if kind == "narrow" and all(isinstance(arg, int) and arg >= 0 for arg in args[1:]):
            return self._add("slice.Tensor", *args[:3], args[2] + args[3])
        if kind == "slice" and str(first.shape) == str(node.meta["val"].shape):  # type: ignore[union-attr]
            return args[0]
        if kind == "addmm" and self._rank(args[2]) == 2 and self._rank(args[0]) == 1:
            is_plain = args[3:] == [1, 1]
            return self._linear(args[1], args[2], args[0]) if is_plain else self._take(step)
        if kind in ("mm", "matmul") and self._rank(args[1]) == 2:
            return self._linear(args[0], args[1], None)
        if kind == ATTENTION and self._hides_nothing(step.args["attn_mask"]):
            return self._take(step.but(attn_mask=None))
        if kind in ("batch_norm", "_native_batch_norm_legit_no_training"):
            return self._batch_norm(step)
        return self._take(step)

    def _rank(self, arg: object) -> int | None:
        is_held = isinstance(arg, Ref) and arg.name in self._tensors
        return self._tensors[arg.name].dim() if is_held else None  # type: ignore[attr-defined]

    def _hides_nothing(self, mask: Ref | None) -> bool:
        """Transformers makes such a mask while it is traced. It would fix the number of tokens."""
        origins = {step.name: step.source for step in self._steps if step.kind == "expand"}
        held = self._tensors.get(origins.get(mask.name, mask.name)) if mask else None
        return held is not None and bool((held if held.dtype == torch.bool else held == 0).all())

    def _linear(self, inputs: Ref, matrix: Ref, bias: Ref | None) -> Any:
        return self._add("linear.default", inputs, self._add("t.default", matrix), bias)

    def _pieces(self, step: Step, pieces: Sequence[Tensor]) -> list[Ref]:
        whole, dim = Ref(step.source), step.args["dim"]
        if step.kind == "unbind":
            return [self._add("select.int", whole, dim, at) for at in range(len(pieces))]
        ends = [0, *itertools.accumulate(piece.shape[dim] for piece in pieces)]
        return [self._add("slice.Tensor", whole, dim, *pair) for pair in itertools.pairwise(ends)]

    def _batch_norm(self, step: Step) -> Any:
        if step.args["running_mean"] is None or step.args.get("training"):
            return self._take(step)
        named = {name: step.args[name] for name in _NORM_SETTINGS}
        mean = self._tensors[named["running_mean"].name]
        for name, usual in (("weight", torch.ones_like(mean)), ("bias", torch.zeros_like(mean))):
            named[name] = named[name] or self._hold(f"{step.layer}.{name}", usual, True)
        modes = {"training": TRAINING, "momentum": MOMENTUM, "cudnn_enabled": True}
        result = self._add("batch_norm.default", **named, **modes)
        return result if step.kind == "batch_norm" else [result]

    def _add(self, op: str, *args: Any, **named: Any) -> Any:
        return self._take(Step.of(op.partition(".")[0], f"aten.{op}", args, self._layer, **named))

    def _take(self, step: Step) -> Any:
        if all(name in self._tensors for name in step.reads) and "rand" not in step.kind:
            modes = dict(zip(MODES, (torch.device("cpu"), False, 0.0), strict=True))
            return self._constant(step, step.run(self._tensors | modes))
        if step.kind in WEIGHTED and step.args["bias"] is None and self._rank(step.args["weight"]):
            # A refit needs somewhere to put the mean of what is cut.
            weight, is_transposed = (
                self._tensors[step.args["weight"].name],
                "transpose" in step.kind,
            )
            width = weight.shape[1] * step.args["groups"] if is_transposed else len(weight)
            step = step.but(bias=self._hold(f"{step.layer}.bias", weight.new_zeros(width), True))
        self._steps.append(replace(step, name=self._new_name(step.name)))
        return Ref(self._steps[-1].name)

    def _constant(self, step: Step, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self._constant(step, item) for item in value]
        if not isinstance(value, Tensor):
            return value
        trained = [name for name in step.reads if name in self._parameters]
        is_trained = bool(trained) and value.is_floating_point()
        return self._hold(trained[0] if trained else step.name, value, is_trained)

    def _hold(self, name: str, tensor: Tensor, is_trained: bool) -> Ref:
        self._tensors[name := self._new_name(name)] = tensor.detach().contiguous()
        self._parameters.update([name] * is_trained)
        return Ref(name)

    def _new_name(self, wish: str) -> str:
        stem = re.sub(r"\W", "_", wish, flags=re.ASCII).strip("_")
        stem = stem if stem[:1].isalpha() else f"layer_{stem}"
        names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(1)))
        self._taken.add(name := next(name for name in names if name not in self._taken))
        return name
