"""How a file or an array becomes a model's input, in training and in `evoladder predict` alike."""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import mode
from typing import ClassVar, Literal, Self

import numpy as np
from PIL import Image

from evaluators.errors import InputError
from evaluators.trainer.data import pictures
from evaluators.trainer.data.errors import NAMED_AT_MOST, OtherKind, counted, setting
from evaluators.trainer.data.samples import Samples
from evaluators.trainer.data.settings import DataSettings, InputKind

Size = tuple[int, ...]
"""A size holds all the sides of an input but its channels, such as an image's height and width."""
Decoded = np.ndarray | str
"""Decoding gives an input with its channels last, or says which one cannot be read and why."""

_DEFAULT_SIDE = 32
_SAMPLED_RECORDINGS, _SAMPLED_INPUTS = 32, 256
_TO_GREY = np.array([[0.299], [0.587], [0.114]], np.float32)  # as Pillow weighs them
_SCALES = {
    "bytes": "with bytes divided by 255",
    "16 bits": "with 16-bit values divided by 65535, and grey repeated as RGB",
    "integers": "with the whole numbers that the data had",
}


class Inputs(ABC):
    """A kind of input knows how its samples lie in an array, and how they reach one size."""

    noun: ClassVar[str]

    @abstractmethod
    def channels_last(self, batch: np.ndarray, where: str) -> np.ndarray:
        """Return a view of a batch with its channels last, however the user laid it out."""

    @abstractmethod
    def resized(self, one: np.ndarray, size: Size, where: str) -> np.ndarray:
        """Bring an input that has another size to this one, or raise InputError."""

    @abstractmethod
    def in_words(self, shape: tuple[int, ...]) -> str:
        """Spell out the shape of one input, whose channels come first."""

    def kept_type(self, batch: np.ndarray) -> type[np.number]:
        """Choose the type in which a batch's values are stored."""
        return np.float32

    def rows_of(
        self, batch: np.ndarray, where: str, rows: Iterable[int], as_floats: bool = False
    ) -> Iterator[np.ndarray]:
        """Yield those rows with their channels last, in the type that is stored."""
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
        self, readings: Iterable[Decoded], size: Size | None, name_of: Callable[[int], str]
    ) -> Iterator[Decoded]:
        """Bring all inputs to one size, which is by default that of the first."""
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
    """Without a length, signals must be equally long. Stretching one would change its pitch."""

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


class Arrays(Inputs):
    """A model gets arrays in the shape that they have. Their first axis counts as the channels."""

    noun = "array"

    def kept_type(self, batch: np.ndarray) -> type[np.number]:
        """Keep integers, which may be token ids, unless they are a scan of 8 or 16 bits."""
        is_scan = batch.ndim > 3 and batch.itemsize <= 2
        is_kept = batch.dtype.kind in "iu" and not is_scan
        return np.int64 if is_kept else np.float32

    def channels_last(self, batch: np.ndarray, where: str) -> np.ndarray:
        return batch[:, None] if batch.ndim == 1 else np.moveaxis(batch, 1, -1)

    def resized(self, one: np.ndarray, size: Size, where: str) -> np.ndarray:
        own, wanted = ((one.shape[-1], *sides) for sides in (one.shape[:-1], size))
        raise InputError(f"{where} has the shape {own}, and the others {wanted}: make them alike")

    def in_words(self, shape: tuple[int, ...]) -> str:
        return f"arrays of shape {shape}"


def fit_in_bytes(images: np.ndarray) -> bool:
    return images.dtype == np.uint8 or bool(
        images.dtype.kind in "iu" and images.min() >= 0 and images.max() <= 255
    )


@dataclass(frozen=True)
class Preprocessing(pictures.Decoding):
    """This decides how a file becomes a model's input.

    Training reads its files through this object, and an exported model stores it, so that the
    model's card describes the same steps that `evoladder predict` takes.
    """

    inputs: InputKind = "images"
    size: Size | None = None
    """Inputs are brought to this size. Without it, each keeps its own."""
    length: int | None = None
    """Signals are cut or padded to this length. Without it, another length is refused."""
    channels: int | None = None
    """Recordings are mixed to this many channels. If it is 1, pictures become grey."""
    sample_rate: int | None = None
    """Recordings are resampled to this rate."""
    values: Literal["bytes", "16 bits", "0 to 1", "integers", "other"] | None = None
    """This says what the training data's values were, once they have been read."""

    @classmethod
    def of(cls, settings: DataSettings) -> Self:
        """Take what the settings say, before any data has been seen."""
        return cls(
            pages=settings.pages, inputs=settings.inputs, size=settings.size, length=settings.length
        )

    @property
    def kind(self) -> Inputs:
        kinds = {"images": Images(), "signals": Signals(self.length), "arrays": Arrays()}
        return kinds[self.inputs]

    @property
    def shape(self) -> tuple[int, ...]:
        """A trained model's input has this shape, with the channels first."""
        assert self.channels is not None and self.size is not None
        return self.channels, *self.size

    def as_trained_on(self, train: Samples) -> Self:
        """Add the shape and the scale of the training data, which new inputs must then match."""
        some = train[:: 1 + len(train) // _SAMPLED_INPUTS].read()
        trained = replace(self, channels=train.shape[0], size=train.shape[1:])
        if some.dtype == np.uint8:
            return replace(trained, values="bytes", depth=8)
        if some.dtype == np.int64:
            return replace(trained, values="integers")
        if self.depth == 16:
            return replace(trained, values="16 bits")
        is_unit = some.min() >= 0 and 0.5 < some.max() <= 1
        return replace(trained, values="0 to 1" if is_unit else "other", depth=16)

    def read(self, file: Path) -> np.ndarray:
        """Read the one input in a picture, a .wav or an .npy file, with its channels last.

        Raises InputError if it does not suit, and one of `DECODING_ERRORS` if it is damaged.
        """
        if file.suffix.lower() == ".npy":
            return next(self.each_of(np.load(file)[None], str(file)))
        one = self._recording(file) if _is_recording(file) else self._picture(file)
        return self._fitted(one, str(file))

    def each_of(self, batch: np.ndarray, where: str) -> Iterator[np.ndarray]:
        """Yield the inputs along an array's first axis. Messages call the array `where`."""
        as_floats = self.values not in (None, "bytes", "integers")
        rows = self.kind.rows_of(batch, where, range(len(batch)), as_floats)
        return (self._fitted(one, where) for one in rows)

    def in_words(self) -> str:
        """Tell the card's reader how to prepare inputs, as the end of a sentence on their shape."""
        scale = _SCALES.get(self.values or "", "scaled as the data was")
        if self.sample_rate:
            scale = f"from -1 to 1, at {self.sample_rate:,} samples a second"
        if self.pages == "channels":
            scale += ", and a file's pages as its channels"
        if self.inputs == "images":
            return f"{scale}. Resize other images to that size, bilinearly and\nwithout cropping."
        if self.length:
            return f"{scale}. Cut longer signals, and pad shorter ones with zeros at the end."
        return f"{scale}."

    def _fitted(self, one: np.ndarray, where: str) -> np.ndarray:
        kind = self.kind
        if self.values is not None:
            can_resize = self.inputs == "images" or self.length is not None
            if one.shape[-1] != self.channels or not (can_resize or one.shape[:-1] == self.size):
                own = kind.in_words((one.shape[-1], *one.shape[:-1]))
                raise InputError(f"the model takes {kind.in_words(self.shape)}, not {own}")
        if self.values == "bytes" and one.dtype != np.uint8:
            raise InputError("the model learnt from whole numbers from 0 to 255, not from floats")
        return kind.fitted(one, self.size, where)

    def _picture(self, file: Path) -> np.ndarray:
        if self.inputs != "images":
            raise ValueError("neither an .npy nor a .wav file")
        if self.values == "other":
            raise InputError("the model learnt from floats of its own scale: give it an .npy file")
        pixels = pictures.decode(file, self)
        if self.channels != 1 or pixels.shape[2] != 3 or self.pages == "channels":
            return pixels
        if pixels.dtype == np.uint8:
            return np.asarray(Image.fromarray(pixels).convert("L"))[..., None]
        return np.asarray(pixels @ _TO_GREY)

    def _recording(self, file: Path) -> np.ndarray:
        from scipy.signal import resample_poly

        if self.values is not None and self.sample_rate is None:
            raise InputError("the model did not learn from recordings")
        rate, values = _read_wav(file)
        if values.dtype.kind in "iu":  # from -1 to 1, whatever the depth
            limits = np.iinfo(values.dtype)
            half = (limits.max - limits.min + 1) / 2
            values = (values - (limits.min + half)) / half
        if not len(values) or not np.isfinite(values).all():
            raise ValueError("it is empty, or holds NaN")
        if self.sample_rate not in (None, rate):
            values = resample_poly(values, self.sample_rate, rate)
        values = np.asarray(values, np.float32).reshape(len(values), -1)
        own, usual = values.shape[1], self.channels
        if usual is not None and {own, usual} == {1, 2}:
            return np.repeat(values.mean(1, keepdims=True), usual, axis=1)
        return values


def _is_recording(file: Path) -> bool:
    return file.suffix.lower() == ".wav"


def _read_wav(file: Path) -> tuple[int, np.ndarray]:
    from scipy.io import wavfile

    warnings.filterwarnings("ignore", "Chunk", wavfile.WavFileWarning)  # of a recorder's own notes
    rate, values = wavfile.read(file)
    return rate, values


def choose_preprocessing(
    settings: DataSettings,
    parts: Sequence[Sequence[Path]],
    picture_side: int | None,
    notes: list[str],
) -> tuple[Preprocessing, bool]:
    """Choose how to read files, by a sample of each part that a search reads.

    Args:
        settings: what the user has chosen.
        parts: each part's files, those of the training data first.
        picture_side: without `image_size`, pictures keep their usual size up to about this side.
        notes: receives a sentence on each choice that the user may not expect.

    Returns:
        The preprocessing, and whether it shrinks pictures to `picture_side`.
    """
    chosen = Preprocessing.of(settings)
    sample = [files[row] for files in parts for row in pictures.sampled_rows(len(files))]
    if settings.inputs != "images":
        return _as_most_recordings(chosen, sample, notes), False
    if recording := next(filter(_is_recording, sample), None):
        raise OtherKind(f"{recording} is no image", "To learn from it", inputs="signals")
    depth = pictures.choose_depth(pictures.deep_images(sample), settings, notes)
    chosen = replace(chosen, depth=depth)
    if settings.size or not picture_side:
        return replace(chosen, size=settings.size or (_DEFAULT_SIDE,) * 2), False
    usual: Size = (_DEFAULT_SIDE,) * 2
    with suppress(*pictures.DECODING_ERRORS):  # a damaged file is named when its turn comes
        usual = pictures.median_size(parts[0]) or chosen.read(sample[0]).shape[:-1]
    scale = min(picture_side / math.sqrt(math.prod(usual)), 1)
    return replace(chosen, size=tuple(max(round(side * scale), 1) for side in usual)), scale < 1


def _as_most_recordings(
    chosen: Preprocessing, files: Sequence[Path], notes: list[str]
) -> Preprocessing:
    recordings, rates, channels = list(filter(_is_recording, files)), [], []
    for file in recordings[:: 1 + len(recordings) // _SAMPLED_RECORDINGS]:
        with suppress(*pictures.DECODING_ERRORS):
            rate, values = _read_wav(file)
            rates.append(rate)
            channels.append(math.prod(values.shape[1:]))
    if not rates:
        return chosen
    rate, usual = mode(sorted(rates)), mode(sorted(channels))
    form = {1: " in mono", 2: " in stereo"}.get(usual, "")
    notes.append(f"Recordings are read{form} at {rate:,} samples a second, from -1 to 1.")
    return replace(chosen, sample_rate=rate, channels=usual)


def all_readable(readings: Iterable[Decoded], noun: str) -> Iterator[np.ndarray]:
    """Yield the inputs, or refuse the unreadable ones. It reads on, so as to name several."""
    problems = []
    for image in readings:
        if not isinstance(image, str):
            yield image
            continue
        problems.append(image)
        if len(problems) == NAMED_AT_MOST:
            break
    if problems:
        raise InputError(
            f"these {noun}s cannot be read; convert or remove them, or set "
            f"{setting('skip_unreadable', True)}:\n  " + "\n  ".join(problems)
        )
