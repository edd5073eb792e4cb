"""What makes one model better than another, and which are allowed."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from evaluators.errors import InputError, did_you_mean
from evaluators.trainer.proxies.size import count_parameters
from evaluators.trainer.training.setup import Setup
from evaluators.trainer.training.task import Task

_UNBALANCED = 3
"""The ratio of the largest class to the smallest from which accuracy would hide the small ones."""
_LOWER_IS_BETTER = ("loss", "rmse", "mae")
_SIZING_MARGIN, _SEARCH_MARGIN = 0.9, 0.95
"""Shares of the latency limit. A network is timed when it is sized, in the search and as the
export, and no later timing should find it over the limit by chance."""
_SURELY_QUICK = 0.25
"""A module that takes under this share of the limit is not traced, as tracing takes seconds."""


@dataclass(frozen=True)
class Goal:
    task: Task
    metric: str
    """Without `val_`."""
    direction: str

    @classmethod
    def choose(cls, task: Task, metric: str | None) -> "Goal":
        metric = (metric or _usual_metric(task)).removeprefix("val_")
        if metric not in (known := list(task.wording().metrics)):
            raise InputError(
                f"--metric is {metric!r}, but this task has {', '.join(known)}."
                + did_you_mean(metric, known)
            )
        return cls(task, metric, "minimize" if metric in _LOWER_IS_BETTER else "maximize")

    @property
    def sign(self) -> int:
        return 1 if self.direction == "maximize" else -1

    @property
    def title(self) -> str:
        return self.task.wording().metrics[self.metric][0]

    @property
    def is_percentage(self) -> bool:
        return self.task.wording().metrics[self.metric][1].endswith("%")

    @property
    def weighs_classes_alike(self) -> bool:
        return self.metric == "balanced_acc"

    def value(self, outputs: Tensor, rows: Tensor | slice = slice(None)) -> float:
        """Given the outputs for the whole validation set."""
        return self.score(outputs[rows], torch.from_numpy(self.task.validation.targets)[rows])

    def score(self, outputs: Tensor, targets: Tensor) -> float:
        return self.task.scores(outputs, targets)[self.metric]

    def shown(self, value: float) -> str:
        return self.task.wording().metrics[self.metric][1].format(value)


def _usual_metric(task: Task) -> str:
    if task.settings.task != "classes":
        return task.headline
    counts = np.unique(task.train.targets, return_counts=True)[1]
    return "balanced_acc" if counts.max() >= _UNBALANCED * counts.min() else task.headline


@dataclass(frozen=True)
class Limits:
    params: float | None = None
    latency_ms: float | None = None
    _verdicts: dict[str, bool] = field(default_factory=dict, repr=False)
    """So that a network near the limit is not measured now under it and now over."""

    def allow(self, setup: Setup, config: dict[str, Any]) -> bool:
        if not self.constraints():
            return True
        if (key := repr(sorted(config.items()))) not in self._verdicts:
            self._verdicts[key] = self._measure(setup, config)
        return self._verdicts[key]

    def _measure(self, setup: Setup, config: dict[str, Any]) -> bool:
        model = setup.build(config, seed=0)
        if self.params is not None and count_parameters(model) > self.params:
            return False
        if self.latency_ms is None:
            return True
        most, sample = _SIZING_MARGIN * self.latency_ms, _sample(setup)
        as_a_module = setup.meter.latency_ms(model, sample)
        if not _SURELY_QUICK * self.latency_ms < as_a_module <= most:
            return as_a_module <= most
        return setup.meter.latency_ms(model, sample, traced=True) <= most

    def constraints(self) -> dict[str, dict[str, float]]:
        latency = self.latency_ms and float(f"{_SEARCH_MARGIN * self.latency_ms:.6g}")
        given = {"params": self.params, "latency_ms": latency}
        return {name: {"max": most} for name, most in given.items() if most is not None}

    def time_export(self, setup: Setup, folder: Path) -> float:
        """The milliseconds that the program in that folder takes, or InputError if too many."""
        assert self.latency_ms is not None
        found = setup.meter.exported_ms(folder, _sample(setup))
        if found > self.latency_ms:
            raise InputError(
                f"the exported model takes {found:.3g} ms, which is over --max-latency "
                f"{self.latency_ms:g}ms, so it is not written. If the machine was busy, the same "
                "command times it again. `evoladder model` exports the search's best regardless."
            )
        return found


def _sample(setup: Setup) -> Tensor:
    return torch.zeros(1, *setup.task.train.shape, device=setup.device)
