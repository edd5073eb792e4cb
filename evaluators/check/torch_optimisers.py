"""See what a user's torch optimisers hold as an epoch begins. This module does not import torch."""

import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple


class FirstStep(NamedTuple):
    has_state: bool
    """Such as momentum."""
    rates: tuple[float, ...]


@contextmanager
def watching_first_steps(is_due: Callable[[], bool], steps: list[FirstStep]) -> Iterator[None]:
    """Adds each optimiser's first step once it is due, if torch is loaded already."""
    if "torch" not in sys.modules:
        yield
        return
    seen: weakref.WeakSet[Any] = weakref.WeakSet()

    def look(optimiser: Any, *_: object) -> None:
        if is_due() and optimiser not in seen:
            seen.add(optimiser)
            held = (value for state in optimiser.state.values() for value in _values(state))
            rates = tuple(float(group.get("lr") or 0) for group in optimiser.param_groups)
            steps.append(FirstStep(any(value is not None for value in held), rates))

    with sys.modules["torch.optim.optimizer"].register_optimizer_step_pre_hook(look):
        yield


def _values(state: object) -> list[object]:
    return list(state.values()) if isinstance(state, dict) else [state]
