"""Inputs that are a file each: pictures, .npy arrays and .wav recordings."""

import hashlib
import math
import os
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import mode

import numpy as np
import PIL
import torch

from evaluators.errors import InputError
from evaluators.trainer.data import pictures
from evaluators.trainer.data.errors import OtherKind
from evaluators.trainer.data.images import Examples, Reading, Size, file_signature
from evaluators.trainer.data.inputs import Images, Inputs
from evaluators.trainer.data.loading import Loader

_DEFAULT_SIDE = 32
_DECODED_AT_ONCE = 64
_SAMPLED_RECORDINGS = 32


@dataclass(frozen=True)
class FileReader:
    """Training and `evoladder predict` both read through it."""

    inputs: Inputs
    size: Size | None
    decoding: pictures.Decoding
    shrunk_to: int | None = None
    """The side to which pictures are shrunk, where no setting asked for it."""

    @classmethod
    def of(
        cls, loader: Loader, searched: Sequence[Sequence[Path]], notes: list[str]
    ) -> "FileReader":
        """It goes by a sample of each part that a search reads, the training data first."""
        settings, inputs = loader.settings, loader.inputs
        sample = [files[row] for files in searched for row in pictures.sampled_rows(len(files))]
        if not isinstance(inputs, Images):
            return cls(inputs, settings.size, _as_most_recordings(sample, notes))
        if recording := next(filter(is_recording, sample), None):
            raise OtherKind(f"{recording} is no image", "To learn from it", inputs="signals")
        depth = pictures.choose_depth(
            pictures.deep_images(sample), settings, loader.is_present, notes
        )
        decoding = loader.decoding(depth)
        if settings.size or not loader.picture_side:
            return cls(inputs, settings.size or (_DEFAULT_SIDE,) * 2, decoding)
        usual = pictures.median_size(searched[0]) or _size_of_array(sample[0], inputs)
        scale = min(loader.picture_side / math.sqrt(math.prod(usual)), 1)
        size = tuple(max(round(side * scale), 1) for side in usual)
        return cls(inputs, size, decoding, loader.picture_side if scale < 1 else None)

    def examples(
        self, where: str, root: Path, files: Sequence[Path], labels: np.ndarray
    ) -> Examples:
        def read(rows: np.ndarray) -> Iterator[Reading]:
            with ThreadPoolExecutor(torch.get_num_threads()) as pool:
                for start in range(0, len(rows), _DECODED_AT_ONCE):
                    some = (files[row] for row in rows[start : start + _DECODED_AT_ONCE])
                    yield from pool.map(self.read, some)

        def signature() -> str:
            digest = hashlib.sha256(PIL.__version__.encode())
            for file in files:
                digest.update(os.fsencode(file))
                if os.path.exists(file):
                    digest.update(file_signature(file.stat()).encode())
            return f"{self.decoding} {self.size} {digest.hexdigest()}"

        return Examples(where, labels, read, signature, files=files, root=root)

    def read(self, file: Path) -> Reading:
        try:
            return self.inputs.fitted(self.decode(file), self.size, str(file))
        except InputError:
            raise
        except (EOFError, *pictures.DECODING_ERRORS) as error:
            return f"{file} ({pictures.why_unreadable(error)})"

    def decode(self, file: Path) -> np.ndarray:
        """At its own size, with the channels last."""
        if is_recording(file):
            return self._recording(file)
        if file.suffix.lower() == ".npy":
            return next(self.inputs.rows_of(np.load(file)[None], str(file), [0]))
        if not isinstance(self.inputs, Images):
            raise ValueError("neither an .npy nor a .wav file")
        return pictures.decode(file, self.decoding)

    def _recording(self, file: Path) -> np.ndarray:
        from scipy.signal import resample_poly

        rate, values = _read_wav(file)
        if values.dtype.kind in "iu":  # from -1 to 1, whatever the depth
            limits = np.iinfo(values.dtype)
            half = (limits.max - limits.min + 1) / 2
            values = (values - (limits.min + half)) / half
        if not len(values) or not np.isfinite(values).all():
            raise ValueError("it is empty, or holds NaN")
        if self.decoding.sample_rate not in (None, rate):
            values = resample_poly(values, self.decoding.sample_rate, rate)
        values = np.asarray(values, np.float32).reshape(len(values), -1)
        own, usual = values.shape[1], self.decoding.channels
        if usual is not None and {own, usual} == {1, 2}:
            return np.repeat(values.mean(1, keepdims=True), usual, axis=1)
        return values


def is_recording(file: Path) -> bool:
    return file.suffix.lower() == ".wav"


def _read_wav(file: Path) -> tuple[int, np.ndarray]:
    from scipy.io import wavfile

    warnings.filterwarnings("ignore", "Chunk", wavfile.WavFileWarning)  # of a recorder's own notes
    rate, values = wavfile.read(file)
    return rate, values


def _as_most_recordings(files: Sequence[Path], notes: list[str]) -> pictures.Decoding:
    recordings, rates, channels = list(filter(is_recording, files)), [], []
    for file in recordings[:: 1 + len(recordings) // _SAMPLED_RECORDINGS]:
        with suppress(EOFError, *pictures.DECODING_ERRORS):
            rate, values = _read_wav(file)
            rates.append(rate)
            channels.append(math.prod(values.shape[1:]))
    if not rates:
        return pictures.Decoding()
    rate, usual = mode(sorted(rates)), mode(sorted(channels))
    form = {1: " in mono", 2: " in stereo"}.get(usual, "")
    notes.append(f"Recordings are read{form} at {rate:,} samples a second, from -1 to 1.")
    return pictures.Decoding(sample_rate=rate, channels=usual)


def _size_of_array(file: Path, inputs: Inputs) -> Size:
    one = FileReader(inputs, None, pictures.Decoding()).read(file)
    return (_DEFAULT_SIDE,) * 2 if isinstance(one, str) else one.shape[:-1]
