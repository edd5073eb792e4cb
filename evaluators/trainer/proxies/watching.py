"""See inside any model: its layers, and the functions that its forward pass calls."""

from collections.abc import Callable, Collection
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

WeightedLayer = nn.Conv1d | nn.Conv2d | nn.Conv3d | nn.Linear
BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
ACTIVATIONS = ("relu", "relu6", "hardtanh", "leaky_relu", "gelu", "silu", "hardswish")
"""These are ReLU and its relatives. `nn.ReLU6` calls hardtanh."""


def weighted_layers(model: nn.Module) -> list[WeightedLayer]:
    return [layer for layer in model.modules() if isinstance(layer, WeightedLayer)]


class Watch(TorchFunctionMode):
    """Shows `watcher` the input of each call to one of the named torch functions.

    Module hooks would miss `F.relu(x)`, and would see an in-place function's input too late.
    """

    def __init__(self, names: Collection[str], watcher: Callable[[Tensor], None]) -> None:
        super().__init__()
        self._names, self._watcher = names, watcher

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if args and getattr(func, "__name__", "").removesuffix("_") in self._names:
            self._watcher(args[0])
        return func(*args, **(kwargs or {}))
