"""Each task's real data, split once and written where both sides read it."""

from pathlib import Path

import numpy as np

IMAGES = Path("images/cifar10-4000.npz")
"""In the data folder."""


def _visits() -> tuple[np.ndarray, np.ndarray]:
    """The RAND Health Insurance Experiment: 20,190 years of visits to a doctor."""
    from statsmodels.datasets import randhie

    table = randhie.load_pandas()
    return table.exog.to_numpy(np.float32), np.log1p(table.endog.to_numpy(np.float32))


def _digits() -> tuple[np.ndarray, np.ndarray]:
    from sklearn.datasets import load_digits

    x, y = load_digits(return_X_y=True)
    return (x / 16).astype(np.float32), y


def _small_images(data: Path) -> tuple[np.ndarray, np.ndarray]:
    """2,400 of CIFAR-10's images at half their size."""
    images = np.load(data / IMAGES)
    x = images["x_train"][:2400].reshape(-1, 16, 2, 16, 2, 3).mean(axis=(2, 4), dtype=np.float32)
    return (x / 64 - 2), images["y_train"][:2400].astype(np.int64)


def write_arrays(task: str, data: Path, path: Path) -> None:
    x, y = _small_images(data) if task == "cnn" else {"lightgbm": _visits, "mlp": _digits}[task]()
    val, train = np.split(np.random.default_rng(0).permutation(len(x)), [len(x) // 3])
    np.savez(path, x_train=x[train], y_train=y[train], x_val=x[val], y_val=y[val])
