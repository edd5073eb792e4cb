"""Bounds on what is known of a candidate, before training or from its reports."""

import math
from collections.abc import Mapping

Limits = Mapping[str, tuple[float, float]]


def broken_limit(limits: Limits, values: Mapping[str, float]) -> str | None:
    """Describe the first limit that a known value breaks."""
    for name, (low, high) in limits.items():
        value = values.get(name, math.nan)
        if value < low:
            return f"{name} is {value:g}, under its limit of {low:g}"
        if value > high:
            return f"{name} is {value:g}, over its limit of {high:g}"
    return None
