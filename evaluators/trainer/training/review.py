"""Go through a model's answers on the validation set."""

import base64
import io
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from torch import Tensor

from evaluators.trainer.review import ClassResult, Mistake, Review
from evaluators.trainer.review_file import REVIEW_FILE
from evaluators.trainer.training.task import Task

MOST_MISTAKES = 12
_MOST_POINTS, _MOST_NUMBERS = 400, 6
_SIDE = 96
_TRACES = ("#2563eb", "#e08600", "#15803d", "#9aa4b2")


def save_review(folder: Path, task: Task, outputs: Tensor) -> None:
    (folder / REVIEW_FILE).write_text(review_of(task, outputs).model_dump_json(), "utf-8")


def review_of(task: Task, outputs: Tensor) -> Review:
    """`outputs` are those for `task.validation`."""
    given, targets = outputs.numpy(force=True), task.validation.targets
    badness = np.nan_to_num(task.badness(given, targets))
    worst = np.argsort(-badness, kind="stable")[:MOST_MISTAKES]
    draw = _DRAWERS.get(task.settings.inputs)
    mistakes = [
        Mistake(
            source=_storable(task.splits.name_of_validated(row)),
            truth=_storable(task.truth_in_words(targets[row])),
            answer=_storable(task.answer_in_words(given[row])),
            picture=draw and _png(draw(task.validation[row : row + 1].read()[0])),
        )
        for row in worst[badness[worst] > 0].tolist()
    ]
    review = Review(samples=len(targets), mistakes=mistakes)
    if not task.has_classes:
        pairs = np.stack([targets, given])[:, :: 1 + (len(targets) - 1) // _MOST_POINTS].T
        named = zip(task.output_names[:_MOST_NUMBERS], pairs.tolist(), strict=False)
        numbers = {_storable(name): list(map(tuple, points)) for name, points in named}
        return review.model_copy(update={"numbers": numbers})
    confusions = Counter[tuple[int, int]]()
    if task.is_single_class:
        confusions.update(zip(targets.tolist(), given.argmax(1).tolist(), strict=True))
    return review.model_copy(
        update={
            "classes": class_results(task, given, targets),
            "confusions": [(*pair, count) for pair, count in sorted(confusions.items())],
        }
    )


def class_results(task: Task, outputs: np.ndarray, targets: np.ndarray) -> list[ClassResult]:
    """Count how each class or label fares. A regression has none."""
    if (marked := task.marks(outputs, targets)) is None:
        return []
    present, predicted = marked
    counts = (marks.sum(0).tolist() for marks in (present, predicted, present & predicted))
    return [
        ClassResult(name=_storable(name), present=having, predicted=claimed, right=right)
        for name, having, claimed, right in zip(task.output_names, *counts, strict=True)
    ]


def _storable(text: str) -> str:
    """A file's name may hold bytes that are no UTF-8."""
    return text.encode(errors="backslashreplace").decode()


def _image(pixels: np.ndarray) -> Image.Image:
    pixels = pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., 0]
    if pixels.dtype != np.uint8:
        pixels = (255 * (pixels - pixels.min()) / (np.ptp(pixels) or 1)).astype(np.uint8)
    image = Image.fromarray(pixels)
    image.thumbnail((_SIDE, _SIDE))
    return image


def _plot(signal: np.ndarray) -> Image.Image:
    """The first channels, one above the other."""
    width, height = 3 * _SIDE, 2 * _SIDE
    image, channels = Image.new("RGB", (width, height), "white"), signal.T[: len(_TRACES)]
    band = height / len(channels)
    for at, values in enumerate(channels):
        heights = (at + 0.95 - 0.9 * (values - values.min()) / (np.ptp(values) or 1)) * band
        points = np.stack([np.linspace(0, width - 1, len(values)), heights], axis=1)
        ImageDraw.Draw(image).line(points.ravel().tolist(), _TRACES[at], width=2)
    return image


def _png(image: Image.Image) -> str:
    file = io.BytesIO()
    image.save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()


_DRAWERS: dict[str, Callable[[np.ndarray], Image.Image]] = {"images": _image, "signals": _plot}
