"""A network as a list of ATen operations and their tensors: data that needs no user's code."""

import errno
import json
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Self

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, fx

from evaluators.files import whole_file

GRAPH_FILE, WEIGHTS_FILE = "graph.json", "model.safetensors"
_FORMAT = 1
_ARITHMETIC = ("getitem", "add", "sub", "mul", "floordiv", "truediv", "mod", "neg", "pow")
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge", "and_", "or_")
_PYTHON = {name: getattr(operator, name) for name in (*_ARITHMETIC, *_COMPARISONS)} | {
    name: getattr(torch, name) for name in ("sym_max", "sym_min", "sym_int", "sym_float")
}
"""These functions compute sizes, and take tuples apart."""
_OPERATOR = re.compile(r"(?!aten\.(from_file|save)\b)[a-z]\w*\.\w+\.\w+")
_SETTINGS = (torch.dtype, torch.layout, torch.memory_format)


@dataclass(frozen=True)
class Ref:
    """This argument is an input, a tensor of the graph, or the result of an earlier step."""

    name: str


DEVICE, TRAINING, MOMENTUM = Ref("device"), Ref("training"), Ref("momentum")
"""Each call says where it runs, and whether and how fast batch norms follow their batches."""
MODES = (DEVICE.name, TRAINING.name, MOMENTUM.name)


@dataclass(frozen=True)
class Step:
    name: str
    op: str
    """This is an operator, such as `aten.linear.default`, or a Python function, such as `mul`."""
    args: Mapping[str, Any]
    """An operator has all its arguments here, by the names and in the order of its schema."""
    layer: str = ""
    """This is the path of the original's module that took the step."""

    @classmethod
    def of(cls, name: str, op: str, args: Sequence[Any], layer: str, /, **named: Any) -> Self:
        """Name the positional arguments, and fill in the defaults."""
        if op in _PYTHON:
            return cls(name, op, {str(at): value for at, value in enumerate(args)}, layer)
        schema = function_of(op)._schema.arguments
        given = {spec.name: value for spec, value in zip(schema, args, strict=False)} | named
        return cls(name, op, {s.name: given.get(s.name, _default(s)) for s in schema}, layer)

    @cached_property
    def kind(self) -> str:
        """This is the operator's name without its overload, such as `linear`."""
        return self.op.removeprefix("aten.").rpartition(".")[0] or f"python {self.op}"

    @cached_property
    def reads(self) -> list[str]:
        return [ref.name for ref in _refs(list(self.args.values())) if ref.name not in MODES]

    @property
    def source(self) -> str:
        """This names the first tensor that the step reads."""
        return self.reads[0]

    def but(self, /, **changes: Any) -> Self:
        return replace(self, args={**self.args, **changes})

    def reading(self, value_of: Callable[[Ref], Any]) -> Self:
        """Replace each reference among the arguments."""
        return self.but(**{name: mapped(arg, value_of) for name, arg in self.args.items()})

    def call(self, values: Mapping[str, Any]) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
        """Return the function and its arguments, with each reference looked up in `values`."""
        args = [mapped(arg, lambda ref: values[ref.name]) for arg in self.args.values()]
        if self.op in _PYTHON:
            return _PYTHON[self.op], tuple(args), {}
        function = function_of(self.op)
        pairs = list(zip(function._schema.arguments, args, strict=True))
        named = {s.name: arg for s, arg in pairs if s.kwarg_only and arg != _default(s)}
        return function, tuple(arg for s, arg in pairs if not s.kwarg_only), named

    def run(self, values: Mapping[str, Any]) -> Any:
        function, args, named = self.call(values)
        return function(*args, **named)


def _default(argument: Any) -> Any:
    """A schema spells a dtype or a memory format as a number."""
    value, kind = argument.default_value, str(argument.real_type)
    if value is not None and "MemoryFormat" in kind:
        return torch.contiguous_format
    return torch.long if value is not None and "ScalarType" in kind else value


@cache
def function_of(op: str) -> Any:
    if op in _PYTHON:
        return _PYTHON[op]
    if not _OPERATOR.fullmatch(op):
        raise ValueError(f"{op!r:.60} is no operator that a network may use")
    return operator.attrgetter(op)(torch.ops)


def mapped(arg: Any, value_of: Callable[[Ref], Any]) -> Any:
    if isinstance(arg, list | tuple):
        return [mapped(item, value_of) for item in arg]
    return value_of(arg) if isinstance(arg, Ref) else arg


def _refs(arg: Any) -> Iterator[Ref]:
    if isinstance(arg, Ref):
        yield arg
    for item in arg if isinstance(arg, list | tuple) else ():
        yield from _refs(item)


@dataclass(frozen=True)
class Graph:
    inputs: Sequence[str]
    steps: Sequence[Step]
    outputs: Sequence[str]
    tensors: Mapping[str, Tensor]
    parameters: frozenset[str]
    """These of the tensors can be trained."""
    is_channels_last: bool = False
    """This says whether its convolutions are run in that memory format, which is often quicker."""

    @cached_property
    def by_name(self) -> dict[str, Step]:
        return {step.name: step for step in self.steps}

    @cached_property
    def users(self) -> dict[str, list[Step]]:
        found: dict[str, list[Step]] = {n: [] for n in (*self.inputs, *self.tensors, *self.by_name)}
        for step in self.steps:
            for name in step.reads:
                found[name].append(step)
        return found

    @property
    def size(self) -> int:
        return sum(self.tensors[name].numel() for name in self.parameters)

    def needed_for(self, outputs: Iterable[str]) -> set[str]:
        needed = set(outputs)
        for step in reversed(self.steps):
            if step.name in needed:
                needed.update(step.reads)
        return needed

    def pruned(self) -> Self:
        """Drop the steps and tensors that no output needs."""
        needed = self.needed_for(self.outputs)
        return replace(
            self,
            steps=[step for step in self.steps if step.name in needed],
            tensors={name: tensor for name, tensor in self.tensors.items() if name in needed},
            parameters=self.parameters & needed,
        )

    def start(self, inputs: Mapping[str, Tensor]) -> dict[str, Any]:
        """Return the values from which the steps can be run one by one, in evaluation mode."""
        device = next(iter(inputs.values())).device
        return {**self.tensors, **inputs, **dict(zip(MODES, (device, False, 0.0), strict=True))}

    @torch.no_grad()
    def values(self, inputs: Mapping[str, Tensor]) -> dict[str, Any]:
        """Run the graph, and return every result."""
        values = self.start(inputs)
        for step in self.steps:
            values[step.name] = step.run(values)
        return values

    def result(self, output: str, values: dict[str, Any]) -> Tensor:
        """Run the steps that one output needs. For a few batches that is quicker than compiling."""
        needed = self.needed_for([output])
        steps = [step for step in self.steps if step.name in needed]
        last_users = {name: step for step in steps for name in step.reads}
        for step in steps:
            values[step.name] = step.run(values)
            for name in step.reads:
                if last_users[name] is step:
                    values.pop(name, None)
        found: Tensor = values[output]
        return found

    def compiled(self, outputs: Sequence[str], tensors: Sequence[str]) -> Callable[..., Any]:
        """Write the steps as a Python function of the modes, the inputs and those tensors."""
        code, needed = fx.Graph(), self.needed_for(outputs)
        names = (*MODES, *self.inputs, *tensors)
        nodes = {name: code.placeholder(f"value_{at}") for at, name in enumerate(names)}
        for step in self.steps:
            if step.name in needed:
                nodes[step.name] = code.call_function(*step.call(nodes))
        code.output([nodes[name] for name in outputs])
        return fx.GraphModule(torch.nn.Module(), code).forward

    def save(self, folder: Path, **beside: Any) -> None:
        """Write JSON and safetensors, with any further JSON values."""
        steps = [[s.name, s.op, s.args, s.layer] for s in self.steps]
        record = {"format": _FORMAT, "inputs": self.inputs, "outputs": self.outputs, **beside}
        record |= {"parameters": sorted(self.parameters), "is_channels_last": self.is_channels_last}
        record |= {"steps": steps}
        with whole_file(folder / GRAPH_FILE) as text, whole_file(folder / WEIGHTS_FILE) as weights:
            text.write_text(json.dumps(record, default=_encoded), encoding="utf-8")
            save_tensors(self.tensors, weights)

    @classmethod
    def load(cls, folder: Path) -> tuple[Self, dict[str, Any]]:
        """Return the graph, and all of its record."""
        record = json.loads((folder / GRAPH_FILE).read_bytes(), object_hook=_decoded)
        if record["format"] > _FORMAT:
            raise ValueError("a later release of evoladder wrote it")
        steps, tensors = [Step(*s) for s in record["steps"]], load_file(folder / WEIGHTS_FILE)
        rest = frozenset(record["parameters"]), bool(record["is_channels_last"])
        return cls(record["inputs"], steps, record["outputs"], tensors, *rest), record


def save_tensors(tensors: Mapping[str, Tensor], file: Path) -> None:
    """Each is copied, as safetensors takes none that share their memory."""
    plain = torch.contiguous_format
    copies = {n: t.detach().cpu().clone(memory_format=plain) for n, t in tensors.items()}
    file.touch()
    mode = file.stat().st_mode  # safetensors would leave the file to its owner alone
    try:
        save_file(copies, file)
    except SafetensorError as error:
        raise OSError(
            errno.ENOSPC if "space" in str(error) else errno.EIO, str(error), str(file)
        ) from error
    file.chmod(mode)


def _encoded(value: object) -> dict[str, str]:
    if isinstance(value, Ref):
        return {"$ref": value.name}
    if isinstance(value, _SETTINGS):
        return {"$torch": str(value).removeprefix("torch.")}
    raise TypeError(f"a graph cannot hold {value!r:.60}")


def _decoded(table: dict[str, Any]) -> Any:
    if "$ref" in table:
        return Ref(table["$ref"])
    if "$torch" not in table:
        return table
    if not isinstance(setting := vars(torch).get(table["$torch"]), _SETTINGS):
        raise ValueError(f"torch has no type or layout {table['$torch']!r:.60}")
    return setting
