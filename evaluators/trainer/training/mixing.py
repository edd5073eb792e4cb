"""Blend each input of a batch with its neighbour, as mixup does (Zhang et al., 2018)."""

import numpy as np
from torch import Tensor

_BETA_SHAPE = 0.5
"""Under 1, most blends are slight."""


def mixed(inputs: Tensor, chance: float, rng: np.random.Generator) -> tuple[Tensor, float]:
    """The batch, and how much of each input is its neighbour's: at most half."""
    if rng.random() >= chance:
        return inputs, 0.0
    share = 0.5 - abs(0.5 - rng.beta(_BETA_SHAPE, _BETA_SHAPE))
    return inputs.float().lerp(neighbours(inputs).float(), share), share


def neighbours(batch: Tensor) -> Tensor:
    return batch.roll(1, 0)
