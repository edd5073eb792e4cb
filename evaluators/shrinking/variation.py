"""Make new inputs like the user's. The original labels them, so no change can make a wrong label."""

import torch
from torch import Tensor

from evaluators.shrinking.rows import Batch
from evaluators.shrinking.signature import FILLS, LABELS, Signature
from evaluators.trainer.training.augmentation import Distorted, ShiftAndMirror, neighbours

_DISTORTION, _REPLACED_TOKENS, _MOST_BLEND = 0.7, 0.2, 0.5
_MOST_CHANNELS = 4


def varied(batch: Batch, signature: Signature, generator: torch.Generator) -> Batch:
    """Return changed inputs of a batch that is on the CPU."""
    inputs = signature.unlabelled(batch)
    blend = _MOST_BLEND * float(torch.rand(1, generator=generator)) ** 2
    for column, one in zip(signature.columns, signature.inputs, strict=True):
        if column not in inputs or one.name in (*FILLS, LABELS):
            continue
        values = inputs[column]
        if values.is_floating_point():
            is_an_image = values.dim() == 4 and values.shape[1] <= _MOST_CHANNELS
            values = _distorted(values, generator) if is_an_image else values
            inputs[column] = values.lerp(neighbours(values), blend)
        elif (
            values.dim() == 2
            and (one.name == "input_ids" or len(inputs) == 1)
            and one.shape[1] is None
        ):
            inputs[column] = _with_other_tokens(values, generator)
    return inputs


def _distorted(images: Tensor, generator: torch.Generator) -> Tensor:
    change = Distorted(ShiftAndMirror(flip=True, shift=min(images.shape[2:]) // 12), _DISTORTION)
    stored = images.movedim(1, -1).contiguous()
    return change.apply(stored, *change.draw(len(images), generator)).movedim(-1, 1)


def _with_other_tokens(tokens: Tensor, generator: torch.Generator) -> Tensor:
    """Swap some for others of the batch. One that nearly every row has is padding, or a marker."""
    _, places, counts = tokens.unique(return_inverse=True, return_counts=True)
    is_a_word = counts[places] < len(tokens)
    if not len(words := tokens[is_a_word]):
        return tokens
    others = words[torch.randint(len(words), tokens.shape, generator=generator)]
    is_replaced = is_a_word & (torch.rand(tokens.shape, generator=generator) < _REPLACED_TOKENS)
    return torch.where(is_replaced, others, tokens)
