"""The data sets that a config may name."""

import gzip
from pathlib import Path

import numpy as np
from filelock import FileLock

from evaluators.data.arrays import array_examples, as_pixels
from evaluators.data.images import Examples, Source
from evaluators.errors import InputError

_TORCHVISION = {
    "cifar10": "CIFAR10",
    "cifar100": "CIFAR100",
    "mnist": "MNIST",
    "fashion-mnist": "FashionMNIST",
}
NAMES = ("digits", *_TORCHVISION)
DEBIAN_FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
"""Where the package dataset-fashion-mnist puts its archives."""


def named_source(name: str, root: Path) -> Source:
    if name == "digits":
        return _digits()
    classes, train = _torchvision(name, root, train=True)
    return Source(
        classes,
        train,
        test=lambda: _torchvision(name, root, train=False)[1],
        mirrors=name != "mnist",
    )


def _digits() -> Source:
    from sklearn.datasets import load_digits

    digits = load_digits()
    pixels = as_pixels(digits.images / 16, "digits")
    return Source(list("0123456789"), array_examples(pixels, digits.target.astype(np.int64)))


def _torchvision(name: str, root: Path, train: bool) -> tuple[list[str], Examples]:
    from torchvision import datasets

    try:
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(root / f"{name}.lock"):  # workers start together, and one download will do
            if name == "fashion-mnist":
                _unpack_missing(DEBIAN_FASHION_MNIST, root / "FashionMNIST" / "raw")
            dataset = getattr(datasets, _TORCHVISION[name])(root, train=train, download=True)
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"{name} could not be downloaded to or read from {root}: {error}\n"
            "Set data_dir to a writable folder that holds torchvision's copy of it."
        ) from error
    pixels = as_pixels(np.asarray(dataset.data), name)
    return dataset.classes, array_examples(pixels, np.asarray(dataset.targets, np.int64))


def _unpack_missing(source: Path, target: Path) -> None:
    """torchvision downloads nothing if it finds the unpacked files."""
    target.mkdir(parents=True, exist_ok=True)
    for archive in source.glob("*.gz"):
        if not (target / archive.stem).exists():
            partial = target / "partial"
            partial.write_bytes(gzip.decompress(archive.read_bytes()))
            partial.replace(target / archive.stem)
