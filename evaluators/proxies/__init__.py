"""The 13 zero-cost proxies of NAS-Bench-Suite-Zero. This module does not import torch."""

from typing import Literal, get_args

Proxy = Literal[
    "params",
    "flops",
    "l2_norm",
    "synflow",
    "zen",
    "nwot",
    "jacov",
    "epe_nas",
    "grad_norm",
    "plain",
    "snip",
    "fisher",
    "grasp",
]
ALL_PROXIES: tuple[Proxy, ...] = get_args(Proxy)
DEFAULT_PROXIES: tuple[Proxy, ...] = ("flops", "nwot", "jacov")
"""Chosen by what each adds to a ranking per second: see docs/training.md."""
