"""The benchmark's data: for each seed, another draw of training images, and others to test on."""

import gzip
from pathlib import Path

import numpy as np

CIFAR = Path("images/cifar10-4000.npz")
"""In the data folder."""
FASHION = Path("/usr/share/datasets/fashion-mnist")
"""Where Debian's dataset-fashion-mnist puts it."""
NAMES = ("cifar-1000", "cifar-3000", "fashion-5000")
_CIFAR_TESTED, _FASHION_TESTED = 1000, 2000
_FASHION_DRAWN = 30_000
"""The other half of its training images is for choosing constants."""


def write(name: str, seed: int, data: Path, fashion: Path, file: Path) -> None:
    source, _, count = name.partition("-")
    rng = np.random.default_rng(seed)
    arrays = (
        _cifar(data, int(count), rng) if source == "cifar" else _fashion(fashion, int(count), rng)
    )
    np.savez(file, **dict(zip(("x_train", "y_train", "x_test", "y_test"), arrays, strict=True)))


def _cifar(data: Path, count: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    sample = np.load(data / CIFAR)
    x, y = sample["x_train"], sample["y_train"]
    order = rng.permutation(len(y))
    train, test = order[:count], order[-_CIFAR_TESTED:]
    return x[train], y[train], x[test], y[test]


def _fashion(folder: Path, count: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """The largest class has ten times the images of the smallest. The test images are as given."""
    (x, y), (x_test, y_test) = (_idx(folder, part) for part in ("train", "t10k"))
    shares = rng.permutation(np.geomspace(1, 0.1, 10))
    counts = np.round(count * shares / shares.sum()).astype(int)
    rows = [
        rng.choice(np.flatnonzero(y[:_FASHION_DRAWN] == label), wanted, replace=False)
        for label, wanted in enumerate(counts)
    ]
    train = rng.permutation(np.concatenate(rows))
    return x[train], y[train], x_test[:_FASHION_TESTED], y_test[:_FASHION_TESTED]


def _idx(folder: Path, part: str) -> tuple[np.ndarray, np.ndarray]:
    images, labels = (
        gzip.decompress((folder / f"{part}-{kind}-ubyte.gz").read_bytes())
        for kind in ("images-idx3", "labels-idx1")
    )
    x = np.frombuffer(images, np.uint8, offset=16).reshape(-1, 28, 28)
    return x, np.frombuffer(labels, np.uint8, offset=8)
