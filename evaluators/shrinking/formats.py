"""A graph's model as a `torch.export` program, and as ONNX."""

import copy
import inspect
import io
import tempfile
from collections.abc import Callable, Iterable, Mapping
from inspect import Parameter
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.export import ExportedProgram, ShapesCollection

from evaluators.shrinking.module import GraphModel
from evaluators.shrinking.rows import Batch
from evaluators.shrinking.signature import Signature
from evaluators.shrinking.tracing import dynamic, quietly
from evaluators.trainer.networks.onnx import converted, cpu_session
from evaluators.trainer.networks.programs import untied
from evaluators.trainer.training.hardware import plain_float32


class _Portable(nn.Module):
    """This returns only plain containers, so that its program loads with nothing but torch."""

    def __init__(self, model: GraphModel, keywords: Iterable[str]) -> None:
        super().__init__()
        self.model = copy.deepcopy(model).cpu().eval().prepare()

        def forward(*args: Any, **named: Any) -> Any:
            return self.model.answer(args, named, portable=True)

        # Older releases of torch cannot give free sizes to keywords that the signature lacks.
        parameters = [Parameter(name, Parameter.KEYWORD_ONLY) for name in keywords]
        forward.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
            [Parameter("args", Parameter.VAR_POSITIONAL), *parameters]
        )
        self.forward = forward


def program_of(model: GraphModel, example: Batch) -> ExportedProgram:
    """Trace a model for the columns of the example, which has several samples."""
    signature, sizes = model.signature, ShapesCollection()  # type: ignore[no-untyped-call]
    example = {column: tensor.clone() for column, tensor in example.items()}
    for column, one in zip(signature.columns, signature.inputs, strict=True):
        if column in example:
            sizes[example[column]] = dynamic(one.shape)
    with quietly(), plain_float32():
        args, named = signature.arguments(example)
        program = torch.export.export(_Portable(model, named), args, named, dynamic_shapes=sizes)
    program.example_inputs = None  # they are the user's data, and would be stored as a pickle
    return untied(program)


def serialised(program: ExportedProgram, inside: Mapping[str, str]) -> bytes:
    archive = io.BytesIO()
    with quietly():
        torch.export.save(program, archive, extra_files=dict(inside))
    return archive.getvalue()


def onnx_of(program: ExportedProgram, signature: Signature, columns: Iterable[str]) -> bytes:
    """Convert a program. Its inputs are named as the model's parameters are."""
    returns = signature.returns_unlabelled or signature.returns
    outputs = [path or "output" for path in returns.paths()]
    inputs = [*_names(signature, columns).values()]
    with quietly(), plain_float32():
        return converted(program, input_names=inputs, output_names=outputs)


def _names(signature: Signature, columns: Iterable[str]) -> dict[str, str]:
    pairs, wanted = zip(signature.columns, signature.inputs, strict=True), set(columns)
    return {column: one.name.replace(" ", "_") for column, one in pairs if column in wanted}


def quantised(model: bytes, signature: Signature, samples: Iterable[Batch]) -> bytes:
    """Convert ONNX to int8.

    Matrix products find their inputs' range as they run. Convolutions are quick only with ranges
    that are known beforehand, so those are taken from the samples.
    """
    import onnx
    from onnxruntime import quantization

    feeds = (_feed(signature, batch) for batch in samples)

    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(feeds, None)

    proto = onnx.load_from_string(model)
    del proto.graph.value_info[:]  # the quantiser transposes weights, and leaves these as they were
    kinds = [node.op_type for node in proto.graph.node]
    with tempfile.TemporaryDirectory() as folder, quietly():
        onnx.save(proto, source := Path(folder, "float.onnx"))
        target = Path(folder, "int8.onnx")
        if kinds.count("Conv") > kinds.count("MatMul") + kinds.count("Gemm"):
            unsigned = quantization.QuantType.QUInt8
            quantization.quantize_static(
                source, target, Reader(), per_channel=True, activation_type=unsigned
            )
        else:
            quantization.quantize_dynamic(source, target, ["MatMul"], per_channel=True)
        return target.read_bytes()


def _feed(signature: Signature, batch: Batch) -> dict[str, np.ndarray]:
    return {name: batch[c].contiguous().numpy() for c, name in _names(signature, batch).items()}


def onnx_session(
    model: bytes, signature: Signature
) -> Callable[[Batch], Callable[[], list[Tensor]]]:
    """Return a function that binds a batch. It runs on as many threads as torch does."""
    session = cpu_session(model, torch.get_num_threads())
    wanted = [one.name for one in session.get_inputs()]

    def bound(batch: Batch) -> Callable[[], list[Tensor]]:
        feed = {name: values for name, values in _feed(signature, batch).items() if name in wanted}
        return lambda: list(map(torch.from_numpy, session.run(None, feed)))

    return bound
