"""How the training data became a model's inputs, so that new files become the same."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Literal, Self

import numpy as np
from PIL import Image
from pydantic import BaseModel

from evaluators.errors import InputError
from evaluators.trainer.data import pictures
from evaluators.trainer.data.files import FileReader, is_recording
from evaluators.trainer.data.images import Reading
from evaluators.trainer.data.inputs import Inputs, inputs_named
from evaluators.trainer.data.npz import array_to_predict
from evaluators.trainer.data.settings import Pages
from evaluators.trainer.data.splits import Splits

INSIDE_THE_PROGRAM = "evoladder.json"
_SAMPLED = 256
_TO_GREY = np.array([[0.299], [0.587], [0.114]], np.float32)  # as Pillow weighs them


class Preparation(BaseModel):
    task: Literal["classes", "labels", "regression"] = "classes"
    inputs: Literal["images", "signals", "arrays"] = "images"
    values: Literal["bytes", "16 bits", "0 to 1", "integers", "other"]
    """What the training data's were."""
    length: int | None = None
    sample_rate: int | None = None
    channels: int | None = None
    pages: Pages | None = "first"
    always_on_white: bool = True
    """These four are as in `Decoding`. The defaults are how models that lack them were trained."""

    @classmethod
    def of(cls, splits: Splits) -> Self:
        settings, source = splits.loader.settings, splits.source
        some = splits.train[:: 1 + len(splits.train) // _SAMPLED].read()
        is_unit = some.min() >= 0 and 0.5 < some.max() <= 1
        floats = "16 bits" if source.sixteen_bits else "0 to 1" if is_unit else "other"
        given = settings.model_dump(include={"task", "inputs", "length"})
        values = {"uint8": "bytes", "int64": "integers"}.get(some.dtype.name, floats)
        return cls.model_validate(given | asdict(source.decoding) | {"values": values})

    @classmethod
    def from_card(cls, card: str) -> Self:
        """Of a model that release 0.1.0 exported, which says it only there."""
        return cls(values="bytes" if "with bytes divided by 255" in card else "other")

    def read(self, file: Path, shape: tuple[int, ...]) -> Iterator[tuple[str, Reading]]:
        """Each input in the file with its name, as it would be stored for training."""
        kind = inputs_named(self.inputs, self.length)
        try:
            if file.suffix.lower() in (".npy", ".npz"):
                yield from self._arrays(file, kind, shape)
            else:
                yield str(file), self._fitted(self._decoded(file, kind, shape), kind, shape)
        except (EOFError, *pictures.DECODING_ERRORS) as error:
            yield str(file), pictures.why_unreadable(error)

    def _decoded(self, file: Path, kind: Inputs, shape: tuple[int, ...]) -> np.ndarray:
        if is_recording(file) and self.sample_rate is None:
            raise InputError("the model did not learn from recordings")
        decoding = pictures.Decoding(
            8 if self.values == "bytes" else 16,
            self.pages,
            self.always_on_white,
            self.sample_rate,
            self.channels,
        )
        if is_recording(file):
            return FileReader(kind, None, decoding).decode(file)
        if self.inputs == "images" and self.values == "other":
            raise InputError("the model learnt from floats of its own scale: give it an .npy file")
        pixels = FileReader(kind, None, decoding).decode(file)
        if shape[0] != 1 or pixels.shape[2] != 3 or self.pages == "channels":
            return pixels
        if pixels.dtype == np.uint8:
            return np.asarray(Image.fromarray(pixels).convert("L"))[..., None]
        return np.asarray(pixels @ _TO_GREY)

    def _arrays(
        self, file: Path, kind: Inputs, shape: tuple[int, ...]
    ) -> Iterator[tuple[str, Reading]]:
        """An array is one input if it can be, and otherwise a batch of them."""
        array = array_to_predict(file) if file.suffix.lower() == ".npz" else np.load(file, "r")

        def each(batch: np.ndarray) -> Iterator[np.ndarray]:
            as_floats = self.values not in ("bytes", "integers")
            rows = kind.rows_of(batch, "it", range(len(batch)), as_floats)
            return (self._fitted(one, kind, shape) for one in rows)

        try:
            (single,) = each(array[None])
        except InputError as as_one:
            try:
                next(each(np.atleast_1d(array)[:1]))
            except InputError as as_many:
                raise (as_many if array.ndim > len(shape) else as_one) from None
            yield from ((f"{file}[{row}]", one) for row, one in enumerate(each(array)))
        else:
            yield str(file), single

    def _fitted(self, one: np.ndarray, kind: Inputs, shape: tuple[int, ...]) -> np.ndarray:
        can_resize = self.inputs == "images" or self.length is not None
        if one.shape[-1] != shape[0] or not (can_resize or one.shape[:-1] == shape[1:]):
            own = kind.in_words((one.shape[-1], *one.shape[:-1]))
            raise InputError(f"the model takes {kind.in_words(shape)}, not {own}")
        if self.values == "bytes" and one.dtype != np.uint8:
            raise InputError("the model learnt from whole numbers from 0 to 255, not from floats")
        return kind.fitted(one, shape[1:], "it")
