"""The three things that are tuned: their genes, their length, and the code that trains them."""

import importlib
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

WORKERS = 2
SEARCH_VARIABLE = "LIVE_SEARCH"
"""Holds the arguments of a `Search` for our workers."""


class Training(Protocol):
    def epoch(self, number: int) -> float:
        """Train it, and return the validation loss."""

    def save(self, folder: Path) -> None: ...


@dataclass(frozen=True)
class Task:
    trainer: str
    """The class in this package that trains it, as `module:name`."""
    genes: Mapping[str, Mapping[str, Any]]
    epochs: int
    seconds: float
    """The length of a search."""
    pruner: str
    """Optuna's best here; as `benchmarks.live.pruners` finds."""

    def load(self) -> Any:
        module, name = self.trainer.split(":")
        return getattr(importlib.import_module(f"benchmarks.live.{module}"), name)


def _between(low: float, high: float, log: bool = False) -> dict[str, Any]:
    return {"low": low, "high": high, "log": log}


_NETWORK_GENES = {
    "lr": _between(1e-4, 1e-1, log=True),
    "weight_decay": _between(1e-5, 1.0, log=True),
    "batch_size": _between(16, 256, log=True),
    "dropout": _between(0.0, 0.7),
    "depth": _between(1, 3),
    "activation": {"choices": ["ReLU", "Tanh", "GELU"]},
}
_BOOSTING_GENES = {
    "learning_rate": _between(3e-3, 1.0, log=True),
    "num_leaves": _between(4, 256, log=True),
    "min_data_in_leaf": _between(2, 200, log=True),
    "feature_fraction": _between(0.3, 1.0),
    "bagging_fraction": _between(0.4, 1.0),
    "lambda_l1": _between(1e-3, 30.0, log=True),
    "lambda_l2": _between(1e-3, 100.0, log=True),
}
TASKS = {
    "lightgbm": Task("boosting:Boosting", _BOOSTING_GENES, 27, 15, "late halving"),
    "mlp": Task(
        "networks:Mlp", _NETWORK_GENES | {"width": _between(16, 512, log=True)}, 27, 25, "median"
    ),
    "cnn": Task(
        "networks:Cnn", _NETWORK_GENES | {"width": _between(4, 32, log=True)}, 9, 30, "median"
    ),
}


@dataclass(frozen=True)
class Search:
    """What either side is told."""

    name: str
    seed: int
    arrays: Path
    """The task's data, as an .npz file."""
    folder: Path
    deadline: float

    @classmethod
    def from_arguments(cls, arguments: list[str]) -> "Search":
        name, seed, arrays, folder, deadline = arguments
        return cls(name, int(seed), Path(arrays), Path(folder), float(deadline))

    @property
    def task(self) -> Task:
        return TASKS[self.name]

    @property
    def results(self) -> Path:
        """A line a full training: when it ended, and its loss."""
        return self.folder / "results.txt"

    def start(self, config: Mapping[str, Any], seed: int, saved: Path | None = None) -> Training:
        training: Training = self.task.load()(self.arrays, config, seed, self.task.epochs, saved)
        return training

    def train_epoch(self, training: Training, number: int) -> float:
        loss = training.epoch(number)
        if number == self.task.epochs:
            with self.results.open("a", encoding="utf-8") as file:
                file.write(f"{time.time()} {loss}\n")
        return loss
