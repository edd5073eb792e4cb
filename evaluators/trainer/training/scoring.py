"""Run a model on held-out data."""

from collections.abc import Callable

import torch
from torch import Tensor

from evaluators.trainer.training.batches import Feed
from evaluators.trainer.training.collected import Collected
from evaluators.trainer.training.precision import plain_float32


@torch.no_grad()
def outputs_of(model: Callable[[Tensor], Tensor], feed: Feed, batch_size: int) -> Tensor:
    """In plain float32, as an exported model runs, so that it gives the same scores."""
    collected = Collected(len(feed))
    with plain_float32():
        for inputs in feed.in_order(batch_size):
            collected.add(model(inputs))
    return collected.all()
