"""Times on a CPU whose speed keeps changing.

A neighbour on the same core slows everything by half for seconds on end, so no number of runs
shows the true time. But a fixed yardstick that runs in turn with the model slows alike. The model's
time is taken in yardsticks, and a yardstick's in seconds once for each search.
"""

import hashlib
import platform
import re
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

Run = Callable[[], list[float]]
"""One pass, which gives the clock's readings along the way. The first and last are taken for it."""

ROUNDS, FEWEST_ROUNDS = 24, 5
MOST_BLOCKS = 4
DOUBT = 0.012
"""Blocks of rounds go on until the result's standard error is this share of it."""
RUNS_A_ROUND = 3
MOST_CPU_SECONDS = 3.0
CALIBRATION_ROUNDS = 256


def in_yardsticks(run: Run, yardstick: Run) -> float:
    _round(run), _round(yardstick)  # to warm up
    ratios: list[np.ndarray] = []
    began = time.thread_time()
    for done in range(1, MOST_BLOCKS * ROUNDS + 1):
        ratios.append(_round(run) / _round(yardstick).sum())
        is_late = done >= FEWEST_ROUNDS and time.thread_time() - began > MOST_CPU_SECONDS
        if is_late or (done % ROUNDS == 0 and _doubt(ratios) <= DOUBT):
            break
    return float(np.median(_alike(ratios), axis=0).sum())


def usual_seconds(yardstick: Run) -> float:
    return float(np.median([_round(yardstick).sum() for _ in range(CALIBRATION_ROUNDS)]))


def cached_seconds(runtime: str, folder: Path) -> float | None:
    """The yardstick's time in a run that keeps none, but began with one from this folder."""
    name = hashlib.sha256(f"{_processor()} {runtime} 1".encode()).hexdigest()[:16]
    with suppress(OSError, ValueError):
        return float((folder / f"{name}.txt").read_text())
    return None


def _doubt(ratios: list[np.ndarray]) -> float:
    """The quartiles of a normal sample lie about as far apart as its median errs, times √n."""
    low, high = np.quantile(np.log([steps.sum() for steps in ratios]), [0.25, 0.75])
    return float((high - low) / np.sqrt(len(ratios)))


def _round(run: Run) -> np.ndarray:
    """The least time of each step. A whole pass is seldom left alone, but each step is at times."""
    passes, least_cpu = [], np.inf
    for _ in range(RUNS_A_ROUND):
        cpu, began = time.thread_time(), time.perf_counter()
        passes.append(np.diff([began, *run(), time.perf_counter()]))
        least_cpu = min(least_cpu, time.thread_time() - cpu or np.inf)
    steps = np.min(_alike(passes), axis=0)
    # A step that outlasts the system's time slice always waits for its turn.
    return np.asarray(steps * min(1, least_cpu / steps.sum()))


def _alike(passes: list[np.ndarray]) -> list[np.ndarray]:
    """A model that takes other steps each time is timed whole."""
    is_regular = len(set(map(len, passes))) == 1
    return passes if is_regular else [steps.sum(keepdims=True) for steps in passes]


def _processor() -> str:
    with suppress(OSError):
        if named := re.search(r"model name.*", Path("/proc/cpuinfo").read_text()):
            return named[0]
    return platform.node()
