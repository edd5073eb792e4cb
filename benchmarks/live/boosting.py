"""LightGBM, with a few rounds for an epoch."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np

from benchmarks.live.evaluator import train as train

ROUNDS = 9
_FIXED = {"objective": "l2", "bagging_freq": 1, "num_threads": 1, "verbose": -1}


@cache
def _read(arrays: Path) -> dict[str, np.ndarray]:
    return dict(np.load(arrays))


class Boosting:
    def __init__(
        self, arrays: Path, config: Mapping[str, Any], seed: int, epochs: int, saved: Path | None
    ) -> None:
        self._data = _read(arrays)
        self._settings = {**_FIXED, **config, "seed": seed % 2**31}
        self._saved = saved and saved / "model.txt"
        self._booster: Any = None

    def epoch(self, number: int) -> float:
        if self._booster is None:
            rows = lightgbm.Dataset(self._data["x_train"], self._data["y_train"])
            valid = rows.create_valid(self._data["x_val"], self._data["y_val"])
            self._booster = lightgbm.train(
                self._settings,
                rows,
                ROUNDS,
                [valid],
                init_model=self._saved,
                keep_training_booster=True,
            )
        else:
            for _ in range(ROUNDS):
                self._booster.update()
        return float(self._booster.eval_valid()[0][2])

    def save(self, folder: Path) -> None:
        self._booster.save_model(folder / "model.txt")
