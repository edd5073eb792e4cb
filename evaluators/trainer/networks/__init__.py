"""The torch networks of the built-in spaces, as their benchmarks define them."""

from collections.abc import Callable

from torch import nn

from evaluators.trainer.networks import darts, mobile, nb101, nb201, transnas

BUILDERS: dict[str, Callable[..., nn.Module]] = {
    "nb201": nb201.build,
    "nb101": nb101.build,
    "darts": darts.build,
    "transnas-micro": transnas.micro,
    "transnas-macro": transnas.macro,
    "mobile": mobile.build,
}
"""`build(arch, channels, classes, width=, depth=)`. The defaults are the benchmark's sizes.

A `mobile` network has its sizes in its notation, and takes `dimensions=` instead."""
