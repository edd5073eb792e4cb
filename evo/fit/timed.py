"""A training whose schedule follows the clock, so that it ends on time and has wound down."""

import itertools
import time
from collections.abc import Iterator
from typing import Any

from evaluators.trainer.data.samples import Samples
from evaluators.trainer.training.batches import Augmentation, Batch, Feed
from evaluators.trainer.training.loop import Training
from evaluators.trainer.training.optimizers import load_state
from evaluators.trainer.training.setup import Setup


class _Schedule:
    """From 0 to 1, by the seconds or by the steps, whichever run out first."""

    def __init__(self, seconds: float, steps: int) -> None:
        self._seconds, self._steps = max(seconds, 1e-3), steps
        self.before = 0.0
        """What an earlier invocation did."""
        self.steps_taken = 0
        self._began: float | None = None

    @property
    def progress(self) -> float:
        self._began = self._began or time.monotonic()
        by_time = (1 - self.before) * (time.monotonic() - self._began) / self._seconds
        return min(self.before + max(by_time, self.steps_taken / self._steps), 1)


class _TimedFeed(Feed):
    schedule: _Schedule

    def shuffled(self, batch_size: int, augmentation: Augmentation, seed: int) -> Iterator[Batch]:
        for batch in super().shuffled(batch_size, augmentation, seed):
            yield batch
            self.schedule.steps_taken += 1
            if self.schedule.progress == 1:
                return


class TimedTraining(Training):
    def __init__(
        self,
        setup: Setup,
        samples: Samples,
        config: dict[str, Any],
        seed: int,
        seconds: float,
        most_epochs: int,
    ) -> None:
        """The seconds count from its first step."""
        feed = _TimedFeed(samples, setup.device)
        super().__init__(setup, feed, config, seed, most_epochs)
        self._schedule = feed.schedule = _Schedule(seconds, most_epochs * self._steps)
        self._epochs_before = 0.0

    @property
    def epochs(self) -> float:
        return self._epochs_before + self._schedule.steps_taken / self._steps

    def run(self) -> Iterator[None]:
        """Pauses after each epoch."""
        for epoch in itertools.count(1 + int(self._epochs_before)):
            if self._schedule.progress == 1:
                return
            self.run_epoch(epoch)
            yield

    def state(self) -> dict[str, Any]:
        return {
            "weights": self.model.network.state_dict(),
            "optimizer": self._optimizer.state_dict(),
            "progress": self._schedule.progress,
            "epochs": self.epochs,
        }

    def take_up(self, state: dict[str, Any]) -> None:
        self.model.network.load_state_dict(state["weights"])
        load_state(self._optimizer, state["optimizer"])
        self._schedule.before, self._epochs_before = state["progress"], state["epochs"]

    def _rate(self, step: float) -> float:
        return super()._rate(self._schedule.progress * self._full_epochs * self._steps)
