"""The tables of recorded trainings, and how a search of one is scored. README.md has the method."""

import statistics
from collections.abc import Iterable
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from benchmarks.runs import Trace

WORKERS = 4
Direction = Literal["maximize", "minimize"]


@dataclass(frozen=True)
class Benchmark:
    """One table and the search that is run on it."""

    name: str
    file: str
    family: str
    space: str | None
    metric: str
    direction: Direction = "maximize"
    resumable: bool = True
    horizon: float = 50.0
    """Results are read up to this cost."""
    published: float | None = None
    """MPENAS published this result for the table, at a cost of 200."""

    @property
    def sign(self) -> int:
        """This factor turns the metric into a loss."""
        return -1 if self.direction == "maximize" else 1

    @property
    def has_rungs(self) -> bool:
        """This is true if anything is recorded before full training."""
        return not self.name.startswith(_ONE_RUNG)

    def path(self, data: Path) -> Path:
        return data / "tables" / self.file


_NB201_PUBLISHED = {"cifar10": 91.23, "cifar100": 72.61, "imagenet16": 46.44}
_TRANSNAS_METRICS = {
    "autoencoder": "val_ssim",
    "class_object": "val_acc",
    "class_scene": "val_acc",
    "jigsaw": "val_acc",
    "normal": "val_ssim",
    "room_layout": "val_neg_loss",
    "segmentsemantic": "val_pixel_acc",
}
_TASKSET_TASKS = (
    "patch128-lstm128-bs64",
    "patch32-gru128-bs128",
    "patch32-irnn64-relu-avg-bs128",
    "patch32-lstm128-e128-bs128",
    "patch32-vrnn128-tanh-bs128",
    "patch32-vrnn64-relu-avg-bs128",
)
_ARLBENCH_TASKS = (
    "dqn-atari-phoenix",
    "dqn-box2d-lunar-lander",
    "dqn-cc-mountain-car",
    "ppo-minigrid-unlock",
    "sac-box2d-bipedal-walker",
    "sac-brax-ant",
    "sac-cc-pendulum",
)
_GENE_FAMILIES: dict[str, tuple[str, Direction, tuple[str, ...]]] = {
    "boosting": ("val_loss", "minimize", ("diabetes", "digits-odd")),
    "arlbench": ("return", "maximize", _ARLBENCH_TASKS),
    "opda": ("val_acc", "maximize", ("imagenet-alexnet", "mnli-deberta-base")),
    "lcbench": (
        "val_acc",
        "maximize",
        (
            "curves-blood-transfusion-service-center",
            *(f"final-{data}" for data in ("covertype", "fashion-mnist", "higgs", "segment")),
        ),
    ),
    "xgboost": ("error", "minimize", ("a6a", "heart", "ijcnn1", "madelon", "svmguide1")),
    "deepar": (
        "crps",
        "minimize",
        ("electricity", "exchange-rate", "m4-daily", "m4-monthly", "m4-yearly", "solar"),
    ),
    "taskset": ("val_loss", "minimize", _TASKSET_TASKS),
    "noisy-arlbench": (
        "return",
        "maximize",
        ("dqn-atari-phoenix", "dqn-box2d-lunar-lander", "sac-brax-ant"),
    ),
}
_ONE_RUNG = ("transnas-", "lcbench-final-", "xgboost-", "deepar-")


def _table(name: str, family: str, space: str | None, metric: str) -> Benchmark:
    return Benchmark(name, f"{name}.csv.gz", family, space, metric)


def _list_benchmarks() -> Iterable[Benchmark]:
    for data_set, published in _NB201_PUBLISHED.items():
        table = _table(f"nb201-{data_set}", "nb201", "nb201", "val_acc")
        yield replace(table, resumable=False, published=published)
    for space in ("transnas-macro", "transnas-micro"):
        for task, metric in _TRANSNAS_METRICS.items():
            yield _table(f"{space}-{task}", "transnas", space, metric)
    for family, (metric, direction, tasks) in _GENE_FAMILIES.items():
        for task in tasks:
            table = _table(f"{family}-{task}", family, None, metric)
            yield replace(table, direction=direction, horizon=25.0)


CATALOGUE = {benchmark.name: benchmark for benchmark in _list_benchmarks()}
FAMILIES = tuple(dict.fromkeys(benchmark.family for benchmark in CATALOGUE.values()))
GENE_FAMILIES = ("boosting", "arlbench", "opda", "lcbench", "xgboost", "deepar", "taskset")
"""These families have hyperparameters, and no architectures."""
SET_ASIDE = frozenset(
    name
    for family in GENE_FAMILIES
    for name in sorted(name for name, table in CATALOGUE.items() if table.family == family)[1::3]
)
"""Every third table of a family is set aside: no constant of ours is chosen on it."""


def select(patterns: Iterable[str]) -> list[Benchmark]:
    """List the benchmarks that match any pattern: a family, a name, or a name with wildcards."""
    chosen: set[str] = set()
    for pattern in patterns:
        matches = {
            name
            for name, benchmark in CATALOGUE.items()
            if pattern == benchmark.family or fnmatchcase(name, pattern)
        }
        if not matches:
            raise ValueError(f"no table matches {pattern!r}; the families are {FAMILIES}")
        chosen |= matches
    return [benchmark for name, benchmark in CATALOGUE.items() if name in chosen]


def epochs_of(frame: pd.DataFrame, metric: str) -> list[int]:
    """List the epochs at which a table records the metric, in rising order."""
    prefix = f"{metric}@"
    return sorted(int(name.removeprefix(prefix)) for name in frame if name.startswith(prefix))


@cache
def read_frame(benchmark: Benchmark, data: Path) -> pd.DataFrame:
    return pd.read_csv(benchmark.path(data), float_precision="round_trip")


@cache
def read_finals(benchmark: Benchmark, data: Path) -> np.ndarray:
    """Read every row's result at full training, which is not finite where the run failed."""
    frame = read_frame(benchmark, data)
    last = epochs_of(frame, benchmark.metric)[-1]
    return np.asarray(frame[f"{benchmark.metric}@{last}"], dtype=float)


@dataclass(frozen=True)
class TableSearch:
    """One method's search of one table, on simulated workers."""

    method: str
    benchmark: Benchmark
    seed: int
    workers: int = WORKERS
    target: float | None = None
    """The search may stop once it has a result this good."""

    def reaches_target(self, value: float) -> bool:
        sign = self.benchmark.sign
        return self.target is not None and sign * value <= sign * self.target


def sorted_losses(benchmark: Benchmark, finals: np.ndarray) -> np.ndarray:
    """Return the table's results from best to worst, without its failures."""
    return np.sort(benchmark.sign * finals[np.isfinite(finals)])


def as_ranks(trace: Trace, benchmark: Benchmark, finals: np.ndarray) -> Trace:
    """Turn a trace of trained rows into the rank of each improvement.

    Rank 1 is the optimum, and ties share the better rank. A kept run thus holds none of the
    table's own figures.
    """
    losses = benchmark.sign * finals[np.asarray(trace.values, dtype=int)]
    ranks = np.searchsorted(sorted_losses(benchmark, finals), losses) + 1
    return replace(trace, values=ranks.tolist()).improvements()


class Scores:
    """One method's traces of ranks on one table, with one trace for each seed."""

    def __init__(self, benchmark: Benchmark, finals: np.ndarray, traces: Iterable[Trace]) -> None:
        self.traces = list(traces)
        self._sign = benchmark.sign
        self._losses = sorted_losses(benchmark, finals)

    def ranks_at(self, cost: float) -> np.ndarray:
        """Return each seed's best rank so far, which is the worst until a full training ends."""
        worst = np.searchsorted(self._losses, self._losses[-1]) + 1
        best = [
            np.min(trace.values, where=np.less_equal(trace.costs, cost), initial=worst)
            for trace in self.traces
        ]
        return np.array(best, dtype=int)

    def values_at(self, cost: float) -> np.ndarray:
        """Return each seed's best fully trained result."""
        return self._sign * self._losses[self.ranks_at(cost) - 1]

    def rank(self, *costs: float) -> float:
        """Return the geometric mean of the ranks over the seeds and the costs."""
        return float(np.exp(np.log([self.ranks_at(cost) for cost in costs]).mean()))

    def median_cost_to(self, target: float) -> float:
        """Return the median cost of matching the target. It is infinite unless most seeds did."""
        rank = np.searchsorted(self._losses, self._sign * target, side="right")
        return statistics.median(trace.cost_to(rank) for trace in self.traces)
