"""The one training loop, whose schedule follows its epochs or the clock, and its checkpoints."""

import math
import pickle
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from evaluators.errors import ContractError
from evaluators.trainer.networks.seeding import seeded
from evaluators.trainer.proxies.watching import BATCH_NORMS
from evaluators.trainer.training.augmentation import mixed, neighbours
from evaluators.trainer.training.batches import Collected, Feed, outputs_of
from evaluators.trainer.training.model import Model, Scaling
from evaluators.trainer.training.optimizers import load_state, optimizer_for
from evaluators.trainer.training.recipe import Recipe
from evaluators.trainer.training.setup import Setup

DAMAGE = (OSError, EOFError, RuntimeError, ValueError, pickle.UnpicklingError)
"""Reading a damaged checkpoint, or one of another network, raises one of these."""
WEIGHTS_FILE, _OPTIMIZER_FILE, _SCALING_FILE = "weights.pt", "optimizer.pt", "scaling.pt"
_CLOCK_FILE = "clock.pt"
_DEFAULT_RATES = {"sgd": 0.1, "adamw": 0.003, "muon": 0.003}
_WARM_UP = 0.05
_NORM_TURNOVERS_AN_EPOCH = 3

Step = Callable[[Tensor, Tensor, float], tuple[Tensor, Tensor]]
"""Given inputs, targets and how much of each input is its neighbour's, a step sets the parameters'
gradients, and returns the loss and outputs."""
Progress = Callable[[range], Iterable[int]]
"""This wraps the numbers of the epochs, as a progress bar does."""


class _Clock:
    """This takes a schedule from 0 to 1, by the seconds or the steps, whichever run out first."""

    def __init__(self, seconds: float, steps: int) -> None:
        self._seconds, self._steps = max(seconds, 1e-3), steps
        self.restored = 0.0
        """A checkpoint had come this far. The seconds are for the rest."""
        self._steps_taken = 0
        self._began: float | None = None

    @property
    def progress(self) -> float:
        self._began = self._began or time.monotonic()
        by_time = (1 - self.restored) * (time.monotonic() - self._began) / self._seconds
        return min(self.restored + max(by_time, self._steps_taken / self._steps), 1)

    def ends_after_step(self) -> bool:
        self._steps_taken += 1
        return self.progress == 1


class Training:
    """This trains one network.

    An epoch's random draws follow from the seed and its number alone, and so do its learning rates
    unless it is timed. So the weights and the optimiser are all that it needs to resume exactly.

    Args:
        setup: the task, the device and the way to a network.
        feed: the samples to train on.
        config: the candidate, whose genes override the recipe.
        seed: decides the first weights and every random draw.
        full_epochs: the learning rate reaches zero after this many.
        seconds: it also reaches zero, and the training ends, this long after the first step.
    """

    has_converged = False
    """Whether further epochs would change nothing."""

    def __init__(
        self,
        setup: Setup,
        feed: Feed,
        config: dict[str, Any],
        seed: int,
        full_epochs: int,
        seconds: float | None = None,
    ) -> None:
        self._setup, self._feed, self._seed, self._full_epochs = setup, feed, seed, full_epochs
        self._recipe = setup.settings.recipe_for(config)
        self._peak_rate = self._recipe.lr or _DEFAULT_RATES[self._recipe.optimizer]
        self._steps, self._batch_size = feed.batching(self._recipe.batch_size)
        self.model = setup.build(config, seed).to(setup.device)
        if self._recipe.mixing and not self.model.input_dtype.is_floating_point:
            raise ContractError("mixing cannot blend the integers that the model takes")
        self._clock = None if seconds is None else _Clock(seconds, full_epochs * self._steps)
        self._steps_done = 0
        self.seconds_spent = 0.0
        """Its epochs took this long. Only a timed training's checkpoint keeps the count."""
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

    @property
    def epochs_done(self) -> float:
        """It has trained for this many epochs. The clock may end one half way."""
        return self._steps_done / self._steps

    def run(self, progress: Progress = iter) -> Iterator[int]:
        """Train to the end of the schedule, and yield each epoch's number once it has run.

        Args:
            progress: wraps the epochs' numbers, as a progress bar does.
        """
        first = 1 + self._steps_done // self._steps
        # A clock's schedule ends by itself, even if a resume has shortened it.
        end = self._full_epochs + (first if self._clock else 1)
        for epoch in progress(range(first, end)):
            if self.has_converged or (self._clock and self._clock.progress == 1):
                return
            self.run_epoch(epoch)
            yield epoch

    def run_epoch(self, epoch: int) -> dict[str, float]:
        """Train for one epoch, and return its loss and headline metric.

        Nothing is read back from the device until the epoch's end.

        Raises:
            FloatingPointError: The training diverged.
        """
        began = time.monotonic()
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
                self._steps_done = step + 1
                if self._clock and self._clock.ends_after_step():
                    break
        mean_loss = float(losses.all().mean())
        self.seconds_spent += time.monotonic() - began
        if not math.isfinite(mean_loss):
            raise FloatingPointError(f"training diverged in epoch {epoch}: try a lower lr")
        scores = task.metrics(predictions.all(), wanted.all())
        return {"loss": mean_loss, task.headline: scores[task.headline]}

    def score(self, feed: Feed) -> dict[str, float]:
        """Return the loss and every metric on held-out data."""
        return self._setup.task.scores(self.outputs(feed), feed.targets)

    def outputs(self, feed: Feed) -> Tensor:
        return outputs_of(self.model.eval(), feed, 2 * self._batch_size)

    def save(self, folder: Path, epoch: int) -> None:
        """Write the checkpoint of an epoch into a folder. The last one needs no optimiser."""
        weights = {name: value.cpu() for name, value in self.model.network.state_dict().items()}
        torch.save(weights, folder / WEIGHTS_FILE)
        if self._setup.settings.model is not None:
            torch.save(vars(self.model.scaling), folder / _SCALING_FILE)
        if self._clock:
            torch.save(
                (self._clock.progress, self.epochs_done, self.seconds_spent), folder / _CLOCK_FILE
            )
        if self._clock or epoch < self._full_epochs:
            torch.save(self._optimizer.state_dict(), folder / _OPTIMIZER_FILE)

    def restore(self, folder: Path, epoch: int = 0) -> None:
        """Load a checkpoint. Given its epoch, `run` goes on from the next one."""
        load_weights(self.model, folder)
        epochs_done: float = epoch
        if self._clock:
            clock = read_checkpoint(folder / _CLOCK_FILE)
            self._clock.restored, epochs_done, self.seconds_spent = clock
        if self._clock or epoch < self._full_epochs:
            load_state(self._optimizer, read_checkpoint(folder / _OPTIMIZER_FILE))
        self._steps_done = round(epochs_done * self._steps)

    def _rate(self, step: float) -> float:
        """Follow a short linear warm-up under a cosine that ends at zero."""
        total = self._full_epochs * self._steps
        if self._clock:
            step = self._clock.progress * total
        warmth = min((step + 1) / (_WARM_UP * total), 1)
        return self._peak_rate * warmth * (1 + math.cos(math.pi * step / total)) / 2


def load_weights(model: Model, folder: Path) -> None:
    """Load weights with the scaling that they were trained under, which a tie may have decided."""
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
