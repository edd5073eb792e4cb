"""Replay a training step from a CUDA graph: small networks wait on kernel launches, not on sums."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

Step = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
"""Given inputs and targets, it sets the parameters' gradients, and gives the loss and outputs."""


class ReplayedStep:
    """The first batch runs as usual, the second is recorded, and the rest replay that record.

    So the step must do the same for every batch, and read nothing back from the device. Each
    replay overwrites the tensors that the last one gave.
    """

    def __init__(self, step: Step) -> None:
        self._step = step
        self._stream = _recording_stream()
        self._graph: torch.cuda.CUDAGraph | None = None
        self._batch: tuple[Tensor, Tensor] | None = None

    def __call__(self, inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        if self._batch is None:
            self._batch = inputs.clone(), targets.clone()
            return self._warm_up(*self._batch)
        for recorded, given in zip(self._batch, (inputs, targets), strict=True):
            recorded.copy_(given)
        if self._graph is None:
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graph, stream=self._stream):
                self._results = self._step(*self._batch)
        self._graph.replay()
        return self._results

    def _warm_up(self, inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Libraries set themselves up for each stream, which they cannot while it is recorded."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            results = self._step(inputs, targets)
        torch.cuda.synchronize()
        return results


@functools.cache
def _recording_stream() -> torch.cuda.Stream:
    """One for all trainings, as cuBLAS keeps a workspace for each stream that it has seen."""
    return torch.cuda.Stream()  # type: ignore[no-untyped-call]
