"""Measure how long a model takes over one input, repeatably, while other workers train.

A neighbour on the same core slows everything by half for seconds on end, so no number of runs
shows the true time. But a small fixed network, the yardstick, slows alike when it runs in turn with
the model. So a model's time is taken in yardsticks, and a yardstick's in seconds once per search.
"""

import copy
import math
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor, nn
from torch.fx import GraphModule

from evaluators.errors import ContractError
from evaluators.job import as_number
from evaluators.settings import Function, resolve
from evaluators.trainer.caches import cache_folder
from evaluators.trainer.networks.onnx import (
    ANY_BATCH,
    NoOnnxForm,
    converted,
    cpu_session,
    require_onnx,
)
from evaluators.trainer.networks.programs import program_of
from evaluators.trainer.networks.seeding import seeded

Run = Callable[[], list[float]]
"""A run makes one pass, and returns the clock's readings between its start and its end."""

_ROUNDS, _FEWEST_ROUNDS = 24, 5
_MOST_BLOCKS = 4
_PRECISION = 0.012
"""Blocks of rounds go on until the result's standard error is this share of it."""
_RUNS_A_ROUND = 3
_MOST_CPU_SECONDS = 3.0
_CALIBRATION_ROUNDS = 256


def in_yardsticks(run: Run, yardstick: Run, seconds: float = _MOST_CPU_SECONDS) -> float:
    _round(run), _round(yardstick)  # to warm up
    ratios: list[np.ndarray] = []
    began = time.thread_time()
    for done in range(1, _MOST_BLOCKS * _ROUNDS + 1):
        ratios.append(_round(run) / _round(yardstick).sum())
        is_late = done >= _FEWEST_ROUNDS and time.thread_time() - began > seconds
        if is_late or (done % _ROUNDS == 0 and _standard_error(ratios) <= _PRECISION):
            break
    return float(np.median(_alike(ratios), axis=0).sum())


def usual_seconds(yardstick: Run) -> float:
    return float(np.median([_round(yardstick).sum() for _ in range(_CALIBRATION_ROUNDS)]))


def _standard_error(ratios: list[np.ndarray]) -> float:
    """Estimate the median's relative error, which is about the quartiles' distance over √n."""
    low, high = np.quantile(np.log([steps.sum() for steps in ratios]), [0.25, 0.75])
    return float((high - low) / np.sqrt(len(ratios)))


def _round(run: Run) -> np.ndarray:
    """Return each step's least time. A whole pass is seldom undisturbed, but a step often is."""
    passes, least_cpu = [], np.inf
    for _ in range(_RUNS_A_ROUND):
        cpu, began = time.thread_time(), time.perf_counter()
        passes.append(np.diff([began, *run(), time.perf_counter()]))
        least_cpu = min(least_cpu, time.thread_time() - cpu or np.inf)
    steps = np.min(_alike(passes), axis=0)
    # A step that outlasts the system's time slice always waits for its turn.
    return np.asarray(steps * min(1, least_cpu / steps.sum()))


def _alike(passes: list[np.ndarray]) -> list[np.ndarray]:
    """A model that takes other steps each time is timed whole."""
    is_regular = len(set(map(len, passes))) == 1
    return passes if is_regular else [steps.sum(keepdims=True) for steps in passes]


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
    """Return the model as `torch.export` gives it back, which is slower at each operation.

    A model that cannot be exported will only ever run as it is.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            return program_of(model, torch.cat([sample] * 2)).module()
    except Exception:
        return model


def require_onnx_runtime() -> None:
    require_onnx('latency = "onnx"', with_runtime=True)


def in_onnx_runtime(model: nn.Module, sample: Tensor) -> Run:
    """Convert the model for any batch size, as `evoladder model` does."""
    require_onnx_runtime()
    try:
        serialised = converted(model, torch.cat([sample, sample]), dynamic_shapes=ANY_BATCH)
    except NoOnnxForm as error:
        raise ContractError(str(error)) from error
    return from_onnx(serialised, sample)


def from_onnx(serialised: bytes, sample: Tensor) -> Run:
    session = cpu_session(serialised, threads=1)
    feed = {session.get_inputs()[0].name: sample.numpy()}

    def run() -> list[float]:
        session.run(None, feed)
        return []

    return run


BUILT_IN = ("device", "cpu", "onnx")
_GPU_RUNS = 100
_YARDSTICK = "yardstick_seconds"
_RUNTIMES: dict[str, Callable[[nn.Module, Tensor], Run]] = {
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
    ) -> None:
        """Prepare to measure, or raise InputError if `how` cannot be used.

        Args:
            how: "device", "cpu", "onnx", or the user's own `measure(model, sample)`.
            data_dir: the cache folder, where workers take turns at the user's device.
            device: the device that the worker trains on.
            settled: what `settled` gave for the search's first meter.
        """
        if how == "onnx":
            require_onnx_runtime()
        self._own = None if how in BUILT_IN else resolve(how)
        self._folder = cache_folder(data_dir, "latency")
        self._gpu = device if how == "device" and device.type == "cuda" else None
        self._runtime = "onnxruntime" if how == "onnx" else "torch"
        self._seconds = (settled or {}).get(_YARDSTICK)

    @property
    def place(self) -> str:
        """Name where the time is taken, as latencies from different places cannot be compared."""
        if self._own:
            return "your own function"
        return str(torch.cuda.get_device_name(self._gpu)) if self._gpu else "the CPU"

    def settled(self) -> dict[str, float]:
        """Return the scale that the search's other meters must use."""
        return {} if self._own or self._gpu else {_YARDSTICK: self._yardstick_seconds()}

    def latency_ms(self, model: nn.Module, sample: Tensor, traced: bool = False) -> float:
        """Time the model as it would be exported, and leave it as it is.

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
        """Time the files that this process has just exported to a folder, in a built-in way."""
        sample = _on_the_cpu(sample)
        if self._runtime == "onnxruntime":
            return self._paced(from_onnx((folder / "model.onnx").read_bytes(), sample))
        with warnings.catch_warnings(action="ignore"):
            return self._in_torch(torch.export.load(folder / "model.pt2").module(), sample)

    def _in_torch(self, model: nn.Module, sample: Tensor) -> float:
        if self._gpu:
            return 1000 * _on_a_gpu(model.to(self._gpu), sample.to(self._gpu))
        return self._paced(in_torch(model, sample))

    def _paced(self, run: Run) -> float:
        seconds, yardstick = self._yardstick_seconds(), _yardstick(self._runtime)
        with torch.no_grad(), _one_thread():
            return 1000 * seconds * in_yardsticks(run, yardstick)

    def _yardstick_seconds(self) -> float:
        if self._seconds is None:
            yardstick = _yardstick(self._runtime)
            with torch.no_grad(), _one_thread():
                self._seconds = usual_seconds(yardstick)
        return self._seconds


def _on_the_cpu(sample: Tensor) -> Tensor:
    return sample.detach().cpu().contiguous()


def _as_exported(model: nn.Module) -> nn.Module:
    model = copy.deepcopy(model).cpu().eval()
    if callable(lay_out := getattr(model, "lay_out", None)):
        lay_out(torch.contiguous_format)
    return model


@cache
def _yardstick(runtime: str) -> Run:
    """Build the yardstick, which like a small network spends on arithmetic, memory and calls.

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
    """Use one thread, so that the time does not depend on how many workers share the machine."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@torch.no_grad()
def _on_a_gpu(model: nn.Module, sample: Tensor) -> float:
    """Time the fastest of many runs, which neither warm-up nor other workers have slowed."""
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
