"""The benchmark tables, and how each is searched."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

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
    """The highest cost at which results are read."""
    last_epoch_only: bool = False
    published: float | None = None
    """What MPENAS published for this table, at a cost of 200."""

    @property
    def sign(self) -> int:
        """The factor that turns the metric into a loss."""
        return -1 if self.direction == "maximize" else 1

    @property
    def has_rungs(self) -> bool:
        """Whether anything is recorded before full training."""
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
    "noisy-arlbench": (
        "return",
        "maximize",
        ("dqn-atari-phoenix", "dqn-box2d-lunar-lander", "sac-brax-ant"),
    ),
}
_ONE_RUNG = ("transnas-", "taskset-last-", "lcbench-final-", "xgboost-", "deepar-")


def _table(name: str, family: str, space: str | None, metric: str) -> Benchmark:
    return Benchmark(name, f"{name}.csv.gz", family, space, metric)


def _list_benchmarks() -> Iterable[Benchmark]:
    for data_set, published in _NB201_PUBLISHED.items():
        table = _table(f"nb201-{data_set}", "nb201", "nb201", "val_acc")
        yield replace(table, resumable=False, published=published)
    for space in ("transnas-macro", "transnas-micro"):
        for task, metric in _TRANSNAS_METRICS.items():
            yield _table(f"{space}-{task}", "transnas", space, metric)
    for family in ("taskset", "taskset-last"):
        for task in _TASKSET_TASKS:
            yield replace(
                _table(f"taskset-{task}", family, None, "val_loss"),
                name=f"{family}-{task}",
                direction="minimize",
                horizon=25.0,
                last_epoch_only=family == "taskset-last",
            )
    for family, (metric, direction, tasks) in _GENE_FAMILIES.items():
        for task in tasks:
            table = _table(f"{family}-{task}", family, None, metric)
            yield replace(table, direction=direction, horizon=25.0)


CATALOGUE = {benchmark.name: benchmark for benchmark in _list_benchmarks()}
FAMILIES = tuple(dict.fromkeys(benchmark.family for benchmark in CATALOGUE.values()))
GENE_FAMILIES = ("boosting", "arlbench", "opda", "lcbench", "xgboost", "deepar", "taskset")
"""Those over which the default strategy's ratio to the peers is taken."""
SET_ASIDE = frozenset(
    name
    for family in GENE_FAMILIES
    for name in sorted(name for name, table in CATALOGUE.items() if table.family == family)[1::3]
)
"""Every third table of a family, from the second. No constant of ours is chosen on these."""


def select(patterns: Iterable[str]) -> list[Benchmark]:
    """The benchmarks that match any pattern: a family, a name, or a name with wildcards."""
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
    """The epochs at which a table records the metric, in rising order."""
    prefix = f"{metric}@"
    return sorted(int(name.removeprefix(prefix)) for name in frame if name.startswith(prefix))


@cache
def read_frame(benchmark: Benchmark, data: Path) -> pd.DataFrame:
    """The table as every method may see it."""
    frame = pd.read_csv(benchmark.path(data), float_precision="round_trip")
    if not benchmark.last_epoch_only:
        return frame
    last = f"@{epochs_of(frame, benchmark.metric)[-1]}"
    return frame[[name for name in frame if "@" not in name or name.endswith(last)]]


@cache
def read_finals(benchmark: Benchmark, data: Path) -> np.ndarray:
    """Every row's result at full training; not finite where the run failed."""
    frame = read_frame(benchmark, data)
    last = epochs_of(frame, benchmark.metric)[-1]
    return np.asarray(frame[f"{benchmark.metric}@{last}"], dtype=float)
