"""Restore or retrain the winner, score it, and write its files."""

import io
import json
import pickle
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from evaluators.errors import InputError
from evaluators.export.card import Card
from evaluators.export.formats import as_onnx, require_onnx, traced
from evaluators.export.whole import write_whole
from evaluators.training.batches import Feed
from evaluators.training.evaluator import size_of
from evaluators.training.loop import WEIGHTS_FILE, Training, read_checkpoint
from evaluators.training.model import Model
from evaluators.training.scoring import evaluate
from evaluators.training.setup import Setup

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
    setup: Setup,
    winner: Winner,
    out: Path,
    onnx: bool = False,
    progress: Callable[[range], Iterable[int]] = iter,
) -> Card:
    task = setup.task
    held_out = {"test": task.load_test()}
    model = setup.build(winner.config, winner.seed)
    if winner.checkpoint:
        _restore(model, winner.checkpoint / WEIGHTS_FILE)
        samples, held_out = task.train, {"validation": task.validation, **held_out}
    else:
        program = traced(model, task.train.shape)  # if that fails, it is not worth training
        if onnx:
            as_onnx(program, task.wording())
        samples = task.load_everything()
        feed = Feed(samples, setup.device)
        training = Training(setup, feed, winner.config, winner.seed, winner.epochs)
        for epoch in progress(range(1, winner.epochs + 1)):
            training.run_epoch(epoch)
        model = training.model
    model.to(setup.device)
    batch_size = setup.settings.recipe_for(winner.config).batch_size
    card = Card(
        config=winner.config,
        epochs=winner.epochs,
        retrained=winner.checkpoint is None,
        training_samples=len(samples),
        scores={
            name: evaluate(task, model.eval(), Feed(part, setup.device), batch_size)
            for name, part in held_out.items()
            if part is not None
        },
        **size_of(model.cpu(), task.train.shape),
        shape=task.train.shape,
        wording=task.wording(),
        mean=model.mean.flatten().tolist(),
        std=model.std.flatten().tolist(),
        torch_version=torch.__version__,
    )
    write_whole(out, _files(model, task.output_names, card, onnx))
    return card


def _restore(model: Model, file: Path) -> None:
    try:
        model.network.load_state_dict(read_checkpoint(file))
    except (OSError, EOFError, RuntimeError, pickle.UnpicklingError) as error:
        raise InputError(
            f"{file} is damaged, or the model's code has changed since the search. "
            f"Give --epochs to train the network anew.\n{error!s:.300}"
        ) from error


def _files(model: Model, names: Sequence[str], card: Card, onnx: bool) -> dict[str, bytes]:
    """In memory, since torch's own writers report a full disk as a fault of theirs."""
    program, weights, archive = traced(model, card.shape), io.BytesIO(), io.BytesIO()
    torch.save(model.network.state_dict(), weights)
    torch.export.save(program, archive)
    return {
        WEIGHTS_FILE: weights.getvalue(),
        _PROGRAM: archive.getvalue(),
        **({_ONNX: as_onnx(program, card.wording)} if onnx else {}),
        _CLASSES: f"{json.dumps(list(names))}\n".encode(),
        _CARD: card.markdown().encode(),
    }
