"""What a search keeps of an earlier one. It is advice, and never among the search's results."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class EarlierSearch:
    name: str
    trials: int
    """How many it had, of which `configs` may be a sample."""
    configs: list[dict[str, Any]]
    """Best first, as that search spelt them. They may lie outside this search's space."""
    merits: list[float]
    """Each one's standing among all the trials, as a normal score. Higher is better."""

    @property
    def genes(self) -> list[str]:
        return sorted({name for config in self.configs for name in config})
