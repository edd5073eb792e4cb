"""The time that `fit` was given. This module does not import torch, whose loading it times."""

import time


class Clock:
    def __init__(self, seconds: float = 0) -> None:
        self.total = seconds
        self._began = time.monotonic()
        self._reserved = 0.0

    @property
    def spent(self) -> float:
        return time.monotonic() - self._began

    @property
    def left(self) -> float:
        """Without what is reserved."""
        return max(self.total - self._reserved - self.spent, 0)

    def is_overrun(self, share: float) -> bool:
        """Whether ending now would be late by more than that share of the time."""
        return self.spent + self._reserved > (1 + share) * self.total

    def reserve(self, seconds: float) -> None:
        """Keep this much for the very end, in place of what was kept before."""
        self._reserved = seconds
