"""Score a model on held-out data."""

from collections.abc import Callable

import torch
from torch import Tensor

from evaluators.training.batches import Feed
from evaluators.training.collected import Collected
from evaluators.training.precision import plain_float32
from evaluators.training.task import Task


@torch.no_grad()
def evaluate(
    task: Task, model: Callable[[Tensor], Tensor], feed: Feed, batch_size: int
) -> dict[str, float]:
    """In plain float32, as an exported model runs, so that it gives the same scores."""
    collected = Collected(len(feed))
    with plain_float32():
        for inputs in feed.in_order(batch_size):
            collected.add(model(inputs))
    outputs = collected.all()
    loss = float(task.loss(outputs, feed.targets))
    return {"loss": loss, **task.metrics(task.predictions(outputs), feed.targets)}
