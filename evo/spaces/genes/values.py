"""The values that genes take: plain JSON, so that they survive the database unchanged."""

import json
import math
import reprlib
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from evaluators.errors import InputError

MAX_NESTING = 16

as_json = json.JSONEncoder(sort_keys=True, ensure_ascii=False, separators=(",", ":")).encode

_brief = reprlib.Repr()
_brief.maxlist, _brief.maxstring, _brief.maxother = 12, 80, 80
shown = _brief.repr
"""A value as a message quotes it: never long."""


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def token(value: Any) -> Hashable:
    """Equal for equal values: 1 is 1.0, but not True."""
    return value if type(value) in (int, float, str) else (as_json(value),)


def plain(value: Any, nesting: int = 0) -> Any:
    """The value as JSON will give it back: tuples become lists, and numpy's numbers Python's."""
    if nesting > MAX_NESTING:
        raise InputError(f"a value may be nested at most {MAX_NESTING} deep.")
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [plain(item, nesting + 1) for item in value]
    if isinstance(value, Mapping) and all(isinstance(name, str) for name in value):
        return {name: plain(item, nesting + 1) for name, item in value.items()}
    if isinstance(value, float) and not math.isfinite(value):
        raise InputError(f"{value} is not a finite number. Use a name for it, such as '{value}'.")
    if value is None or isinstance(value, str | int | float):
        return json.loads(as_json(value))  # sheds subclasses, such as enums
    raise InputError(
        f"{shown(value)} cannot be stored. Use text, numbers, booleans, lists or tables, "
        "and map them to objects in your evaluator."
    )
