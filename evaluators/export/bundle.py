"""Restore or retrain the winner, score it, and write its files."""

import io
import json
import pickle
import tempfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch

from evaluators.data.samples import Samples
from evaluators.errors import InputError
from evaluators.export.card import Card
from evaluators.export.files import CARD, CLASSES, ONNX, PROGRAM
from evaluators.export.formats import as_onnx, require_onnx, traced
from evaluators.export.preparation import INSIDE_THE_PROGRAM, Preparation
from evaluators.export.retraining import retrained
from evaluators.export.whole import write_whole
from evaluators.networks.pretrained import Transferred
from evaluators.training.batches import Feed
from evaluators.training.evaluator import size_of
from evaluators.training.loop import WEIGHTS_FILE, read_checkpoint
from evaluators.training.model import Model
from evaluators.training.review import class_results
from evaluators.training.scoring import outputs_of
from evaluators.training.setup import Setup
from evaluators.training.task import Task
from evaluators.training.transfer.genes import is_frozen


@dataclass(frozen=True)
class Winner:
    config: dict[str, Any]
    seed: int
    epochs: int
    checkpoint: Path | None
    """Its weights after those epochs. Without one, it is trained anew on all the training data."""


@dataclass(frozen=True)
class Trained:
    model: Model
    config: dict[str, Any]
    epochs: float
    samples: int
    verb: str = "trained"

    def account(self) -> str:
        """The start of a sentence that goes on with the data."""
        is_pretrained = isinstance(self.model.network, Transferred)
        if is_pretrained and is_frozen(self.config):
            return "Its backbone is as it was pretrained, and its head was fitted"
        if not self.epochs:
            return "It gives the same for every input, as counted"
        verb = "fine-tuned" if is_pretrained else self.verb
        return f"It was {verb} for {round(self.epochs, 1):g} epochs"


class HeldOut(NamedTuple):
    samples: Samples
    outputs: torch.Tensor
    """On the CPU."""


def check_target(out: Path, onnx: bool) -> None:
    """Refuse now what would otherwise fail after a long retraining."""
    if onnx:
        require_onnx()
    for name in (PROGRAM, ONNX, WEIGHTS_FILE, CLASSES, CARD):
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
    drafts: Path | None = None,
) -> Card:
    """A retraining keeps its checkpoints under `drafts`, and goes on from any that it finds."""
    task, config = setup.task, winner.config
    parts = {"test": task.load_test()}
    model = setup.build(config, winner.seed)
    with ExitStack() as stack:
        if winner.checkpoint:
            restore(model, winner.checkpoint)
            samples, parts = task.train, {"validation": task.validation, **parts}
        else:
            program = traced(model, task.train.shape)  # if that fails, it is not worth training
            if onnx:
                as_onnx(program, task.wording())
            samples = task.load_everything()
            model = stack.enter_context(
                retrained(setup, samples, config, winner.seed, winner.epochs, drafts, progress)
            )
        model.to(setup.device).eval()
        batch_size = setup.settings.recipe_for(config).batch_size
        held_out = {
            name: HeldOut(part, outputs_of(model, Feed(part, setup.device), batch_size).cpu())
            for name, part in parts.items()
            if part is not None
        }
        verb = "trained" if winner.checkpoint else "retrained from scratch"
        trained = Trained(model, config, winner.epochs, len(samples), verb)
        return write_model(setup, trained, held_out, out, onnx)


def write_model(
    setup: Setup,
    trained: Trained,
    held_out: Mapping[str, HeldOut],
    out: Path,
    onnx: bool,
    verdict: str = "",
) -> Card:
    """`held_out` goes by what the card calls each part of the data."""
    task, model = setup.task, trained.model.cpu()
    card = Card(
        config=trained.config,
        training=trained.account(),
        training_samples=trained.samples,
        scores={
            name: task.scores(outputs, torch.from_numpy(samples.targets))
            for name, (samples, outputs) in held_out.items()
        },
        **size_of(model, task.train.shape),
        shape=task.train.shape,
        wording=task.wording(),
        mean=model.mean.flatten().tolist(),
        std=model.std.flatten().tolist(),
        torch_version=torch.__version__,
        verdict=verdict,
        output_scale=None if model.output_scale is None else model.output_scale.tolist(),
        averages_mirror=model.averages_mirror,
        classes={
            name: class_results(task, outputs.numpy(), samples.targets)
            for name, (samples, outputs) in list(held_out.items())[-1:]
        },
    )
    write_whole(out, _files(model, task, card, onnx))
    return card


def restore(model: Model, checkpoint: Path) -> None:
    file = checkpoint / WEIGHTS_FILE
    try:
        model.network.load_state_dict(read_checkpoint(file))
    except (OSError, EOFError, RuntimeError, pickle.UnpicklingError) as error:
        raise InputError(
            f"{file} is damaged, or the model's code has changed since the search. "
            f"Give --epochs to train the network anew.\n{error!s:.300}"
        ) from error


def _files(model: Model, task: Task, card: Card, onnx: bool) -> dict[str, bytes]:
    """In memory, since torch's own writers report a full disk as a fault of theirs."""
    program, weights, archive = traced(model, card.shape), io.BytesIO(), io.BytesIO()
    torch.save(model.network.state_dict(), weights)
    preparation = Preparation.of(task.splits).model_dump_json()
    torch.export.save(program, archive, extra_files={INSIDE_THE_PROGRAM: preparation})
    return {
        WEIGHTS_FILE: weights.getvalue(),
        PROGRAM: archive.getvalue(),
        **({ONNX: as_onnx(program, card.wording)} if onnx else {}),
        CLASSES: f"{json.dumps(list(task.output_names))}\n".encode(),
        CARD: card.markdown().encode(),
    }
