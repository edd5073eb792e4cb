"""A model made ready to be timed, on one thread: in torch, or in ONNX Runtime."""

import importlib.util
import logging
import time
import warnings

import torch
from torch import Tensor, nn
from torch.fx import GraphModule

from evaluators.errors import ContractError, InputError
from evaluators.trainer.latency.pace import Run
from evaluators.trainer.networks.programs import program_of


def in_torch(model: nn.Module, sample: Tensor) -> Run:
    """Each layer reads the clock as it begins. The model keeps the hooks that do so."""
    readings: list[float] = []

    def read_the_clock(*_: object) -> None:
        readings.append(time.perf_counter())

    for layer in model.modules():
        if not (any(True for _ in layer.children()) or isinstance(layer, torch.jit.ScriptModule)):
            layer.register_forward_pre_hook(read_the_clock)
    if isinstance(model, GraphModule):  # an exported program calls no layers
        for node in [node for node in model.graph.nodes if node.op == "call_function"]:
            with model.graph.inserting_before(node):
                model.graph.call_function(read_the_clock)
        model.recompile()

    def run() -> list[float]:
        readings.clear()
        model(sample)
        return readings

    return run


def as_a_program(model: nn.Module, sample: Tensor) -> nn.Module:
    """As `torch.export` gives it back, which takes longer over each operation than a module does.

    A model that cannot be exported will only ever run as it is.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            return program_of(model, torch.cat([sample] * 2)).module()
    except Exception:
        return model


def require_onnx_runtime() -> None:
    if not all(map(importlib.util.find_spec, ("onnxscript", "onnxruntime"))):
        raise InputError(
            'latency = "onnx" needs the onnx extra: pip install onnx onnxscript onnxruntime'
        )


def in_onnx_runtime(model: nn.Module, sample: Tensor) -> Run:
    require_onnx_runtime()
    return from_onnx(_converted(model, sample), sample)


def from_onnx(serialised: bytes, sample: Tensor) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(serialised, options, providers=["CPUExecutionProvider"])
    feed = {session.get_inputs()[0].name: sample.numpy()}

    def run() -> list[float]:
        session.run(None, feed)
        return []

    return run


def _converted(model: nn.Module, sample: Tensor) -> bytes:
    """For any batch size, as `evoladder model` writes it."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            converted = torch.onnx.export(
                model, (torch.cat([sample, sample]),), dynamic_shapes=({0: "batch"},), verbose=False
            )
    except Exception as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise ContractError(f"the model has no ONNX form to time: {cause:.300}") from error
    assert converted is not None
    return bytes(converted.model_proto.SerializeToString())
