"""Write a model as a `torch.export` program, and as ONNX."""

import torch
from torch.export import ExportedProgram

from evaluators.errors import InputError
from evaluators.trainer.networks.onnx import ANY_BATCH, NoOnnxForm, converted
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


def as_onnx(program: ExportedProgram, wording: Wording) -> bytes:
    names = {"input_names": [wording.inputs], "output_names": [wording.outputs]}
    try:
        with plain_float32():
            return converted(program, dynamic_shapes=ANY_BATCH, **names)
    except NoOnnxForm as error:
        raise InputError(f"{error}\nLeave out --onnx.") from error
