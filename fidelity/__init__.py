"""The numerics of the fidelity ladder: arrays and graphs in, arrays out, and no I/O."""

__all__: list[str] = []
