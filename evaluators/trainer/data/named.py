"""The data sets that a config may name."""

import gzip
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from evaluators.errors import InputError
from evaluators.files import whole_file
from evaluators.trainer.data.images import Examples, Source, content_signature
from evaluators.trainer.data.preprocessing import Images, Preprocessing
from evaluators.trainer.data.targets import Classes

_TORCHVISION = {
    "cifar10": "CIFAR10",
    "cifar100": "CIFAR100",
    "mnist": "MNIST",
    "fashion-mnist": "FashionMNIST",
}
NAMES = ("digits", *_TORCHVISION)
DEBIAN_FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
"""Debian's package dataset-fashion-mnist puts its archives here."""


def named_source(name: str, root: Path) -> Source:
    if name == "digits":
        return _digits()
    dataset = _torchvision(name, root, train=True)
    return Source(
        Classes(np.arange(len(dataset.classes)), name, dataset.classes),
        Preprocessing(),
        _examples(dataset, name, root),
        test=lambda: _examples(_torchvision(name, root, train=False), name, root),
        test_origin=f"{name}'s own",
        mirrors=name != "mnist",
    )


def _digits() -> Source:
    from sklearn.datasets import load_digits

    digits = load_digits()
    pixels, labels = (digits.images[..., None] / 16).astype(np.float32), digits.target
    return Source(
        Classes(labels, "digits"),
        Preprocessing(),
        Examples.of("digits", pixels, labels.astype(np.int64)),
    )


def _examples(dataset: Any, name: str, root: Path) -> Examples:
    """List a data set without holding on to it, as every worker would have a copy."""
    train, signature = dataset.train, content_signature(np.asarray(dataset.data))

    def read(rows: np.ndarray) -> Iterator[np.ndarray]:
        return Images().rows_of(np.asarray(_torchvision(name, root, train).data), name, rows)

    where = name if train else f"{name} (test)"
    return Examples(where, np.array(np.asarray(dataset.targets), np.int64), read, lambda: signature)


def _torchvision(name: str, root: Path, train: bool) -> Any:
    from torchvision import datasets

    try:
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(root / f"{name}.lock"):  # workers start together, and one download will do
            if name == "fashion-mnist":
                _unpack_missing(DEBIAN_FASHION_MNIST, root / "FashionMNIST" / "raw")
            return getattr(datasets, _TORCHVISION[name])(root, train=train, download=True)
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"{name} could not be downloaded to or read from {root}: {error}\n"
            "Set `data_dir` to a writable folder that holds torchvision's copy of it."
        ) from error


def _unpack_missing(source: Path, target: Path) -> None:
    """Unpack the archives, since torchvision downloads nothing if it finds the unpacked files."""
    target.mkdir(parents=True, exist_ok=True)
    for archive in source.glob("*.gz"):
        if not (target / archive.stem).exists():
            with whole_file(target / archive.stem) as draft:
                draft.write_bytes(gzip.decompress(archive.read_bytes()))
