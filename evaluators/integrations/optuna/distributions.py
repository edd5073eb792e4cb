"""A `suggest_*` call's distribution gives the gene that stands for it, and settles its value."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Self


@dataclass(frozen=True)
class Range:
    """This is a range of numbers, which are integers if its bounds are."""

    low: float
    high: float
    step: float | None
    log: bool

    @classmethod
    def of(cls, kind: type, low: Any, high: Any, step: Any, log: bool) -> Self:
        """Build a range from a `suggest_*` call, and raise ValueError where Optuna does."""
        low, high, step = kind(low), kind(high), None if step is None else kind(step)
        step = None if kind is int and step == 1 else step
        if not (math.isfinite(low) and math.isfinite(high) and low <= high):
            raise ValueError(f"low ({low}) and high ({high}) must be finite, and in that order")
        if log and (low <= 0 or step is not None):
            raise ValueError("log=True needs a low above 0, and no step")
        if step is None:
            return cls(low, high, None, bool(log))
        if step <= 0:
            raise ValueError(f"step must be above 0, not {step}")
        steps = (_exact(high) - _exact(low)) // _exact(step)
        return cls(low, kind(_exact(low) + steps * _exact(step)), step if steps else None, False)

    @property
    def gene(self) -> dict[str, Any]:
        return {"low": self.low, "high": self.high, "step": self.step, "log": self.log}

    @property
    def is_discrete(self) -> bool:
        return self.size < math.inf

    @property
    def size(self) -> float:
        if self.step is None and not isinstance(self.low, int) and self.low < self.high:
            return math.inf
        return int((_exact(self.high) - _exact(self.low)) / _exact(self.step or 1)) + 1

    def around(self, value: float) -> Iterator[Any]:
        """Give the other values of a discrete range, nearest first."""
        step = self.step or 1
        for distance in range(1, int(self.size)):
            for other in (value - distance * step, value + distance * step):
                if self.low - step / 2 < other < self.high + step / 2:
                    yield self.settle(other, 0)[1]

    def settle(self, proposed: Any, unit: float) -> tuple[Any, Any]:
        """Return the value for the objective, and the one for the config.

        It is the nearest to the one proposed. With no proposal, it lies `unit` of the way along the
        range.
        """
        is_number = isinstance(proposed, int | float) and not isinstance(proposed, bool)
        value = min(max(proposed if is_number else self._at(unit), self.low), self.high)
        if self.step is not None:
            first, step = _exact(self.low), _exact(self.step)
            value = first + round((_exact(value) - first) / step) * step
        value = round(value) if isinstance(self.low, int) else float(value)
        return value, value

    def for_optuna(self) -> Any:
        from optuna.distributions import FloatDistribution, IntDistribution

        if isinstance(self.low, int):
            return IntDistribution(self.low, int(self.high), self.log, int(self.step or 1))
        return FloatDistribution(self.low, self.high, self.log, self.step)

    def _at(self, unit: float) -> float:
        margin = (self.step or isinstance(self.low, int)) / 2  # the bounds' fair share
        low, high = self.low - margin, self.high + margin
        if self.log:
            return math.exp((1 - unit) * math.log(low) + unit * math.log(high))
        return (1 - unit) * low + unit * high


class Categories:
    """A config holds a choice that is no JSON by its name, or else by its place in the list."""

    is_discrete = True

    def __init__(self, choices: Sequence[Any]) -> None:
        self._choices = list(choices)
        if not self._choices:
            raise ValueError("there must be at least one choice")
        self._by_label: dict[str, tuple[Any, Any]] = {}
        for place, choice in enumerate(self._choices):
            try:
                label = _plain(choice)
            except TypeError:
                label = getattr(choice, "__name__", None) or getattr(choice, "name", None)
                if not isinstance(label, str) or token(label) in self._by_label:
                    label = f"{type(choice).__name__} {place}"
            self._by_label.setdefault(token(label), (choice, label))

    @property
    def gene(self) -> dict[str, Any]:
        return {"choices": [label for _, label in self._by_label.values()]}

    @property
    def size(self) -> float:
        return len(self._by_label)

    def around(self, label: Any) -> Iterator[Any]:
        """Give the other labels, from the next one round."""
        labels, place = self.gene["choices"], list(self._by_label).index(token(label))
        yield from labels[place + 1 :] + labels[:place]

    def choice_for(self, label: Any) -> Any:
        return self._by_label.get(token(label), (label,))[0]

    def label_of(self, choice: Any) -> Any:
        same = (label for listed, label in self._by_label.values() if listed is choice)
        return next(same, choice)

    def settle(self, proposed: Any, unit: float) -> tuple[Any, Any]:
        listed = list(self._by_label.values())
        return self._by_label.get(token(proposed)) or listed[int(unit * len(listed))]

    def for_optuna(self) -> Any:
        from optuna.distributions import CategoricalDistribution

        return CategoricalDistribution(self._choices)


def distribution_of(gene: Mapping[str, Any]) -> Range | Categories:
    return Categories(gene["choices"]) if "choices" in gene else Range(**gene)


def _exact(number: float) -> Fraction:
    return Fraction(str(number))


def _plain(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") and not isinstance(value, type) else value
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict) and all(isinstance(name, str) for name in value):
        return {name: _plain(value[name]) for name in sorted(value)}
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise TypeError


def token(label: Any) -> str:
    """Spell a label so that 1 and 1.0 are the same, but True is not."""
    return repr(int(label) if isinstance(label, float) and label.is_integer() else label)
