"""The ways to measure a model's latency."""

import copy
import importlib
import math
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import torch
from filelock import FileLock
from torch import Tensor, nn

from evaluators.errors import ContractError
from evaluators.job import as_number
from evaluators.references import Function, resolve
from evaluators.trainer.latency import pace
from evaluators.trainer.latency.runtimes import (
    as_a_program,
    from_onnx,
    in_onnx_runtime,
    in_torch,
    require_onnx_runtime,
)
from evaluators.trainer.networks.seeding import seeded

BUILT_IN = ("device", "cpu", "onnx")
_GPU_RUNS = 100
_YARDSTICK = "yardstick_seconds"
_RUNTIMES: dict[str, Callable[[nn.Module, Tensor], pace.Run]] = {
    "torch": in_torch,
    "onnxruntime": in_onnx_runtime,
}


class Meter:
    """Times models in one way and on one scale, for a batch of one input."""

    def __init__(
        self,
        how: str | Function,
        data_dir: str | Path,
        device: torch.device,
        settled: Mapping[str, float] | None = None,
        is_resumed: bool = False,
    ) -> None:
        """`how` is "device", "cpu", "onnx", or the user's own `measure(model, sample)`.

        `settled` is what the search's first meter gave. Raises InputError if `how` cannot be used.
        """
        if how == "onnx":
            require_onnx_runtime()
        self._own = None if how in BUILT_IN else resolve(how)
        self._folder = Path(data_dir).expanduser() / "latency"
        self._gpu = device if how == "device" and device.type == "cuda" else None
        self._runtime = "onnxruntime" if how == "onnx" else "torch"
        self._seconds, self._is_resumed = (settled or {}).get(_YARDSTICK), is_resumed

    @property
    def place(self) -> str:
        """Latencies from different places cannot be compared. The yardstick evens out CPUs."""
        if self._own:
            return "your own function"
        return str(torch.cuda.get_device_name(self._gpu)) if self._gpu else "the CPU"

    def settled(self) -> dict[str, float]:
        """The scale, for the search's other meters."""
        return {} if self._own or self._gpu else {_YARDSTICK: self._yardstick_seconds()}

    def latency_ms(self, model: nn.Module, sample: Tensor, traced: bool = False) -> float:
        """Of the model as it would be exported. It is left as it is.

        With `traced`, torch on a CPU times the exported program. Tracing takes a second or so.
        """
        model, sample = _as_exported(model), _on_the_cpu(sample)
        sample = sample.to(getattr(model, "input_dtype", sample.dtype))
        if self._own:
            return _by_the_user(self._own, model, sample, self._folder)
        if self._runtime == "onnxruntime":
            return self._paced(in_onnx_runtime(model, sample))
        is_traced = traced and not self._gpu
        return self._in_torch(as_a_program(model, sample) if is_traced else model, sample)

    def exported_ms(self, folder: Path, sample: Tensor) -> float:
        """The same, in a built-in way, of the files that this process has just written."""
        sample = _on_the_cpu(sample)
        if self._runtime == "onnxruntime":
            return self._paced(from_onnx((folder / "model.onnx").read_bytes(), sample))
        with warnings.catch_warnings(action="ignore"):
            return self._in_torch(torch.export.load(folder / "model.pt2").module(), sample)

    def _in_torch(self, model: nn.Module, sample: Tensor) -> float:
        if self._gpu:
            return 1000 * _on_a_gpu(model.to(self._gpu), sample.to(self._gpu))
        return self._paced(in_torch(model, sample))

    def _paced(self, run: pace.Run) -> float:
        seconds, yardstick = self._yardstick_seconds(), _yardstick(self._runtime)
        with torch.no_grad(), _one_thread():
            return 1000 * seconds * pace.in_yardsticks(run, yardstick)

    def _yardstick_seconds(self) -> float:
        if self._seconds is None and self._is_resumed:
            version = importlib.import_module(self._runtime).__version__
            self._seconds = pace.cached_seconds(f"{self._runtime} {version}", self._folder)
        if self._seconds is None:
            yardstick = _yardstick(self._runtime)
            with torch.no_grad(), _one_thread():
                self._seconds = pace.usual_seconds(yardstick)
        return self._seconds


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
