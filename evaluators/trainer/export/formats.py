"""Write a model as a `torch.export` program, and as ONNX."""

import importlib.util
import logging
import warnings

import torch
from torch.export import ExportedProgram

from evaluators.errors import InputError
from evaluators.trainer.networks.programs import program_of
from evaluators.trainer.training.hardware import plain_float32
from evaluators.trainer.training.model import Model
from evaluators.trainer.training.task import Wording


def traced(model: Model, shape: tuple[int, ...]) -> ExportedProgram:
    """Trace a model for any batch size. The model is left on the CPU."""
    model.cpu().eval().lay_out(torch.contiguous_format)
    try:
        with plain_float32():
            program = program_of(model, torch.zeros(2, *shape, dtype=model.input_dtype))
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"torch.export cannot trace the model: {type(error).__name__}: {cause}\n"
            "Its forward pass may not branch on a tensor's values or on the batch size. "
            "Write x.shape[0] for len(x)."
        ) from error
    return program


def require_onnx() -> None:
    if importlib.util.find_spec("onnxscript") is None:
        raise InputError("--onnx needs the onnx extra: pip install onnx onnxscript")


def as_onnx(program: ExportedProgram, wording: Wording) -> bytes:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists operators that we never use
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning), plain_float32():
            converted = torch.onnx.export(
                program,
                input_names=[wording.inputs],
                output_names=[wording.outputs],
                dynamic_shapes=({0: "batch"},),
                verbose=False,
            )
        assert converted is not None
        return bytes(converted.model_proto.SerializeToString())
    except Exception as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise InputError(f"the model has no ONNX form: {cause:.300}\nLeave out --onnx.") from error
