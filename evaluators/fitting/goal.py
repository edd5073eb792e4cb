"""What makes one model better than another, and which are allowed."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from evaluators.errors import InputError, did_you_mean
from evaluators.latency import latency_ms
from evaluators.proxies.size import count_parameters
from evaluators.training.setup import Setup
from evaluators.training.task import Task

_UNBALANCED = 3
"""The ratio of the largest class to the smallest from which accuracy would hide the small ones."""
_LOWER_IS_BETTER = ("loss", "rmse", "mae")
_LATENCY_MARGIN = 0.9
"""The search measures it again, and must not find it over the limit."""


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
        targets = torch.from_numpy(self.task.validation.targets)
        return self.task.scores(outputs[rows], targets[rows])[self.metric]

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
        sample = torch.zeros(1, *setup.task.train.shape, device=setup.device)
        measured = latency_ms(model, sample, data_dir=setup.settings.data_dir)
        return measured <= _LATENCY_MARGIN * self.latency_ms

    def constraints(self) -> dict[str, dict[str, float]]:
        given = {"params": self.params, "latency_ms": self.latency_ms}
        return {name: {"max": most} for name, most in given.items() if most is not None}
