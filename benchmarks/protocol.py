"""How every method is scored, ours and the peers' alike.

Four simulated workers search a table. The cost at a moment is the number of workers times the
simulated time, in mean full trainings, so work in flight and idle time both count. The value at a
cost is that of the best fully trained candidate so far. Its rank is its place in the table.
"""

import math
import statistics
import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from benchmarks.catalogue import Benchmark

WORKERS = 4
REPORTING_SEEDS = range(20)
"""Settings are tuned on seeds from 100 up, and never on these."""
EXPERIMENT_SEEDS = range(1000, 1020)
"""Those of the experiments that have no peer, such as the papers'."""


def split_method(method: str) -> tuple[str, dict[str, Any]]:
    """A method's name, and the options after its colon, which are TOML: `asha:eta=4,first=1`."""
    name, _, options = method.partition(":")
    return name, tomllib.loads(f"options = {{{options}}}")["options"]


@dataclass(frozen=True)
class Run:
    """One search: everything that determines its trace, apart from the method's code."""

    method: str
    """A name, with any changed options; see `split_method`."""
    benchmark: Benchmark
    seed: int
    horizon: float
    """The highest cost at which the trace may be read."""
    workers: int = WORKERS
    target: float | None = None
    """A value at which the search may stop early."""

    @property
    def method_name(self) -> str:
        return split_method(self.method)[0]

    @property
    def options(self) -> dict[str, Any]:
        return split_method(self.method)[1]

    def reaches_target(self, value: float) -> bool:
        sign = self.benchmark.sign
        return self.target is not None and sign * value <= sign * self.target


@dataclass(frozen=True)
class Trace:
    """A search's full trainings: the cost at which each ended, and its result."""

    costs: Sequence[float]
    values: Sequence[float]
    cpu_seconds: float = 0.0
    jobs: int = 0


def geometric_mean(numbers: Iterable[float]) -> float:
    return statistics.geometric_mean(numbers)


def mean_and_interval(by_seed: Sequence[float] | np.ndarray) -> tuple[float, float, float]:
    """The mean of two or more, and the ends of its 95% confidence interval."""
    mean = float(np.mean(by_seed))
    margin = float(stats.t.ppf(0.975, len(by_seed) - 1) * stats.sem(by_seed))
    return mean, mean - margin, mean + margin


def sorted_losses(benchmark: Benchmark, finals: np.ndarray) -> np.ndarray:
    """The table's results from best to worst, without its failures."""
    return np.sort(benchmark.sign * finals[np.isfinite(finals)])


class Scores:
    """One method's traces on one table, one a seed, read against that table's final results."""

    def __init__(self, benchmark: Benchmark, finals: np.ndarray, traces: Sequence[Trace]) -> None:
        self.traces = traces
        self._sign = benchmark.sign
        self._sorted_losses = sorted_losses(benchmark, finals)

    @property
    def optimum(self) -> float:
        return float(self._sign * self._sorted_losses[0])

    def _losses_at(self, cost: float) -> np.ndarray:
        # A search with no full training yet is given the table's worst result.
        worst = self._sorted_losses[-1]
        return np.array(
            [
                np.min(
                    self._sign * np.asarray(trace.values, dtype=float),
                    where=np.asarray(trace.costs) <= cost,
                    initial=worst,
                )
                for trace in self.traces
            ]
        )

    def values_at(self, cost: float) -> np.ndarray:
        """Each seed's best fully trained result."""
        return self._sign * self._losses_at(cost)

    def ranks_at(self, cost: float) -> np.ndarray:
        """Each seed's place in the table: 1 is the optimum, and ties share the better place."""
        return np.searchsorted(self._sorted_losses, self._losses_at(cost)) + 1

    def value(self, cost: float) -> float:
        """The mean over seeds."""
        return float(self.values_at(cost).mean())

    def rank(self, cost: float) -> float:
        """The geometric mean over seeds."""
        return geometric_mean(self.ranks_at(cost).tolist())

    def costs_to(self, target: float) -> list[float]:
        """The cost at which each seed first matched the target; infinite where it never did."""
        return [
            min(
                (
                    cost
                    for cost, value in zip(trace.costs, trace.values, strict=True)
                    if self._sign * value <= self._sign * target
                ),
                default=math.inf,
            )
            for trace in self.traces
        ]

    def median_cost_to(self, target: float) -> float:
        """Infinite unless more than half of the seeds got there."""
        return statistics.median(self.costs_to(target))
