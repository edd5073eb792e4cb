"""Time models beside the original, in the user's runtime, on a batch of the user's shape."""

import copy
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import nn
from torch.export import ExportedProgram

from evaluators.architectures.cut import Cut
from evaluators.shrinking.formats import onnx_of, onnx_session, program_of, quantised
from evaluators.shrinking.module import GraphModel
from evaluators.shrinking.rows import Batch, moved
from evaluators.shrinking.workshop import EXAMPLE_ROWS, Workshop
from evaluators.trainer.latency import Run, in_yardsticks

ONNX_RUNTIME = "onnx"
_RANGE_SAMPLES = 128


@dataclass
class Stopwatch:
    """Two models that run in turn are slowed alike by a neighbour, so their ratio is steady."""

    workshop: Workshop
    original: nn.Module
    runtime: str
    """This is a device of torch's, or `ONNX_RUNTIME`."""
    batch_size: int

    @property
    def place(self) -> str:
        if self.runtime.startswith("cuda"):
            return f"torch on {torch.cuda.get_device_name(torch.device(self.runtime))}"
        threads = torch.get_num_threads()
        engine = "ONNX Runtime" if self.runtime == ONNX_RUNTIME else "torch"
        return f"{engine} on {threads} CPU thread{'s' * (threads > 1)}"

    def inputs(self, size: int | None = None) -> Batch:
        """Return a batch of the usual shape, with only what the user would give for an answer."""
        return self._asked(self.workshop.rows["test"].typical(size or self.batch_size))

    def _asked(self, batch: Batch) -> Batch:
        plan = self.workshop.plan
        return {c: t for c, t in plan.signature.unlabelled(batch).items() if c in plan.given}

    @cached_property
    def original_ms(self) -> float:
        seconds, began = list[float](), time.perf_counter()
        with torch.no_grad():
            while len(seconds) < 5 or (len(seconds) < 200 and time.perf_counter() - began < 0.3):
                start = time.perf_counter()
                self._yardstick()
                seconds.append(time.perf_counter() - start)
        return 1000 * float(np.median(seconds[1:]))

    @torch.no_grad()
    def share(self, run: Run, seconds: float, beside: Run | None = None) -> float:
        """Return a run's time over the original's, or over another's."""
        return in_yardsticks(run, beside or self._yardstick, seconds)

    def of_cut(self, cut: Cut) -> Run:
        graph = self.workshop.cutter.graph(cut, refits=False)
        return self.of_model(self.workshop.for_use(graph), cut.int8)

    def choose_layout(self, cut: Cut) -> None:
        """Settle the plan's memory format, by which is quicker for a cut of middling size."""
        plan, runs = self.workshop.plan, []
        if self.runtime == ONNX_RUNTIME or "conv2d" not in {
            s.kind for s in self.workshop.anatomy.graph.steps
        }:
            return
        for plan.is_channels_last in (False, True):
            runs.append(self.of_cut(cut))
        plan.is_channels_last = self.share(runs[1], 0.1, beside=runs[0]) < 1

    def of_model(self, model: GraphModel, int8: bool) -> Run:
        if self.runtime == ONNX_RUNTIME:
            return self.of_onnx(self.onnx(model, int8))
        return self.of_module(model)

    def onnx(self, model: GraphModel, int8: bool, program: ExportedProgram | None = None) -> bytes:
        example = self.inputs(EXAMPLE_ROWS)
        converted = onnx_of(program or program_of(model, example), model.signature, example)
        if not int8:
            return converted
        samples = self.workshop.rows["train"].sample(_RANGE_SAMPLES).batches(16)
        return quantised(converted, model.signature, map(self._asked, samples))

    def of_onnx(self, model: bytes) -> Run:
        return _without_readings(onnx_session(model, self.workshop.plan.signature)(self.inputs()))

    def of_module(self, model: nn.Module) -> Run:
        device = torch.device(self.runtime)
        args, named = self.workshop.plan.signature.arguments(moved(self.inputs(), device))
        if device.type == "cpu":
            return _without_readings(lambda: model(*args, **named))
        there = copy.deepcopy(model).to(device)

        def run_and_wait() -> None:
            there(*args, **named)
            torch.cuda.synchronize(device)

        return _without_readings(run_and_wait)

    @cached_property
    def _yardstick(self) -> Run:
        if self.runtime != ONNX_RUNTIME:
            return self.of_module(self.original)
        return self.of_model(
            GraphModel(self.workshop.anatomy.graph, self.workshop.plan.signature), False
        )


def _without_readings(function: Callable[[], object]) -> Run:
    def run() -> list[float]:
        function()
        return []

    return run
