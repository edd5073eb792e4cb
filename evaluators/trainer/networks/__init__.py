"""The torch networks that the trainer builds, and tools that work on any model."""

from collections.abc import Callable

from torch import nn

from evaluators.trainer.networks.spaces import (
    darts_network,
    mobile_network,
    nb101_network,
    nb201_network,
    transnas_macro_network,
    transnas_micro_network,
)

BUILDERS: dict[str, Callable[..., nn.Module]] = {
    "nb201": nb201_network,
    "nb101": nb101_network,
    "darts": darts_network,
    "transnas-micro": transnas_micro_network,
    "transnas-macro": transnas_macro_network,
    "mobile": mobile_network,
}
"""Each space's network comes from `builder(arch, channels, classes, width=, depth=)`.

The default sizes are the benchmark's. A `mobile` network has its sizes in its notation,
and takes `dimensions=` instead."""
