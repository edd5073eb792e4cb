"""What a user would have made without a search."""

from pathlib import Path

import torch
from torch import Tensor, nn

from evaluators.trainer.networks import plain
from evaluators.trainer.training.setup import Setup
from evo.fit.contender import Contender, outputs_for
from evo.fit.kept import Kept
from evo.fit.situation import Situation
from evo.fit.timed import TimedTraining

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
_CONSTANTS = {
    "classes": "the commonest class",
    "labels": "the commonest labels",
    "regression": "the mean",
}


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
    title = _CONSTANTS[task.settings.task]
    return Contender(title, own, config, model, 0, outputs_for(own, model, task.validation))


def plain_network(setup: Setup, situation: Situation, seed: int, file: Path) -> Contender | None:
    """The widest that the limits allow, if any."""
    task, limits, clock = setup.task, situation.limits, situation.clock
    own = setup.with_network(
        lambda config: plain.build(task.train.shape, len(task.output_names), config["channels"])
    )
    kept = Kept(file, f"{task.fingerprint()} {limits}")
    if (state := kept.read()) is None:
        widths = _PLAIN_WIDTHS[clock.total < _SECONDS_FOR_THE_WIDEST :]
        configs = ({"baseline": "plain", "channels": width, **_PLAIN_RECIPE} for width in widths)
        if (config := next((c for c in configs if limits.allow(own, c)), None)) is None:
            return None
        seconds = _PLAIN_SHARE * clock.total
        training = TimedTraining(own, task.train, config, seed, seconds, _PLAIN_EPOCHS)
        began = clock.spent
        list(training.run())
        kept.write(state := training.state() | {"config": config, "seconds": clock.spent - began})
    config = state["config"]
    model = own.build(config, seed)
    model.network.load_state_dict(state["weights"])
    outputs = outputs_for(own, model, task.validation)
    title = "a small plain network"
    return Contender(title, own, config, model, state["epochs"], outputs, state["seconds"])
