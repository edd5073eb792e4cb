"""Convert a model to ONNX, and open it in ONNX Runtime. Both need the `onnx` extra."""

import importlib.util
import logging
import warnings
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram

from evaluators.errors import InputError

ANY_BATCH = ({0: "batch"},)


class NoOnnxForm(InputError):
    """The converter cannot express the model."""


def require_onnx(asked_by: str, with_runtime: bool = False) -> None:
    """Refuse a setting, as the user wrote it, if the libraries for it are missing."""
    names = ["onnx", "onnxscript", *["onnxruntime"] * with_runtime]
    if not all(map(importlib.util.find_spec, names)):
        raise InputError(f"{asked_by} needs the onnx extra: pip install {' '.join(names)}")


def converted(model: nn.Module | ExportedProgram, *example: Tensor, **options: Any) -> bytes:
    """Return the model as ONNX. The options are those of `torch.onnx.export`."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists operators that we never use
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            program = torch.onnx.export(model, example, verbose=False, **options)
        assert program is not None
        return bytes(program.model_proto.SerializeToString())
    except Exception as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise NoOnnxForm(f"the model has no ONNX form: {cause:.300}") from error


def cpu_session(model: bytes, threads: int) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    # Threads that wait by spinning would slow whatever is timed beside this session.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
