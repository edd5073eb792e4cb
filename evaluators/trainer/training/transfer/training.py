"""Solve for the head first. Then train whatever is unfrozen, from there."""

from typing import Any

import torch
from torch import Tensor

from evaluators.trainer.training.batches import Feed
from evaluators.trainer.training.loop import Training
from evaluators.trainer.training.transfer.genes import Design
from evaluators.trainer.training.transfer.setup import TransferSetup, fairly_ordered


class TransferTraining(Training):
    def __init__(
        self, setup: TransferSetup, feed: Feed, config: dict[str, Any], seed: int, full_epochs: int
    ) -> None:
        super().__init__(setup, feed, config, seed, full_epochs)
        self._transfer, self._config = setup, config
        self._is_frozen = not Design.of(config).unfrozen
        step = self._step

        def stoppable(inputs: Tensor, targets: Tensor, foreign: float) -> tuple[Tensor, Tensor]:
            setup.stop_if_asked()
            return step(inputs, targets, foreign)

        self._step = stoppable

    def run_epoch(self, epoch: int) -> dict[str, float]:
        if epoch == 1 or self._is_frozen:  # one that was cut off at its end is solved again
            samples = fairly_ordered(self._feed.samples)[: self._recipe.head_samples]
            outputs = self._transfer.fit_head(self.model, self._config, samples)
            if self._is_frozen:
                self.has_converged, task = True, self._setup.task
                scores = task.scores(outputs, torch.from_numpy(samples.targets).to(outputs.device))
                return {name: scores[name] for name in ("loss", task.headline)}
        return super().run_epoch(epoch)

    def outputs(self, feed: Feed) -> Tensor:
        if not self._is_frozen:
            return super().outputs(feed)
        return self._transfer.frozen_outputs(self.model, self._config, feed.samples)
