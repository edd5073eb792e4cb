"""The ways to measure a model's latency."""

import copy
import importlib
import math
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import torch
from filelock import FileLock
from torch import Tensor, nn

from evaluators.errors import ContractError
from evaluators.job import as_number
from evaluators.latency import pace
from evaluators.latency.runtimes import (
    as_a_program,
    from_onnx,
    in_onnx_runtime,
    in_torch,
    require_onnx_runtime,
)
from evaluators.networks.seeding import seeded
from evaluators.references import Function, resolve

BUILT_IN = ("device", "cpu", "onnx")
_GPU_RUNS = 100
_RUNTIMES: dict[str, Callable[[nn.Module, Tensor], pace.Run]] = {
    "torch": in_torch,
    "onnxruntime": in_onnx_runtime,
}


def check_latency(how: str | Function) -> None:
    """Raise InputError now, and not in every job, if that way cannot be taken."""
    if how == "onnx":
        require_onnx_runtime()
    elif how not in BUILT_IN:
        resolve(how)


def latency_ms(
    model: nn.Module,
    sample: Tensor,
    how: str | Function = "device",
    data_dir: str | Path = "~/.cache/evoladder",
    traced: bool = False,
) -> float:
    """Of the model as it would be exported, for a batch of one input. It is left as it is.

    `how` is "device" (the sample's), "cpu", "onnx", or the user's own `measure(model, sample)`.
    With `traced`, torch on a CPU times the exported program. Tracing takes a second or so.
    """
    model = _as_exported(model)
    if how == "onnx":
        return _paced(in_onnx_runtime(model, _on_the_cpu(sample)), "onnxruntime", data_dir)
    if how in BUILT_IN:
        if traced and not (how == "device" and sample.is_cuda):
            model = as_a_program(model, _on_the_cpu(sample))
        return _in_torch(model, sample, how, data_dir)
    return _by_the_user(resolve(how), model, _on_the_cpu(sample), _folder(data_dir))


def exported_latency_ms(folder: Path, sample: Tensor, how: str, data_dir: str | Path) -> float:
    """The same, in a built-in way, of the files that `evoladder model` wrote."""
    if how == "onnx":
        run = from_onnx((folder / "model.onnx").read_bytes(), _on_the_cpu(sample))
        return _paced(run, "onnxruntime", data_dir)
    with warnings.catch_warnings(action="ignore"):
        return _in_torch(torch.export.load(folder / "model.pt2").module(), sample, how, data_dir)


def _in_torch(model: nn.Module, sample: Tensor, how: object, data_dir: str | Path) -> float:
    if how == "device" and sample.is_cuda:
        return 1000 * _on_a_gpu(model.to(sample.device), sample)
    return _paced(in_torch(model, _on_the_cpu(sample)), "torch", data_dir)


def _paced(run: pace.Run, runtime: str, data_dir: str | Path) -> float:
    yardstick, version = _yardstick(runtime), importlib.import_module(runtime).__version__
    with torch.no_grad(), _one_thread():
        unit = pace.seconds_of(yardstick, f"{runtime} {version}", _folder(data_dir))
        return 1000 * unit * pace.in_yardsticks(run, yardstick)


def _folder(data_dir: str | Path) -> Path:
    return Path(data_dir).expanduser() / "latency"


def _on_the_cpu(sample: Tensor) -> Tensor:
    return sample.detach().cpu().contiguous()


def _as_exported(model: nn.Module) -> nn.Module:
    model = copy.deepcopy(model).cpu().eval()
    if callable(lay_out := getattr(model, "lay_out", None)):
        lay_out(torch.contiguous_format)
    return model


@cache
def _yardstick(runtime: str) -> pace.Run:
    """Like a small network, it spends on arithmetic, on memory and on the calls themselves.

    Its steps are short, as a long one is too often interrupted.
    """

    def block(inputs: int, outputs: int, kernel: int) -> list[nn.Module]:
        convolution = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2)
        return [convolution, nn.BatchNorm2d(outputs), nn.ReLU()]

    with seeded(0):
        layers = [*block(32, 32, 1), *block(32, 8, 1), nn.AvgPool2d(3, 1, 1), *block(8, 16, 3)]
        layers += [*block(16, 16, 3), nn.AvgPool2d(2), *block(16, 8, 3), *block(8, 8, 1)]
        return _RUNTIMES[runtime](nn.Sequential(*layers).eval(), torch.rand(1, 32, 16, 16))


@contextmanager
def _one_thread() -> Iterator[None]:
    """So that it does not depend on how many workers share the machine."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@torch.no_grad()
def _on_a_gpu(model: nn.Module, sample: Tensor) -> float:
    """The fastest of many runs, which neither warm-up nor other workers have slowed."""
    seconds = []
    for _ in range(_GPU_RUNS):
        began = time.perf_counter()
        model(sample)
        torch.cuda.synchronize(sample.device)
        seconds.append(time.perf_counter() - began)
    return min(seconds)


def _by_the_user(measure: Function, model: nn.Module, sample: Tensor, folder: Path) -> float:
    with FileLock(folder / "device.lock"):  # workers take turns, as there may be one device
        found = as_number("what the latency function returns", measure(model, sample))
    if not 0 < found < math.inf:
        raise ContractError(f"the latency function must return milliseconds, not {found}")
    return found
