"""The kinds of input: how each lies in an array, and how it is brought to one size."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from PIL import Image

from evaluators.errors import InputError
from evaluators.trainer.data.errors import OtherKind, setting
from evaluators.trainer.data.images import Reading, Size, counted


class Inputs(ABC):
    noun: ClassVar[str]

    @abstractmethod
    def channels_last(self, batch: np.ndarray, where: str) -> np.ndarray:
        """A view of a batch of numbers, however the user laid it out."""

    @abstractmethod
    def resized(self, one: np.ndarray, size: Size, where: str) -> np.ndarray:
        """Of an input that has another size."""

    @abstractmethod
    def in_words(self, shape: tuple[int, ...]) -> str:
        """The shape of one, whose channels come first."""

    def kept_type(self, batch: np.ndarray) -> type[np.number]:
        """The type in which a batch's values are stored."""
        return np.float32

    def rows_of(
        self, batch: np.ndarray, where: str, rows: Iterable[int], as_floats: bool = False
    ) -> Iterator[np.ndarray]:
        """Those rows with their channels last, in the type that is kept."""
        if batch.size == 0 or batch.dtype.kind not in "biuf":
            raise InputError(
                f"{where} must hold {self.noun}s, not {batch.dtype} of shape {batch.shape[1:]}"
            )
        batch = self.channels_last(batch, where)
        kept = np.float32 if as_floats else self.kept_type(batch)
        for row in rows:
            one = batch[row].astype(kept, copy=False)
            if kept is np.float32 and not np.isfinite(one).all():
                raise InputError(f"{where} holds NaN or infinity")
            yield one

    def fitted(self, one: np.ndarray, size: Size | None, where: str) -> np.ndarray:
        return one if size is None or one.shape[:-1] == size else self.resized(one, size, where)

    def alike(
        self, readings: Iterable[Reading], size: Size | None, name_of: Callable[[int], str]
    ) -> Iterator[Reading]:
        """Brings all to one size, which is by default that of the first."""
        first, its_row = None, 0
        for row, one in enumerate(readings):
            if isinstance(one, str):
                yield one
                continue
            if first is None:
                first, its_row, size = one, row, one.shape[:-1] if size is None else size
            elif (one.shape[-1], one.dtype) != (first.shape[-1], first.dtype):
                raise InputError(
                    f"{name_of(row)} has {counted(one.shape[-1], 'channel')} of {one.dtype}, but "
                    f"{name_of(its_row)} has {first.shape[-1]} of {first.dtype}: make them alike"
                )
            yield one if one.shape[:-1] == size else self.fitted(one, size, name_of(row))


class Images(Inputs):
    noun = "image"

    def channels_last(self, batch: np.ndarray, where: str) -> np.ndarray:
        if batch.ndim not in (3, 4):
            raise OtherKind(
                f"{where} must hold images of (height, width), with or without channels, "
                f"not {batch.dtype} of shape {batch.shape[1:]}",
                "If they are no images",
                inputs="signals" if batch.ndim == 2 else "arrays",
            )
        if batch.ndim == 3:
            return batch[..., None]
        # The channels are the shorter end.
        return np.moveaxis(batch, 1, 3) if batch.shape[1] <= batch.shape[3] else batch

    def resized(self, one: np.ndarray, size: Size, where: str) -> np.ndarray:
        planes = [
            Image.fromarray(plane).resize((size[1], size[0]), Image.Resampling.BILINEAR)
            for plane in np.moveaxis(one, 2, 0)
        ]
        return np.stack([np.asarray(plane) for plane in planes], axis=2)

    def in_words(self, shape: tuple[int, ...]) -> str:
        return f"images of {shape[1]}x{shape[2]} in {counted(shape[0], 'channel')}"

    def kept_type(self, batch: np.ndarray) -> type[np.number]:
        return np.uint8 if fit_in_bytes(batch) else np.float32


@dataclass(frozen=True)
class Signals(Inputs):
    noun = "signal"
    length: int | None = None
    """Without it, all must be as long as each other. Stretching one would change its pitch."""

    def channels_last(self, batch: np.ndarray, where: str) -> np.ndarray:
        if batch.ndim not in (2, 3):
            raise InputError(
                f"{where} must hold signals of (length), with or without channels, "
                f"not of shape {batch.shape[1:]}"
            )
        if batch.ndim == 2:
            return batch[..., None]
        return np.moveaxis(batch, 1, 2) if batch.shape[1] <= batch.shape[2] else batch

    def resized(self, one: np.ndarray, size: Size, where: str) -> np.ndarray:
        if self.length is None:
            raise InputError(
                f"{where} is {len(one):,} long, and the others {size[0]:,}. To cut signals to "
                "one length, or pad them with zeros, set "
                f"{setting('length', max(len(one), *size))}."
            )
        return np.pad(one[: size[0]], ((0, max(size[0] - len(one), 0)), (0, 0)))

    def in_words(self, shape: tuple[int, ...]) -> str:
        return f"signals of length {shape[1]:,} in {counted(shape[0], 'channel')}"


@dataclass(frozen=True)
class Arrays(Inputs):
    """A model gets them in the shape that they have. Their first axis counts as the channels."""

    noun = "array"
    keeps_integers: bool = True

    def kept_type(self, batch: np.ndarray) -> type[np.number]:
        """Integers may be token ids. A volume of bytes or of 16 bits is a scan, and is large."""
        is_scan = batch.ndim > 3 and batch.itemsize <= 2
        is_kept = self.keeps_integers and batch.dtype.kind in "iu" and not is_scan
        return np.int64 if is_kept else np.float32

    def channels_last(self, batch: np.ndarray, where: str) -> np.ndarray:
        return batch[:, None] if batch.ndim == 1 else np.moveaxis(batch, 1, -1)

    def resized(self, one: np.ndarray, size: Size, where: str) -> np.ndarray:
        own, wanted = ((one.shape[-1], *sides) for sides in (one.shape[:-1], size))
        raise InputError(f"{where} has the shape {own}, and the others {wanted}: make them alike")

    def in_words(self, shape: tuple[int, ...]) -> str:
        return f"arrays of shape {shape}"


def inputs_named(name: str, length: int | None = None, keeps_integers: bool = True) -> Inputs:
    return {"images": Images(), "signals": Signals(length), "arrays": Arrays(keeps_integers)}[name]


def fit_in_bytes(images: np.ndarray) -> bool:
    return images.dtype == np.uint8 or bool(
        images.dtype.kind in "iu" and images.min() >= 0 and images.max() <= 255
    )
