"""The tables with a second objective, and the two measures of a search on them."""

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import moocore
import numpy as np

from benchmarks.catalogue import CATALOGUE, Benchmark, read_finals, read_frame
from benchmarks.protocol import Trace

COST = 50.0
"""At which our searches are read."""
DEVICES = ("edgegpu", "raspi4", "pixel3")
REFERENCE = 1.1
"""The hypervolume's corner, where each objective runs from 0, the table's best, to 1."""


@dataclass(frozen=True)
class TradeOff:
    """A benchmark's metric, which is maximised, against a column, which is minimised."""

    benchmark: Benchmark
    column: str
    is_known: bool
    """Whether a user could have the column before training."""
    is_logarithmic: bool = False
    """Whether the regret, and the peers' models, take its logarithm."""


def _list_trade_offs() -> list[TradeOff]:
    file = "nb201-cifar100-hardware.csv.gz"
    hardware = replace(CATALOGUE["nb201-cifar100"], file=file, family="hardware", horizon=4 * COST)
    return [
        *(TradeOff(replace(hardware, name=name), f"{name}_ms", True) for name in DEVICES),
        *(
            TradeOff(Benchmark(n, f"{n}.csv.gz", "nmt", None, "val_bleu"), "decode_seconds", False)
            for n in ("nmt-ru-en", "nmt-sw-en")
        ),
        *(
            TradeOff(replace(table, horizon=COST), "params", True, is_logarithmic=True)
            for name, table in CATALOGUE.items()
            if name.startswith("lcbench-final-")
        ),
    ]


TRADE_OFFS = {trade_off.benchmark.name: trade_off for trade_off in _list_trade_offs()}


@cache
def read_losses(benchmark: Benchmark, data: Path) -> np.ndarray:
    """Each row's two objectives after full training; lower is better."""
    trade_off = TRADE_OFFS[benchmark.name]
    second = np.asarray(read_frame(benchmark, data)[trade_off.column], dtype=float)
    second = np.log(second) if trade_off.is_logarithmic else second
    return np.column_stack([-read_finals(benchmark, data), second])


def trained_by(trace: Trace, cost: float) -> np.ndarray:
    return np.asarray(trace.values, dtype=int)[np.asarray(trace.costs) <= cost]


def gap(losses: np.ndarray, trained: np.ndarray) -> float:
    """What the best trained row lacks of the table's best, as a mean under ten limits.

    They are the deciles of the second objective. With none under one, the median there counts.
    """
    gaps = []
    for limit in np.quantile(losses[:, 1], np.arange(1, 11) / 10):
        allowed = losses[losses[:, 1] <= limit, 0]
        found = losses[trained[losses[trained, 1] <= limit], 0]
        gaps.append((found.min() if found.size else np.nanmedian(allowed)) - np.nanmin(allowed))
    return float(np.mean(gaps))


def regret(losses: np.ndarray, trained: np.ndarray) -> float:
    """The share of the table's hypervolume that the trained rows lack, in percent."""
    low, high = np.nanmin(losses, axis=0), np.nanmax(losses, axis=0)
    scaled = (losses - low) / (high - low)
    whole = moocore.hypervolume(scaled[np.isfinite(scaled).all(axis=1)], ref=REFERENCE)
    found = moocore.hypervolume(scaled[trained], ref=REFERENCE) if trained.size else 0.0
    return float(100 * (1 - found / whole))
