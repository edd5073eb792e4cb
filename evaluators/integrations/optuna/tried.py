"""The paths that trials took through an objective's discrete parameters, so that none is repeated.

The search knows only the union of each parameter's ranges. Where one bounds another, many of its
proposals therefore come to the same trial, and only the trial can see that.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from evaluators.integrations.optuna.distributions import Categories, Range, token

Counts = Callable[[int], bool]
"""Whether the trial of that number is to count."""


@dataclass
class Fork:
    """The place after some parameters have their values."""

    ways: dict[tuple[str, str], dict[str, "Fork"]] = field(default_factory=dict)
    """By the name and range that were asked for next, and then by the value."""
    size: float = 0
    """How many values that range has."""
    ends: set[int] = field(default_factory=set)
    """The trials that have come no further."""

    def follow(self, path: Iterable[tuple[str, Range | Categories, Any]]) -> "Fork | None":
        """Give None once the path has a continuous value, or one outside its range."""
        fork = self
        for name, asked, value in path:
            values = fork.ways.setdefault((name, repr(asked.gene)), {})
            fork.size = asked.size
            if not asked.is_discrete or asked.settle(value, 0)[1] != value:
                return None
            fork = values.setdefault(token(value), Fork())
        return fork

    def is_used_up(self, counts: Counts) -> bool:
        if not self.ways:
            return any(map(counts, self.ends))
        values, *others = self.ways.values()
        if others or len(values) < self.size:
            return False
        return all(fork.is_used_up(counts) for fork in values.values())

    def leads_to_nothing_new(
        self, name: str, asked: Range | Categories, value: Any, counts: Counts
    ) -> bool:
        fork = self.ways.get((name, repr(asked.gene)), {}).get(token(value))
        return fork is not None and fork.is_used_up(counts)
