"""The objectives, and the log that a search keeps of its finished trials."""

import importlib
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Task:
    module: str
    direction: str
    seconds: float
    """The length of a search."""

    @property
    def sign(self) -> int:
        """Turns its value into a loss, and back."""
        return 1 if self.direction == "minimize" else -1

    def objective(self) -> Callable[[Any], float]:
        return importlib.import_module(f"{__package__}.{self.module}").objective


TASKS = {
    "scikit-learn": Task("classifiers", "maximize", 15),
    "pytorch": Task("layers", "maximize", 25),
    "lightgbm": Task("pruned_boosting", "maximize", 20),
    "xgboost": Task("boosters", "minimize", 20),
    "function": Task("formula", "minimize", 10),
}


@dataclass(frozen=True)
class Logged:
    """An objective that writes down when each trial returned, and its loss."""

    objective: Callable[[Any], float]
    log: Path
    sign: int

    def __call__(self, trial: Any) -> float:
        value = self.objective(trial)
        with self.log.open("a", encoding="utf-8") as file:
            file.write(f"{time.time()} {self.sign * value}\n")
        return value
