"""What the sizing of a search starts from, and what it gives."""

from dataclasses import dataclass, field
from typing import Any

import torch

from evaluators.data.samples import Samples
from evaluators.fitting.clock import Clock
from evaluators.fitting.contender import Contender, outputs_for
from evaluators.fitting.goal import Goal, Limits

MOST_EPOCHS = 600
"""Of the last training of a network that has no backbone."""
_TRIED_SAMPLES = 400
_LARGE_TEST_SHARE = 0.25
"""The share of the time that a test set larger than the training data may take."""


@dataclass(frozen=True)
class Plan:
    search: dict[str, Any]
    space: dict[str, Any]
    evaluator: dict[str, Any]
    constraints: dict[str, Any]
    search_share: float
    """Of the time that is left when the search begins. The rest is for the last training."""
    last_epochs: int
    """The most that the last training takes."""
    last_recipe: dict[str, Any] = field(default_factory=dict)
    """Where it differs from the winner's."""


@dataclass(frozen=True)
class Situation:
    goal: Goal
    limits: Limits
    clock: Clock
    test_samples: int

    def seconds_to_test(self, pace: float) -> float:
        task = self.goal.task
        usual = pace * (len(task.train) + len(task.validation))
        return min(pace * self.test_samples, max(usual, _LARGE_TEST_SHARE * self.clock.total))

    def kept_under(self, baseline: Contender, **recipe: Any) -> float:
        """The share of its lead over a constant that a baseline keeps when inputs are augmented so.

        It is near 1 if the augmentation leaves the targets true.
        """
        task, setup = self.goal.task, baseline.setup
        rows = slice(None, None, -(-len(task.validation) // _TRIED_SAMPLES))
        some, alone = task.validation[rows], {"flip": False, "shift": 0, "distortion": 0.0}
        augmentation = task.augmentation(setup.settings.recipe_for(alone | recipe))
        draws = augmentation.draw(len(some), torch.Generator().manual_seed(0))
        inputs = augmentation.apply(torch.from_numpy(some.read()), *draws).numpy()
        changed, constant = baseline.outputs.clone(), torch.empty_like(baseline.outputs)
        changed[rows] = outputs_for(setup, baseline.model, Samples.of(inputs, some.targets))
        constant[:] = task.constant_outputs()
        floor, before, after = (
            self.goal.sign * self.goal.value(outputs, rows)
            for outputs in (constant, baseline.outputs, changed)
        )
        return (after - floor) / (before - floor) if before > floor else 0.0

    def may_flip(self, baseline: Contender) -> bool:
        return self.kept_under(baseline, flip=True) > 0.9  # half are mirrored

    def may_distort(self, baseline: Contender) -> bool:
        is_of_images = self.goal.task.settings.inputs == "images"
        return is_of_images and self.kept_under(baseline, distortion=0.5) > 0.6
