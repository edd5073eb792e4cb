"""The names of the 13 zero-cost proxies of NAS-Bench-Suite-Zero. This does not import torch.

To add one, write `def name(passes: Passes) -> float` in scores.py, and list it there and here.
"""

ALL_PROXIES = (
    *("params", "flops", "l2_norm", "synflow", "zen"),  # these need only the inputs' shape
    *("nwot", "jacov", "epe_nas", "grad_norm", "plain", "snip", "fisher", "grasp"),
)
DEFAULT_PROXIES = ("flops", "nwot", "jacov")
"""These add most to a ranking for each second that they take."""
