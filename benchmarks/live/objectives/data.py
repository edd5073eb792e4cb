"""The first 12,000 images of Fashion-MNIST, as Debian's `dataset-fashion-mnist` has them."""

import gzip
from pathlib import Path

import numpy as np

FOLDER = Path("/usr/share/datasets/fashion-mnist")
COUNT = 12_000


def images() -> tuple[np.ndarray, np.ndarray]:
    with gzip.open(FOLDER / "train-images-idx3-ubyte.gz") as file:
        pixels = np.frombuffer(file.read(16 + COUNT * 784), np.uint8, offset=16)
    with gzip.open(FOLDER / "train-labels-idx1-ubyte.gz") as file:
        labels = np.frombuffer(file.read(8 + COUNT), np.uint8, offset=8)
    return pixels.reshape(-1, 28, 28).astype(np.float32) / 255, labels.astype(np.int64)


def one_against_the_rest(wanted: int, rows: int) -> tuple[np.ndarray, ...]:
    """Images pooled to 7 by 7: so many to train on, and 4,000 to validate on."""
    x, y = images()
    x, y = x.reshape(-1, 7, 4, 7, 4).mean(axis=(2, 4)).reshape(-1, 49), (y == wanted).astype(int)
    return x[:rows], y[:rows], x[-4000:], y[-4000:]
