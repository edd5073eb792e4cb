"""Inputs that are a file each: pictures, .npy arrays and .wav recordings."""

import hashlib
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import PIL

from evaluators.data import pictures
from evaluators.data.errors import OtherKind
from evaluators.data.images import Examples, Reading, Size, file_signature
from evaluators.data.inputs import Images, Inputs, inputs_named
from evaluators.data.settings import DataSettings
from evaluators.errors import InputError

DEFAULT_SIZE = (32, 32)
_DECODED_AT_ONCE = 64
_SAMPLED_RECORDINGS = 32


@dataclass(frozen=True)
class FileReader:
    """Training and `evoladder predict` both read through it."""

    inputs: Inputs
    size: Size | None
    depth: pictures.BitDepth = 8
    sample_rate: int | None = None
    """What recordings are resampled to."""

    @classmethod
    def of(
        cls, settings: DataSettings, searched: Iterable[Sequence[Path]], notes: list[str]
    ) -> "FileReader":
        """By a sample of each part that a search reads."""
        inputs = inputs_named(settings.inputs, settings.length)
        sample = [files[row] for files in searched for row in pictures.sampled_rows(len(files))]
        if isinstance(inputs, Images):
            if recording := next(filter(is_recording, sample), None):
                raise OtherKind(f"{recording} is no image", "To learn from it", inputs="signals")
            depth = pictures.choose_depth(pictures.deep_images(sample), settings.bit_depth, notes)
            return cls(inputs, settings.size or DEFAULT_SIZE, depth)
        return cls(inputs, settings.size, sample_rate=_usual_rate(sample, notes))

    def examples(
        self, where: str, files: Sequence[Path], labels: np.ndarray, threads: int
    ) -> Examples:
        def read(rows: np.ndarray) -> Iterator[Reading]:
            with ThreadPoolExecutor(threads) as pool:
                for start in range(0, len(rows), _DECODED_AT_ONCE):
                    some = (files[row] for row in rows[start : start + _DECODED_AT_ONCE])
                    yield from pool.map(self.read, some)

        def signature() -> str:
            digest = hashlib.sha256(PIL.__version__.encode())
            for file in files:
                digest.update(os.fsencode(file))
                if os.path.exists(file):
                    digest.update(file_signature(file.stat()).encode())
            return f"{self.sample_rate or self.depth} {digest.hexdigest()}"

        return Examples(where, labels, read, signature, files=files)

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
        return pictures.decode(file, self.depth)

    def _recording(self, file: Path) -> np.ndarray:
        from scipy.signal import resample_poly

        rate, values = _read_wav(file)
        if values.dtype.kind in "iu":  # from -1 to 1, whatever the depth
            limits = np.iinfo(values.dtype)
            half = (limits.max - limits.min + 1) / 2
            values = (values - (limits.min + half)) / half
        if not len(values) or not np.isfinite(values).all():
            raise ValueError("it is empty, or holds NaN")
        if self.sample_rate not in (None, rate):
            values = resample_poly(values, self.sample_rate, rate)
        return np.asarray(values, np.float32).reshape(len(values), -1)


def is_recording(file: Path) -> bool:
    return file.suffix.lower() == ".wav"


def _read_wav(file: Path) -> tuple[int, np.ndarray]:
    from scipy.io import wavfile

    warnings.filterwarnings("ignore", "Chunk", wavfile.WavFileWarning)  # of a recorder's own notes
    rate, values = wavfile.read(file)
    return rate, values


def _usual_rate(files: Sequence[Path], notes: list[str]) -> int | None:
    recordings, rates = list(filter(is_recording, files)), []
    for file in recordings[:: 1 + len(recordings) // _SAMPLED_RECORDINGS]:
        with suppress(EOFError, *pictures.DECODING_ERRORS):
            rates.append(_read_wav(file)[0])
    if not rates:
        return None
    usual = max(sorted(set(rates)), key=rates.count)
    notes.append(f"Recordings are read at {usual:,} samples a second, from -1 to 1.")
    return usual
