"""Token ids, and a network that needs them as integers."""

import numpy as np
from torch import nn


def write_tokens(path):
    """Rows of ids, whose class is the first one's remainder by 3."""
    ids = np.random.default_rng(0).integers(0, 12, (120, 5), np.int32)
    np.savez(path, x_train=ids, y_train=ids[:, 0] % 3)
    return str(path)


class Embedder(nn.Embedding):
    def __init__(self, config):
        super().__init__(config.get("words", 12), 3)

    def forward(self, ids):
        return super().forward(ids)[:, 0]
