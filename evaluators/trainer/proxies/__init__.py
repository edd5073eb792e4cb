"""The zero-cost proxies: the 13 of NAS-Bench-Suite-Zero. This module does not import torch.

To add one, write `def name(passes: Passes) -> float` in a module here, and list it below.
"""

import pkgutil
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

Extra = Literal["activation_kernel", "jacobian", "layer_outputs", "hessian"]
"""What the shared passes record only if a proxy asks, as it slows them."""


class Proxy(NamedTuple):
    home: str
    """Its "module:function", in this package."""
    needs: tuple[Extra, ...] = ()

    def load(self) -> Callable[[Any], float]:
        function: Callable[[Any], float] = pkgutil.resolve_name(f"{__name__}.{self.home}")
        return function


PROXIES = {
    "params": Proxy("data_free:params"),
    "flops": Proxy("data_free:flops"),
    "l2_norm": Proxy("data_free:l2_norm"),
    "synflow": Proxy("data_free:synflow"),
    "zen": Proxy("data_free:zen"),
    "nwot": Proxy("with_data:nwot", needs=("activation_kernel",)),
    "jacov": Proxy("with_data:jacov", needs=("jacobian",)),
    "epe_nas": Proxy("with_data:epe_nas", needs=("jacobian",)),
    "grad_norm": Proxy("with_data:grad_norm"),
    "plain": Proxy("with_data:plain"),
    "snip": Proxy("with_data:snip"),
    "fisher": Proxy("with_data:fisher", needs=("layer_outputs",)),
    "grasp": Proxy("with_data:grasp", needs=("hessian",)),
}
ALL_PROXIES = tuple(PROXIES)
DEFAULT_PROXIES = ("flops", "nwot", "jacov")
"""Chosen by what each adds to a ranking per second: see docs/training.md."""
