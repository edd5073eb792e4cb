"""A search whose evaluator takes no time, for us and for Optuna, so that only overhead is timed."""

from collections.abc import Mapping
from typing import Any

NUMBERS = [f"number{index}" for index in range(4)]
"""Genes between 0 and 1."""
CHOICES = {f"choice{index}": ["a", "b", "c", "d", "e"] for index in range(2)}


def loss(config: Mapping[str, Any]) -> float:
    distance = sum((config[name] - 0.3) ** 2 for name in NUMBERS)
    return float(distance + 0.1 * sum(config[name] != "c" for name in CHOICES))
