"""Restore or retrain the winner, score it, and write its files."""

import json
import pickle
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from evaluators.errors import InputError
from evaluators.export.card import Card
from evaluators.export.formats import require_onnx, traced, write_onnx
from evaluators.training.batches import Feed
from evaluators.training.classifier import Classifier
from evaluators.training.evaluator import size_of
from evaluators.training.loop import WEIGHTS_FILE, Training, read_checkpoint
from evaluators.training.metrics import evaluate
from evaluators.training.task import Task

_PROGRAM, _ONNX, _CLASSES, _CARD = "model.pt2", "model.onnx", "classes.json", "model-card.md"


@dataclass(frozen=True)
class Winner:
    config: dict[str, Any]
    seed: int
    epochs: int
    checkpoint: Path | None
    """Its weights after those epochs. Without one, it is trained anew on all the training data."""


def check_target(out: Path, onnx: bool) -> None:
    """Refuse now what would otherwise fail after a long retraining."""
    if onnx:
        require_onnx()
    for name in (_PROGRAM, _ONNX, WEIGHTS_FILE, _CLASSES, _CARD):
        if (out / name).exists():
            raise InputError(f"{out / name} exists already: remove it, or give another --out")
    try:
        nearest = next(folder for folder in (out, *out.parents) if folder.exists())
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InputError(f"--out {out} cannot be written: {error.strerror}") from None


def export(
    task: Task,
    winner: Winner,
    out: Path,
    onnx: bool = False,
    progress: Callable[[range], Iterable[int]] = iter,
) -> Card:
    held_out = {"test": task.data.load_test()}
    model = task.build(winner.config, winner.seed)
    if winner.checkpoint:
        _restore(model, winner.checkpoint / WEIGHTS_FILE)
        images, held_out = task.data.train, {"validation": task.data.validation, **held_out}
    else:
        traced(model, task.data.shape)  # a model that cannot be exported is not worth training
        images = task.data.load_everything()
        feed = Feed(images, task.device)
        training = Training(task, feed, winner.config, winner.seed, winner.epochs)
        for epoch in progress(range(1, winner.epochs + 1)):
            training.run_epoch(epoch)
        model = training.model
    model.to(task.device)
    batch_size = task.settings.recipe_for(winner.config).batch_size
    card = Card(
        config=winner.config,
        epochs=winner.epochs,
        retrained=winner.checkpoint is None,
        training_images=len(images),
        scores={
            name: evaluate(model.eval(), Feed(part, task.device), batch_size)
            for name, part in held_out.items()
            if part is not None
        },
        **size_of(model.cpu(), task.data.shape),
        shape=task.data.shape,
        from_bytes=images.pixels.dtype == np.uint8,
        mean=model.mean.flatten().tolist(),
        std=model.std.flatten().tolist(),
        torch_version=torch.__version__,
    )
    _write(model, list(task.data.source.classes), card, out, onnx)
    return card


def _restore(model: Classifier, file: Path) -> None:
    try:
        model.network.load_state_dict(read_checkpoint(file))
    except (OSError, EOFError, RuntimeError, pickle.UnpicklingError) as error:
        raise InputError(
            f"{file} is damaged, or the model's code has changed since the search. "
            f"Give --epochs to train the network anew.\n{error!s:.300}"
        ) from error


def _write(model: Classifier, classes: list[str], card: Card, out: Path, onnx: bool) -> None:
    """Each file appears whole. ONNX goes last, so that its failure costs none of the others."""
    program = traced(model, card.shape)
    writers: dict[str, Callable[[Path], object]] = {
        WEIGHTS_FILE: lambda file: torch.save(model.network.state_dict(), file),
        _PROGRAM: lambda file: torch.export.save(program, file),
        _CLASSES: lambda file: file.write_text(json.dumps(classes) + "\n", "utf-8"),
        _CARD: lambda file: file.write_text(card.markdown(), "utf-8"),
    }
    if onnx:
        writers[_ONNX] = lambda file: write_onnx(program, file)
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out, prefix=".partial-") as scratch:
        for name, write in writers.items():
            write(Path(scratch, name))
            Path(scratch, name).replace(out / name)
