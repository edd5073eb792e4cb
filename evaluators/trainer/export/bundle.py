"""Restore or retrain the winner, score it, and write its files."""

import hashlib
import io
import json
import math
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch

from evaluators.errors import InputError
from evaluators.files import whole_folder
from evaluators.trainer.data.samples import Samples
from evaluators.trainer.export import CARD, CLASSES, ONNX, PROGRAM
from evaluators.trainer.export.card import Card
from evaluators.trainer.export.formats import as_onnx, traced
from evaluators.trainer.export.prediction import INSIDE_THE_PROGRAM, InputRecord
from evaluators.trainer.export.retraining import ResumableTraining, kept_back
from evaluators.trainer.networks.onnx import require_onnx
from evaluators.trainer.networks.pretrained import Transferred
from evaluators.trainer.training.evaluator import size_of
from evaluators.trainer.training.loop import DAMAGE, WEIGHTS_FILE, Progress, load_weights
from evaluators.trainer.training.model import Model
from evaluators.trainer.training.review import class_results
from evaluators.trainer.training.setup import Setup
from evaluators.trainer.training.task import Task
from evaluators.trainer.training.transfer.genes import is_frozen

_ROUNDING = {"rel_tol": 1e-2, "abs_tol": 1e-4}
"""Another device may move a loss by this much."""


@dataclass(frozen=True)
class Winner:
    config: dict[str, Any]
    seed: int
    epochs: int
    checkpoint: Path | None
    """This folder has its weights after those epochs. Without one, it is trained anew."""
    recorded_loss: float | None = None
    """Those weights had this validation loss in the search."""
    searched: Path | None = None
    """A new training is compared with this checkpoint of the search."""


@dataclass(frozen=True)
class Checks:
    """A model must pass these checks before it is written. Each raises InputError if it fails."""

    of_files: Callable[[Path], None] | None = None
    """This gets a temporary folder with the programs, for example to time them."""
    of_validation: Callable[[Mapping[str, float]], None] | None = None
    """This gets the scores of a new training, which then leaves out the whole validation set."""


NO_CHECKS = Checks()


@dataclass(frozen=True)
class Trained:
    model: Model
    config: dict[str, Any]
    epochs: float
    samples: int
    verb: str = "trained"
    remarks: Sequence[str] = ()
    """These sentences tell the card's reader how the last training fared."""

    def account(self) -> str:
        """Begin the card's sentence on how the model was trained, which goes on with the data."""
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
    """The model's outputs are on the CPU."""


def check_target(out: Path, onnx: bool) -> None:
    """Refuse now what would otherwise fail after a long retraining."""
    if onnx:
        require_onnx("--onnx")
    refuse_occupied(out, (PROGRAM, ONNX, WEIGHTS_FILE, CLASSES, CARD))


def refuse_occupied(out: Path, names: Sequence[str]) -> None:
    """Refuse a folder that has any of these entries, or cannot be written."""
    for name in names:
        if os.path.lexists(out / name):
            raise InputError(f"{out / name} exists already: remove it, or give another --out")
    try:
        nearest = next(folder for folder in (out, *out.parents) if os.path.lexists(folder))
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InputError(f"--out {out} cannot be written: {error.strerror}") from None


def export(
    setup: Setup,
    winner: Winner,
    out: Path,
    onnx: bool = False,
    progress: Progress = iter,
    drafts: Path | None = None,
    checks: Checks = NO_CHECKS,
) -> Card:
    """Restore or retrain a candidate, score it, write its files, and return its card.

    Args:
        setup: the data, and the way to a network.
        winner: the candidate, with its weights unless it is to be trained anew.
        out: the folder to write, which gets all the files or none.
        onnx: whether to write model.onnx too.
        progress: wraps the epochs of a retraining, as a progress bar does.
        drafts: a retraining keeps its checkpoints here, and goes on from any that it finds.
        checks: what the model must pass before it is written.
    """
    task, config = setup.task, winner.config
    model, test = setup.build(config, winner.seed), task.load_test()
    if winner.checkpoint:
        restore(model, winner.checkpoint, "Give --epochs to train the network anew.")
        held_out = _scored(setup, model, config, {"validation": task.validation, "test": test})
        _refuse_another_loss(setup, model, winner, held_out["validation"])
        trained = Trained(model, config, winner.epochs, len(task.train))
        return write_model(setup, trained, held_out, out, onnx, check=checks.of_files)
    # What cannot be exported, or is too slow, is not worth training.
    _checked_programs(model, task, onnx, checks.of_files)
    spared = task.validation if checks.of_validation else None if test else kept_back(task)
    samples = task.splits.load_everything(but=spared)
    seed, epochs = winner.seed, winner.epochs
    with ResumableTraining(setup, samples, config, seed, epochs, home=drafts) as training:
        training.run(progress)
        model, name = training.model, validation_title(task, spared or task.validation)
        held_out = _scored(setup, model, config, {name: spared, "test": test})
        if checks.of_validation:
            checks.of_validation(_scores(task, held_out[name]))
        remarks = _beside_the_search(setup, winner, held_out)
        verb = "retrained from scratch"
        trained = Trained(model, config, epochs, len(samples), verb, remarks)
        card = write_model(setup, trained, held_out, out, onnx)
        training.discard()
    return card


def validation_title(task: Task, part: Samples) -> str:
    """Return what the card calls some or all of the validation set."""
    own = task.splits.source.validation
    is_subset = own is not None and task.settings.validation_subset
    count = len(own.labels) if own and is_subset else len(task.validation)
    return "validation" + f", on {len(part):,} of {count:,}" * (len(part) < count)


def write_model(
    setup: Setup,
    trained: Trained,
    held_out: Mapping[str, HeldOut],
    out: Path,
    onnx: bool,
    verdict: str = "",
    check: Callable[[Path], None] | None = None,
) -> Card:
    """Write a trained model's files, all or none, and return its card.

    Args:
        setup: the data that it was trained on.
        trained: the model, and how it was trained.
        held_out: its outputs, by what the card calls each part of the data.
        out: the folder to write.
        onnx: whether to write model.onnx too.
        verdict: Markdown on how it compares with baselines.
        check: gets a temporary folder with the programs, and may raise InputError.
    """
    task, model, weights = setup.task, trained.model.cpu(), io.BytesIO()
    files = _checked_programs(model, task, onnx, check)
    card = Card(
        config=trained.config,
        training=trained.account(),
        training_samples=trained.samples,
        scores={name: _scores(task, part) for name, part in held_out.items()},
        **size_of(model, task.train.shape),
        shape=task.train.shape,
        wording=task.wording(),
        mean=model.mean.flatten().tolist(),
        std=model.std.flatten().tolist(),
        torch_version=torch.__version__,
        digest=hashlib.sha256(files[PROGRAM]).hexdigest(),
        takes_integers=not model.input_dtype.is_floating_point,
        backbone=_licensed(trained.config["backbone"])
        if isinstance(model.network, Transferred)
        else None,
        remarks=trained.remarks,
        verdict=verdict,
        output_scale=None if model.output_scale is None else model.output_scale.tolist(),
        averages_mirror=model.averages_mirror,
        classes={
            name: class_results(task, outputs.numpy(), samples.targets)
            for name, (samples, outputs) in list(held_out.items())[-1:]
        },
    )
    torch.save(model.network.state_dict(), weights)
    files |= {
        WEIGHTS_FILE: weights.getvalue(),
        CLASSES: f"{json.dumps(list(task.output_names))}\n".encode(),
        CARD: card.markdown().encode(),
    }
    check_target(out, onnx)  # again, as files may have come there during a long training
    try:
        with whole_folder(out) as draft:
            for name, content in files.items():
                (draft / name).write_bytes(content)
    except OSError as error:
        raise InputError(
            f"{out} could not be written, and is unchanged: {error.strerror or error}"
        ) from error
    return card


def restore(model: Model, checkpoint: Path, remedy: str) -> None:
    try:
        load_weights(model, checkpoint)
    except DAMAGE as error:
        raise InputError(
            f"{checkpoint / WEIGHTS_FILE} is damaged, or the model's code has changed since the "
            f"search. {remedy}\n{error!s:.300}"
        ) from error


def _licensed(backbone: str) -> tuple[str, str | None]:
    import timm  # it is slow to import, and most models have no backbone

    return backbone, getattr(timm.get_pretrained_cfg(backbone), "license", None)


def _scored(
    setup: Setup, model: Model, config: dict[str, Any], parts: Mapping[str, Samples | None]
) -> dict[str, HeldOut]:
    batch_size = setup.settings.recipe_for(config).batch_size
    return {
        name: HeldOut(part, setup.outputs(model, part, batch_size))
        for name, part in parts.items()
        if part is not None
    }


def _scores(task: Task, part: HeldOut) -> dict[str, float]:
    return task.scores(part.outputs, torch.from_numpy(part.samples.targets))


def _refuse_another_loss(setup: Setup, model: Model, winner: Winner, validation: HeldOut) -> None:
    """Refuse weights that no longer give the search's loss, unless the model is random in use."""
    loss, recorded = _scores(setup.task, validation)["loss"], winner.recorded_loss
    if recorded is None or not math.isfinite(recorded) or math.isclose(loss, recorded, **_ROUNDING):
        return
    (again,) = _scored(setup, model, winner.config, {"": validation.samples}).values()
    if torch.allclose(again.outputs, validation.outputs, rtol=1e-3, atol=1e-4, equal_nan=True):
        raise InputError(
            f"the model's validation loss is {loss:.4g}, but the search recorded {recorded:.4g}. "
            "Has its code changed? Put that back, or give --epochs to train it as it is now."
        )


def _beside_the_search(setup: Setup, winner: Winner, held_out: Mapping[str, HeldOut]) -> list[str]:
    """Say how the search's own weights do on the same data, so that a loss does not go unseen."""
    task, model = setup.task, setup.build(winner.config, winner.seed)
    name, new = list(held_out.items())[-1]
    if winner.searched:
        with suppress(InputError):  # with other code, there is nothing to compare with
            restore(model, winner.searched, "")
            (old,) = _scored(setup, model, winner.config, {name: new.samples}).values()
            before, after = (_scores(task, part)[task.headline] for part in (old, new))
            is_worse = after < before if task.direction == "maximize" else after > before
            title, form = task.metric_titles[task.headline]
            return [
                f"On the same {name.partition(',')[0]} data, the search's own weights have "
                f"{form.format(before)} in {title}."
                + " That is better: `evoladder model` exports them without --epochs."
                * is_worse
            ]
    return []


def _checked_programs(
    model: Model, task: Task, onnx: bool, check: Callable[[Path], None] | None
) -> dict[str, bytes]:
    """Serialise the programs in memory, as torch's writers blame themselves for a full disk."""
    program, archive = traced(model, task.train.shape), io.BytesIO()
    record = InputRecord(task=task.settings.task, preprocessing=task.splits.preprocessing)
    torch.export.save(program, archive, extra_files={INSIDE_THE_PROGRAM: record.model_dump_json()})
    files = {PROGRAM: archive.getvalue()}
    files |= {ONNX: as_onnx(program, task.wording())} if onnx else {}
    if check:
        with tempfile.TemporaryDirectory() as folder:
            for name, content in files.items():
                Path(folder, name).write_bytes(content)
            check(Path(folder))
    return files
