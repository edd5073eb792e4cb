"""What `shrink` was asked for. It is checked before torch is loaded."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evaluators.errors import InputError, did_you_mean
from evo.config.config import parse_config
from evo.config.sections import SearchSettings
from evo.fit.request import count, milliseconds

RUNTIMES = ("torch", "cuda", "onnx")


@dataclass(frozen=True)
class Limits:
    speedup: float | None
    latency_ms: float | None
    params: int | None
    runtime: str
    batch_size: int
    int8: bool

    @classmethod
    def of(
        cls,
        speedup: float | None,
        max_latency: float | str | None,
        max_params: int | str | None,
        runtime: str,
        batch_size: int,
        int8: bool,
    ) -> "Limits":
        if speedup is not None and not (
            isinstance(speedup, int | float) and 1 <= speedup < math.inf
        ):
            raise InputError(f"speedup must be a number from 1 up, such as 3, not {speedup!r:.40}")
        if runtime not in RUNTIMES:
            hint = did_you_mean(str(runtime).lower(), RUNTIMES)
            raise InputError(
                f"runtime must be one of {', '.join(RUNTIMES)}, not {runtime!r}.{hint}"
            )
        if type(batch_size) is not int or batch_size < 1:
            raise InputError(f"batch_size must be a whole number from 1 up, not {batch_size!r:.40}")
        latency = None if max_latency is None else milliseconds(str(max_latency))
        params = None if max_params is None else count(str(max_params).replace("e+", "e"))
        return cls(
            speedup and float(speedup),
            latency,
            params,
            runtime,
            batch_size,
            int8 and runtime == "onnx",
        )

    @property
    def wants_a_front(self) -> bool:
        return (self.speedup, self.latency_ms, self.params) == (None,) * 3

    def share(self, original_ms: float) -> float | None:
        """Return the share of the original's time that a model may take. 1 asks for nothing."""
        shares = [1 / (self.speedup or 1), (self.latency_ms or math.inf) / original_ms]
        return min(shares) if min(shares) < 1 else None


def search_settings(**keys: Any) -> SearchSettings:
    """Check the keys that `shrink` passes on to its search, as a config's would be."""
    tables = {
        "search": {"direction": "minimize"} | {k: v for k, v in keys.items() if v is not None},
        "space": {"name": "mobile"},
        "evaluator": {"function": print},
    }
    search = parse_config(tables, Path.cwd(), "the settings of shrink").search
    if not search.time:
        raise InputError('shrink needs some time, such as "10m"')
    return search
