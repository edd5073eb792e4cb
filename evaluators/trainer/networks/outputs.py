"""Tools that work on any torch model: find its outputs, seed it, watch it and count its size."""

from collections.abc import Iterator, Mapping

from torch import Tensor

_MAIN_NAMES = ("logits", "out")  # as Hugging Face and torchvision call them


def tensors_in(outputs: object) -> Iterator[Tensor]:
    """Yield the tensors in any tuples, lists, dicts and objects with `logits`, main one first."""
    if isinstance(outputs, Tensor):
        yield outputs
        return
    if not isinstance(outputs, Mapping | tuple | list):
        outputs = vars(outputs) if hasattr(outputs, "logits") else ()
    if isinstance(outputs, Mapping):
        named = outputs
        outputs = [named[name] for name in sorted(named, key=_precedence)]
    for inner in outputs:
        yield from tensors_in(inner)


def _precedence(name: object) -> tuple[bool, bool]:
    return name not in _MAIN_NAMES, "aux" in str(name).lower()


def main_output(outputs: object) -> Tensor:
    for tensor in tensors_in(outputs):
        return tensor
    raise ValueError(f"the model returned no tensor, but {outputs!r:.80}")
