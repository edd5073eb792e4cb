"""Train one network, an epoch at a time."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from evaluators.errors import ContractError
from evaluators.trainer.networks.seeding import seeded
from evaluators.trainer.proxies.watching import BATCH_NORMS
from evaluators.trainer.training.batches import Feed
from evaluators.trainer.training.collected import Collected
from evaluators.trainer.training.mixing import mixed, neighbours
from evaluators.trainer.training.model import Model, Scaling
from evaluators.trainer.training.optimizers import load_state, optimizer_for
from evaluators.trainer.training.recipe import Recipe
from evaluators.trainer.training.scoring import outputs_of
from evaluators.trainer.training.setup import Setup

WEIGHTS_FILE, _OPTIMIZER_FILE, _SCALING_FILE = "weights.pt", "optimizer.pt", "scaling.pt"
_DEFAULT_RATES = {"sgd": 0.1, "adamw": 0.003, "muon": 0.003}
_WARM_UP = 0.05
_NORM_TURNOVERS_AN_EPOCH = 3

Step = Callable[[Tensor, Tensor, float], tuple[Tensor, Tensor]]
"""Given inputs, targets and how much of each input is its neighbour's, it sets the parameters'
gradients, and gives the loss and outputs."""


class Training:
    """An epoch's learning rates and random draws follow from the seed and its number alone.

    So the weights and the optimiser are all that a checkpoint needs to resume exactly.
    """

    has_converged = False
    """Whether further epochs would change nothing."""

    def __init__(
        self, setup: Setup, feed: Feed, config: dict[str, Any], seed: int, full_epochs: int
    ) -> None:
        self._setup, self._feed, self._seed, self._full_epochs = setup, feed, seed, full_epochs
        self._recipe = setup.settings.recipe_for(config)
        self._peak_rate = self._recipe.lr or _DEFAULT_RATES[self._recipe.optimizer]
        self._steps, self._batch_size = feed.batching(self._recipe.batch_size)
        self.model = setup.build(config, seed).to(setup.device)
        if self._recipe.mixing and not self.model.input_dtype.is_floating_point:
            raise ContractError("mixing cannot blend the integers that the model takes")
        self._optimizer = optimizer_for(self.model, self._recipe)
        # No closure: a failed job's traceback would keep one, and with it the network.
        self._step: Step = partial(
            _gradients,
            setup,
            self.model,
            [*self.model.parameters()],
            self._recipe,
            setup.uses_bfloat16,
        )
        for norm in self.model.modules():
            # On little data, the running statistics would otherwise lag by many epochs.
            if isinstance(norm, BATCH_NORMS) and norm.momentum:
                norm.momentum = max(norm.momentum, min(_NORM_TURNOVERS_AN_EPOCH / self._steps, 1))

    def run_epoch(self, epoch: int) -> dict[str, float]:
        """Nothing is read back from the device until the epoch's end."""
        task, device, recipe = self._setup.task, self._setup.device, self._recipe
        data_seed, model_seed = np.random.SeedSequence([self._seed, epoch]).generate_state(2)
        batches = self._feed.shuffled(recipe.batch_size, task.augmentation(recipe), int(data_seed))
        losses, predictions, wanted = (Collected(len(self._feed)) for _ in range(3))
        mixer = np.random.default_rng(data_seed)
        self.model.train()
        with seeded(int(model_seed), device):
            for step, (inputs, targets) in enumerate(batches, start=(epoch - 1) * self._steps):
                shown, foreign = mixed(inputs, recipe.mixing, mixer)
                loss, outputs = self._step(shown, targets, foreign)
                self._optimizer.param_groups[0]["lr"] = self._rate(step)
                self._optimizer.step()
                losses.add(loss[None])
                predictions.add(task.predictions(outputs))
                wanted.add(targets)
        mean_loss = float(losses.all().mean())
        if not math.isfinite(mean_loss):
            raise FloatingPointError(f"training diverged in epoch {epoch}: try a lower lr")
        scores = task.metrics(predictions.all(), wanted.all())
        return {"loss": mean_loss, task.headline: scores[task.headline]}

    def score(self, feed: Feed) -> dict[str, float]:
        return self._setup.task.scores(self.outputs(feed), feed.targets)

    def outputs(self, feed: Feed) -> Tensor:
        return outputs_of(self.model.eval(), feed, 2 * self._batch_size)

    def save(self, folder: Path, epoch: int) -> None:
        weights = {name: value.cpu() for name, value in self.model.network.state_dict().items()}
        torch.save(weights, folder / WEIGHTS_FILE)
        if self._setup.settings.model is not None:
            torch.save(vars(self.model.scaling), folder / _SCALING_FILE)
        if epoch < self._full_epochs:
            torch.save(self._optimizer.state_dict(), folder / _OPTIMIZER_FILE)

    def restore(self, folder: Path) -> None:
        load_weights(self.model, folder)
        load_state(self._optimizer, read_checkpoint(folder / _OPTIMIZER_FILE))

    def _rate(self, step: float) -> float:
        """A short linear warm-up under a cosine that ends at zero."""
        total = self._full_epochs * self._steps
        warmth = min((step + 1) / (_WARM_UP * total), 1)
        return self._peak_rate * warmth * (1 + math.cos(math.pi * step / total)) / 2


def load_weights(model: Model, folder: Path) -> None:
    """With the scaling that they were trained under. Another machine may break a tie otherwise."""
    model.network.load_state_dict(read_checkpoint(folder / WEIGHTS_FILE))
    if (folder / _SCALING_FILE).exists():
        model.scale(Scaling(**read_checkpoint(folder / _SCALING_FILE)))


def read_checkpoint(file: Path) -> Any:
    return torch.load(file, map_location="cpu", weights_only=True)


def _gradients(
    setup: Setup,
    model: Model,
    parameters: list[nn.Parameter],
    recipe: Recipe,
    autocast: bool,
    inputs: Tensor,
    targets: Tensor,
    foreign: float,
) -> tuple[Tensor, Tensor]:
    def loss_of(head: Tensor) -> Tensor:
        own = setup.task.loss(head.float(), targets, recipe)
        if not foreign:
            return own
        other = setup.task.loss(head.float(), neighbours(targets), recipe)
        return (1 - foreign) * own + foreign * other

    for parameter in parameters:
        parameter.grad = None
    with torch.autocast(setup.device.type, torch.bfloat16, enabled=autocast):
        outputs, *auxiliary = model.heads(inputs)
    loss, side = loss_of(outputs), sum(map(loss_of, auxiliary))
    (loss + recipe.auxiliary_weight * side if auxiliary else loss).backward()  # type: ignore[no-untyped-call]
    return loss.detach(), outputs.detach()
