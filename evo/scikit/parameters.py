"""Turn scikit-learn's parameter distributions into genes, and a config into parameters again."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import joblib
import numpy as np
from sklearn.base import BaseEstimator

from evaluators.errors import InputError
from evo.spaces.settings import MAX_CHOICES

_GRID = "grid"
_DRAWS = 100
"""So many values stand for a distribution that can only be sampled."""
_TAIL = 0.001
_EDGE = 1e-12
"""The ends of a uniform range are moved inwards by this share of it."""


class Parameters:
    """This maps parameters to genes.

    Of several dicts, a gene picks one. Each dict has genes of its own, with names such as `1:C`.
    """

    def __init__(self, distributions: object) -> None:
        grids = distributions if isinstance(distributions, list | tuple) else [distributions]
        self.genes: dict[str, dict[str, Any]] = {}
        self.objects: dict[str, Any] = {}
        """These choices are searched by a label. Each has a readable name here."""
        self.meanings: dict[str, str] = {}
        """This says of each gene whether it is a value, or a place in a distribution or a list."""
        self._readers: dict[str, tuple[str, Callable[[Any], Any]]] = {}
        if not grids:
            raise InputError("param_distributions is an empty list")
        for number, grid in enumerate(grids):
            if not isinstance(grid, Mapping):
                raise InputError(f"param_distributions must be dicts, not {grid!r:.60}")
            for name, given in grid.items():
                gene, reader = _gene(name, given)
                key = f"{number}:{name}" if len(grids) > 1 else name
                when = {"when": {_GRID: [f"#{number}"]}} if len(grids) > 1 else {}
                self.genes[key] = gene | when
                self._readers[key] = name, reader
                self._describe(key, gene, reader)
        if len(grids) > 1 or not self.genes:
            self.genes[_GRID] = {"choices": [f"#{number}" for number in range(len(grids))]}

    @property
    def names(self) -> set[str]:
        return {name for name, _ in self._readers.values()}

    def of(self, config: Mapping[str, Any]) -> dict[str, Any]:
        readers = self._readers.items()
        return {name: read(config[key]) for key, (name, read) in readers if key in config}

    def _describe(self, key: str, gene: Mapping[str, Any], read: Callable[[Any], Any]) -> None:
        labels = [choice for choice in gene.get("choices", ()) if isinstance(choice, str)]
        self.objects |= {f"the choice {text} of {key}": read(text) for text in labels}
        meaning = "its value"
        if isinstance(read, _Quantile):
            shares = np.linspace(_TAIL, 1 - _TAIL, 9)
            meaning = "a quantile of " + " ".join(f"{read(share):.9g}" for share in shares)
        elif isinstance(read, _Listed):
            meaning = f"a place in the list {joblib.hash([*map(label, read.values)])}"
        self.meanings[f"the gene {key}"] = meaning


def _gene(name: str, given: Any) -> tuple[dict[str, Any], Callable[[Any], Any]]:
    if isinstance(given, Mapping):
        return (
            _choices(name, given["choices"], given) if "choices" in given else (dict(given), _as_is)
        )
    if hasattr(given, "ppf") and hasattr(given, "support"):
        return _distribution(given)
    if hasattr(given, "rvs"):
        random = np.random.RandomState(0)
        return _choices(name, [given.rvs(random_state=random) for _ in range(_DRAWS)], {})
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise InputError(
            f"{name} needs a list of values, a scipy distribution, or a gene such as "
            f'{{"low": 1, "high": 8}}, not {given!r:.60}'
        )
    return _choices(name, given, {})


def _as_is(value: Any) -> Any:
    return value


def _distribution(given: Any) -> tuple[dict[str, Any], Callable[[Any], Any]]:
    family = getattr(given, "dist", None)
    kind, (low, high) = getattr(family, "name", ""), given.support()
    if low == high:
        return _choices("", [low], {})
    if kind == "randint":
        return {"low": int(low), "high": int(high), "step": 1}, _as_is
    if kind == "uniform":
        # A draw never has the very end of the range, which is often invalid, as C = 0 is.
        least, most = float(low + _EDGE * (high - low)), float(high - _EDGE * (high - low))
        return {"low": float(low), "high": float(high)}, lambda value: min(max(value, least), most)
    if kind in ("loguniform", "reciprocal") and low > 0:
        return {"low": float(low), "high": float(high), "log": True}, _as_is
    return {"low": _TAIL, "high": 1 - _TAIL}, _Quantile(given)


@dataclass(frozen=True)
class _Quantile:
    distribution: Any

    def __call__(self, share: float) -> float:
        value = float(self.distribution.ppf(share))
        return int(value) if hasattr(self.distribution, "pmf") and value.is_integer() else value


@dataclass(frozen=True)
class _Listed:
    """A list too long for a gene's choices is searched by the place in it."""

    values: list[Any]

    def __call__(self, place: int) -> Any:
        return self.values[place]


def _choices(
    name: str, given: Iterable[Any], rest: Mapping[str, Any]
) -> tuple[dict[str, Any], Callable[[Any], Any]]:
    """Numbers stay numbers, which are ordered. Anything else is searched by a label."""
    values = [value.item() if isinstance(value, np.generic) else value for value in given]
    if not values:
        raise InputError(f"{name} has an empty list of values")
    are_numbers = all(type(value) in (int, float) and math.isfinite(value) for value in values)
    if len(values) > MAX_CHOICES:
        places = {"low": 0, "high": len(values) - 1, "step": 1}
        return places, _Listed(sorted(values) if are_numbers else values)
    by_label: dict[Any, Any] = {value: value for value in values} if are_numbers else {}
    # To scikit-learn, 1 and 1.0 may mean one feature and all of them.
    if len(by_label) < len({repr(value) for value in values}):
        by_label = {}
        for number, value in enumerate(values):
            text = label(value)
            if by_label.setdefault(text, value) is not value:
                by_label[f"{text} #{number}"] = value
    return {**rest, "choices": list(by_label), "text": True}, by_label.__getitem__


def label(value: Any) -> str:
    """Describe a value by a text that is the same in every process, so that a search can resume."""
    if isinstance(value, str):
        return value
    text = value.__repr__(N_CHAR_MAX=10**6) if isinstance(value, BaseEstimator) else repr(value)
    return " ".join(re.sub(r" at 0x[0-9a-fA-F]+", "", text).split())
