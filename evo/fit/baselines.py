"""What a user would have made without a search."""

from pathlib import Path

import torch
from torch import Tensor, nn

from evaluators.trainer.export.retraining import ResumableTraining
from evaluators.trainer.networks import plain
from evaluators.trainer.training.recipe import Recipe
from evaluators.trainer.training.setup import Setup
from evo.fit.contender import Contender, outputs_for
from evo.fit.situation import Situation

_PLAIN_SHARE = 0.06
"""Of the time."""
_PLAIN_WIDTHS = (20, 16, 12, 8, 4, 2)
_SECONDS_FOR_THE_WIDEST = 180
_PLAIN_RECIPE = {
    "optimizer": "adamw",
    "lr": 0.005,
    "weight_decay": 0.05,
    "batch_size": 64,
    "flip": False,
}
_PLAIN_EPOCHS = 40


class _Constant(nn.Module):
    def __init__(self, outputs: Tensor) -> None:
        super().__init__()
        self.outputs = nn.Parameter(outputs)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.outputs + torch.zeros_like(inputs.flatten(1)[:, :1])


def constant(setup: Setup) -> Contender:
    task, outputs = setup.task, setup.task.constant_outputs()
    if task.output_scale is not None:
        outputs = (outputs - task.output_scale[1]) / task.output_scale[0]
    own = setup.with_network(lambda _: _Constant(outputs))
    config = {"baseline": "constant"}
    model = own.build(config, seed=0)
    title = task.constant_title
    return Contender(title, own, config, model, 0, outputs_for(own, model, task.validation))


def plain_network(setup: Setup, situation: Situation, seed: int, home: Path) -> Contender | None:
    """Train the widest plain network that the limits allow, with its checkpoints in `home`."""
    task, limits, clock = setup.task, situation.limits, situation.clock
    own = setup.with_network(
        lambda config: plain.build(task.train.shape, len(task.output_names), config["channels"])
    )
    # A resumed fit has the search's recipe by now, and must find the same checkpoint.
    weights = "balanced" if situation.goal.weighs_classes_alike else None
    usual = Recipe.model_validate({"class_weights": weights})
    own.use(setup.settings.model_copy(update=usual.model_dump()))
    widths = _PLAIN_WIDTHS[clock.total < _SECONDS_FOR_THE_WIDEST :]
    configs = ({"baseline": "plain", "channels": width, **_PLAIN_RECIPE} for width in widths)
    if (config := next((c for c in configs if limits.allow(own, c)), None)) is None:
        return None
    seconds = _PLAIN_SHARE * clock.total
    with ResumableTraining(
        own, task.train, config, seed, _PLAIN_EPOCHS, seconds=seconds, home=home
    ) as training:
        training.run()
    outputs = outputs_for(own, training.model, task.validation)
    title = "a small plain network"
    return Contender(title, own, config, training.model, training.epochs, outputs, training.seconds)
