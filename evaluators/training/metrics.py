"""Score a classifier on held-out images."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from evaluators.training.batches import Feed


@torch.no_grad()
def evaluate(model: Callable[[Tensor], Tensor], feed: Feed, batch_size: int) -> dict[str, float]:
    """In plain float32, as an exported model runs, so that it gives the same scores."""
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        logits = torch.cat([model(inputs) for inputs in feed.in_order(batch_size)])
    loss = float(nn.functional.cross_entropy(logits, feed.labels))
    predicted, labels = logits.argmax(1).cpu().numpy(), feed.labels.cpu().numpy()
    return {"loss": loss, **classification_scores(predicted, labels)}


def classification_scores(predicted: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """In percent, as the benchmark tables give them."""
    classes = int(max(predicted.max(), labels.max())) + 1
    right, present, claimed = (
        np.bincount(values, minlength=classes)
        for values in (labels[predicted == labels], labels, predicted)
    )
    either = present + claimed
    return {
        "acc": 100 * int(right.sum()) / len(labels),
        "balanced_acc": 100 * float(np.mean(right[present > 0] / present[present > 0])),
        "macro_f1": 100 * float(np.mean(2 * right[either > 0] / either[either > 0])),
    }
