"""What one slot takes of a node."""

import math
from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class SlotResources:
    cpus: float
    gpus: float

    def __str__(self) -> str:
        return " and ".join(
            f"{amount:g} {name}{'' if amount == 1 else 's'}" for name, amount in self.bundle.items()
        )

    @property
    def bundle(self) -> dict[str, float]:
        return {"CPU": self.cpus, "GPU": self.gpus} if self.gpus else {"CPU": self.cpus}

    def slots_on(self, node: Mapping[str, float]) -> int:
        """How many fit in a node's resources."""
        by_cpus = _times(node.get("CPU", 0), self.cpus)
        if not self.gpus:
            return by_cpus
        gpus = int(node.get("GPU", 0))
        # A share never spans two GPUs.
        by_gpus = gpus * _times(1, self.gpus) if self.gpus < 1 else _times(gpus, self.gpus)
        return min(by_cpus, by_gpus)


def _times(whole: float, part: float) -> int:
    return math.floor(round(whole / part, 6))
