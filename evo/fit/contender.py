"""A trained model that might be exported: a baseline, or the search's best."""

import time
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from evaluators.trainer.data.samples import Samples
from evaluators.trainer.training.batches import Feed, outputs_of
from evaluators.trainer.training.model import Model
from evaluators.trainer.training.setup import Setup
from evaluators.trainer.training.transfer.genes import is_frozen
from evaluators.trainer.training.transfer.setup import TransferSetup

_BATCH_SIZES = {"cpu": 32, "cuda": 128}


@dataclass(frozen=True)
class Contender:
    title: str
    setup: Setup
    config: dict[str, Any]
    model: Model
    epochs: float
    """0 if it was solved for."""
    outputs: Tensor
    """For the validation set."""
    seconds: float = 0.0
    """That its epochs took, if they were timed."""
    tested: Tensor | None = None
    """The outputs for the first test samples. They are only ever reported, and choose nothing."""

    @property
    def is_frozen(self) -> bool:
        return is_frozen(self.config)


def outputs_for(setup: Setup, model: Model, samples: Samples) -> Tensor:
    feed = Feed(samples, setup.device)
    return outputs_of(model.to(setup.device).eval(), feed, _BATCH_SIZES[setup.device.type]).cpu()


def held_out_outputs(setup: Setup, model: Model, config: dict[str, Any], part: Samples) -> Tensor:
    """A frozen backbone's features are kept, so that each sample passes through it only once."""
    if isinstance(setup, TransferSetup) and is_frozen(config):
        return setup.frozen_outputs(model.to(setup.device), config, part).cpu()
    return outputs_for(setup, model, part)


def pace_of(setup: Setup, model: Model) -> float:
    """The seconds that a sample's outputs take."""
    some, paces = setup.task.train[: _BATCH_SIZES[setup.device.type] // 2], []
    for _ in range(2):
        began = time.perf_counter()
        outputs_for(setup, model, some)
        paces.append((time.perf_counter() - began) / len(some))
    return min(paces)
