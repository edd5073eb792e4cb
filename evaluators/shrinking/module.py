"""The `nn.Module` that runs a graph."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from evaluators.shrinking.graph import MOMENTUM, TRAINING, Graph
from evaluators.shrinking.signature import LABELS, Signature


class GraphModel(nn.Module):
    """This takes and returns what the traced model did. Its tensors are named as they were there,
    with underscores for dots.

    It has no dropout, so training mode changes only its batch norms, if any are left.
    """

    def __init__(self, graph: Graph, signature: Signature) -> None:
        super().__init__()
        self.signature = signature
        self.momentum = 0.1
        self._graph = replace(graph, tensors={})
        self._functions: dict[tuple[str, ...], Callable[..., Any]] = {}
        self.output_names = tuple(graph.outputs)
        self.unlabelled_outputs = tuple(
            o for o in graph.outputs if LABELS not in graph.needed_for([o])
        )
        moves_channels = graph.is_channels_last and all(s.kind != "as_strided" for s in graph.steps)
        weights = {step.args["weight"].name for step in graph.steps if step.kind == "conv2d"}
        for name, tensor in graph.tensors.items():
            if moves_channels and name in weights:
                tensor = tensor.contiguous(memory_format=torch.channels_last)
            if name in graph.parameters:
                self.register_parameter(name, nn.Parameter(tensor))
            else:
                self.register_buffer(name, tensor)
        self.eval()

    def forward(self, *args: Any, **named: Any) -> Any:
        return self.answer(args, named)

    def answer(self, args: Sequence[Any], named: Mapping[str, Any], portable: bool = False) -> Any:
        signature = self.signature
        inputs, returns, outputs = signature.bind(args, named), signature.returns, self.output_names
        if signature.returns_unlabelled and any(tensor is None for tensor in inputs):
            returns, outputs = signature.returns_unlabelled, self.unlabelled_outputs
        found = self._run(inputs, outputs)
        return returns.filled(map(Tensor.contiguous, found), portable)

    def compute(self, batch: Mapping[str, Tensor], names: Sequence[str]) -> list[Tensor]:
        """Return the results of any steps, for a batch with the columns that they need."""
        return self._run([batch.get(column) for column in self._graph.inputs], tuple(names))

    def compute_once(self, batch: Mapping[str, Tensor], name: str) -> Tensor:
        """Return one step's result, without writing code for it."""
        modes = {TRAINING.name: self.training, MOMENTUM.name: self.momentum}
        return self._graph.result(name, self._graph.start(batch) | self.state_dict() | modes)

    def _run(self, inputs: Sequence[Tensor | None], outputs: tuple[str, ...]) -> list[Tensor]:
        # The tensors are arguments, as looking each up on a module would slow a small model.
        parameters, buffers = self._parameters, self._buffers
        if (function := self._functions.get(outputs)) is None:
            function = self._graph.compiled(outputs, [*parameters, *buffers])
            self._functions[outputs] = function
        device = next(tensor.device for tensor in inputs if tensor is not None)
        found: list[Tensor] = function(
            device, self.training, self.momentum, *inputs, *parameters.values(), *buffers.values()
        )
        return found

    def prepare(self) -> Self:
        """Write the code of `forward` now, which cannot be done while torch traces it."""
        for outputs in (self.output_names, self.unlabelled_outputs):
            names = [*self._parameters, *self._buffers]
            self._functions[outputs] = self._graph.compiled(outputs, names)
        return self

    @property
    def graph(self) -> Graph:
        """This is the graph with the present weights, on the CPU."""
        plain = torch.contiguous_format
        tensors = {n: t.cpu().clone(memory_format=plain) for n, t in self.state_dict().items()}
        return replace(self._graph, tensors=tensors)

    def save(self, folder: str | Path) -> None:
        """Write the graph and the present weights into a folder, for `evo.load_model`."""
        Path(folder).mkdir(parents=True, exist_ok=True)
        self.graph.save(Path(folder), signature=self.signature.model_dump())

    @classmethod
    def load(cls, folder: Path) -> Self:
        graph, record = Graph.load(folder)
        return cls(graph, Signature.model_validate(record["signature"]))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_functions": {}}

    def extra_repr(self) -> str:
        size = sum(parameter.numel() for parameter in self.parameters())
        return f"{len(self._graph.steps)} operations, {size:,} parameters"
