"""What the sizing of a search starts from, and what it gives."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from scipy.stats import binom
from torch import Tensor

from evaluators.trainer.data.samples import Samples
from evo.fit.clock import Clock
from evo.fit.contender import Contender, outputs_for
from evo.fit.goal import Goal, Limits

MOST_EPOCHS = 1500
"""Of the last training of a network that has no backbone."""
_TRIED_SAMPLES = 1000
_LEAST_KEPT = 0.6
_HARD = 0.5
"""The share of a constant's loss that a baseline has left, from which data counts as hard."""
_DOUBT = 0.02
"""How often a test may take a harmless change for a harmful one."""
_LARGE_TEST_SHARE = 0.25
"""The share of the time that a test set larger than the training data may take."""


@dataclass(frozen=True)
class Plan:
    search: dict[str, Any]
    space: dict[str, Any]
    evaluator: dict[str, Any]
    constraints: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    search_share: float = 1.0
    """The search may take this share of the time left. The rest is for the last training."""
    last_recipe: dict[str, Any] = field(default_factory=dict)
    """The last training's recipe differs from the winner's in these keys."""


@dataclass(frozen=True)
class Situation:
    goal: Goal
    limits: Limits
    clock: Clock
    test_samples: int

    @property
    def seconds_for_a_large_test(self) -> float:
        return _LARGE_TEST_SHARE * self.clock.total

    def seconds_to_test(self, pace: float, done: int = 0) -> float:
        task = self.goal.task
        usual = pace * (len(task.train) + len(task.validation))
        return min(pace * (self.test_samples - done), max(usual, self.seconds_for_a_large_test))

    def may_flip(self, baseline: Contender) -> bool:
        """Whether mirrors look to it like the inputs themselves, in each class and in all."""
        rows, changed = self._outputs_under(baseline, lambda inputs: inputs.flip(-2))
        task, targets = self.goal.task, self.goal.task.validation.targets[rows]
        after, before = (
            task.badness(outputs[rows].numpy(), targets) for outputs in (changed, baseline.outputs)
        )
        classes = np.unique(targets) if task.settings.task == "classes" else ()
        return (
            self._share_kept(baseline, rows, changed) > _LEAST_KEPT
            and not _is_above_zero(after - before, _DOUBT)
            and not any(
                _is_above_zero((after - before)[targets == label], _DOUBT / len(classes))
                for label in classes
            )
        )

    def may_distort(self, baseline: Contender) -> bool:
        task = self.goal.task
        if task.settings.inputs != "images":
            return False
        recipe = baseline.setup.settings.recipe_for({"flip": False, "shift": 0, "distortion": 0.5})
        augmentation, generator = task.augmentation(recipe), torch.Generator().manual_seed(0)
        rows, changed = self._outputs_under(
            baseline,
            lambda some: augmentation.apply(some, *augmentation.draw(len(some), generator)),
        )
        return self._share_kept(baseline, rows, changed) > _LEAST_KEPT

    def bearable_distortion(self, baseline: Contender) -> float:
        """From 0 to 1. Where little is left to learn, it is in details that distortion blurs."""
        if not self.may_distort(baseline):
            return 0.0
        task = self.goal.task
        targets = torch.from_numpy(task.validation.targets)
        constant = task.constant_outputs().expand_as(baseline.outputs)
        left, whole = (float(task.loss(some, targets)) for some in (baseline.outputs, constant))
        return min(left / (_HARD * whole), 1)

    def _outputs_under(
        self, baseline: Contender, change: Callable[[Tensor], Tensor]
    ) -> tuple[slice, Tensor]:
        """Which validation inputs were changed, as they are stored; and the outputs for all."""
        validation = self.goal.task.validation
        rows = slice(None, None, -(-len(validation) // _TRIED_SAMPLES))
        some, outputs = validation[rows], baseline.outputs.clone()
        inputs = change(torch.from_numpy(some.read())).numpy()
        outputs[rows] = outputs_for(
            baseline.setup, baseline.model, Samples.of(inputs, some.targets)
        )
        return rows, outputs

    def _share_kept(self, baseline: Contender, rows: slice, changed: Tensor) -> float:
        """Of its lead over a constant. It is near 1 if the change leaves the targets true."""
        constant = self.goal.task.constant_outputs().expand_as(changed)
        floor, before, after = (
            self.goal.sign * self.goal.value(outputs, rows)
            for outputs in (constant, baseline.outputs, changed)
        )
        return (after - floor) / (before - floor) if before > floor else 0.0


def _is_above_zero(differences: np.ndarray, doubt: float) -> bool:
    """By a sign test, which holds for the few samples of a class."""
    above, below = int((differences > 0).sum()), int((differences < 0).sum())
    return bool(binom.sf(above - 1, above + below, 0.5) < doubt)
