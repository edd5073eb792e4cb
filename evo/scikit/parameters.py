"""scikit-learn's parameter distributions as genes, and a candidate's config as parameters again."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from evaluators.errors import InputError

_GRID = "grid"
_DRAWS = 100
"""Of a distribution that can only be sampled."""
_TAIL = 0.001


class Parameters:
    """Of several dicts, one is chosen by a gene, and each has its own genes, named `1:C`."""

    def __init__(self, distributions: object) -> None:
        grids = distributions if isinstance(distributions, list | tuple) else [distributions]
        self.genes: dict[str, dict[str, Any]] = {}
        self._readers: dict[str, tuple[str, Callable[[Any], Any]]] = {}
        for number, grid in enumerate(grids):
            if not isinstance(grid, Mapping):
                raise InputError(f"param_distributions must be dicts, not {grid!r:.60}")
            for name, given in grid.items():
                gene, reader = _gene(name, given)
                key = f"{number}:{name}" if len(grids) > 1 else name
                when = {"when": {_GRID: [f"#{number}"]}} if len(grids) > 1 else {}
                self.genes[key] = gene | when
                self._readers[key] = name, reader
        if len(grids) > 1:
            self.genes[_GRID] = {"choices": [f"#{number}" for number in range(len(grids))]}
        if not self.genes:
            raise InputError("param_distributions names no parameter")

    @property
    def names(self) -> set[str]:
        return {name for name, _ in self._readers.values()}

    def of(self, config: Mapping[str, Any]) -> dict[str, Any]:
        readers = self._readers.items()
        return {name: read(config[key]) for key, (name, read) in readers if key in config}


def _gene(name: str, given: Any) -> tuple[dict[str, Any], Callable[[Any], Any]]:
    if isinstance(given, Mapping):
        return (
            _choices(name, given["choices"], given) if "choices" in given else (dict(given), _as_is)
        )
    if hasattr(given, "ppf"):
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
    if kind == "randint":
        return {"low": int(low), "high": int(high), "step": 1}, _as_is
    if kind == "uniform":
        return {"low": float(low), "high": float(high)}, _as_is
    if kind in ("loguniform", "reciprocal") and low > 0:
        return {"low": float(low), "high": float(high), "log": True}, _as_is
    number = int if hasattr(given, "pmf") else float
    return {"low": _TAIL, "high": 1 - _TAIL}, lambda share: number(given.ppf(share))


def _choices(
    name: str, given: Iterable[Any], rest: Mapping[str, Any]
) -> tuple[dict[str, Any], Callable[[Any], Any]]:
    """Numbers stay numbers, which are ordered. Anything else is searched by a label."""
    values = [value.item() if isinstance(value, np.generic) else value for value in given]
    if not values:
        raise InputError(f"{name} has an empty list of values")
    are_numbers = all(type(value) in (int, float) and math.isfinite(value) for value in values)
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
    """The same in every process, so that a search can resume."""
    if isinstance(value, str):
        return value
    text = value.__repr__(N_CHAR_MAX=10**6) if isinstance(value, BaseEstimator) else repr(value)
    return " ".join(re.sub(r" at 0x[0-9a-fA-F]+", "", text).split())
