"""Where each operation hangs in HOTNN's operation tree."""

import functools

from fidelity.hotnn import Operation

INPUT, OUTPUT = Operation("input"), Operation("output")
_FAMILIES = {"conv": "convolution", "pool": "pooling"}


@functools.cache
def leaf(name: str) -> Operation:
    return Operation(name, next((f for part, f in _FAMILIES.items() if part in name), ""))
