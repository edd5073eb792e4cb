"""What `fit` was asked for. It is checked before torch is loaded."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evaluators.errors import InputError
from evo.config.config import SearchConfig, parse_config

LEAST_SECONDS = 20
_QUANTITY = re.compile(r"\s*([0-9][0-9,_]*\.?[0-9]*(?:e-?[0-9]+)?|\.[0-9]+)\s*([a-zµ]*)\s*")
_MILLISECONDS = {"": 1, "ms": 1, "s": 1e3, "us": 1e-3, "µs": 1e-3}
_COUNTS = {"": 1, "k": 1e3, "m": 1e6, "b": 1e9}


@dataclass(frozen=True)
class Request:
    evaluator: dict[str, Any]
    """The keys of [evaluator] that flags gave."""
    metric: str | None
    max_params: int | None
    max_latency_ms: float | None
    backbones: list[str] | None
    """None for ours. With an empty list, it trains from scratch."""
    seed: int

    @property
    def backbone_flag(self) -> str | None:
        """The flag that asks for pretrained weights, if any does."""
        if self.backbones:
            return "--backbones"
        return "--weights" if "weights" in self.evaluator else None

    def checked(self, time: str, devices: str | None) -> SearchConfig:
        """A config with nothing but these, so that the config's own checks apply to them."""
        search = {"direction": "maximize", "time": time, "seed": self.seed, "devices": devices}
        tables = {"search": search, "space": {"name": "mobile"}, "evaluator": self.evaluator}
        config = parse_config(tables, Path.cwd(), "the flags")
        if (config.search.time or 0) < LEAST_SECONDS:
            raise InputError(
                f"--time {time} is under {LEAST_SECONDS} s, which loading torch and writing a "
                "model would take most of. Write minutes as 10m."
            )
        if config.search.devices != "cpu" and len(config.search.devices or ()) > 1:
            raise InputError(f"--devices {devices} names several GPUs, but `fit` uses one")
        return config


def from_anywhere(name: str) -> str:
    """A file, a folder or "file.py:function" by its whole path. Any other name stays."""
    file, colon, function = name.rpartition(":")
    for path, rest in ((name, ""), (file, colon + function)):
        if path and os.path.exists(os.path.expanduser(path)):
            return os.path.abspath(os.path.expanduser(path)) + rest
    return name


def milliseconds(text: str) -> float:
    return _quantity(text, _MILLISECONDS, "--max-latency", "5ms or 0.1s")


def count(text: str) -> int:
    return round(_quantity(text, _COUNTS, "--max-params", "100000, 100k or 2.5M"))


def _quantity(text: str, units: dict[str, float], flag: str, examples: str) -> float:
    match = _QUANTITY.fullmatch(text.lower())
    # A comma may only set thousands apart: 1,5ms is not 15.
    if match and match[2] in units and not re.search(r",(?![0-9]{3}(?![0-9]))", text):
        value = float(re.sub("[,_]", "", match[1])) * units[match[2]]
        if 0 < value < 2**53:
            return value
    raise InputError(f"{flag} must be above 0, and written like {examples}, not {text!r:.40}")
