"""Train the winner anew, so that a command that was cut short goes on where it stopped."""

import hashlib
import json
import logging
import os
import pickle
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from evaluators.errors import InputError
from evaluators.fingerprint import fingerprint
from evaluators.trainer.data.holding_out import by_group
from evaluators.trainer.data.samples import Samples
from evaluators.trainer.training.batches import Feed
from evaluators.trainer.training.evaluator import new_training
from evaluators.trainer.training.loop import Training, load_weights
from evaluators.trainer.training.model import Model
from evaluators.trainer.training.setup import Setup
from evaluators.trainer.training.task import Task

SECONDS_BETWEEN_SAVES = 5.0
_KEPT_BACK_SHARE, _LEAST_KEPT_BACK = 0.25, 40

logger = logging.getLogger("evoladder")


def kept_back(task: Task) -> Samples:
    """The part of the validation set that a last training leaves out, to be scored on."""
    validation = task.validation
    share = max(_KEPT_BACK_SHARE, _LEAST_KEPT_BACK / len(validation))
    units = task.splits.units(validation, "validation")
    if share >= 1 or np.ptp(units) == 0:
        return validation
    strata = task.splits.source.targets.strata(validation.targets)
    return validation[by_group(strata, units, share, np.random.default_rng(0))]


@contextmanager
def retrained(
    setup: Setup,
    samples: Samples,
    config: dict[str, Any],
    seed: int,
    epochs: int,
    home: Path | None,
    progress: Callable[[range], Iterable[int]],
) -> Iterator[Model]:
    """Its checkpoints lie in a folder under `home` until the block has ended well."""
    feed = Feed(samples, setup.device)
    with ExitStack() as stack:
        folder = home and _held(stack, home / _name(setup, samples, [config, seed, epochs]))
        training, done = new_training(setup, feed, config, seed, epochs), 0
        if folder and (last := max(_saved_epochs(folder), default=0)):
            try:
                _restore(training, folder / str(last), is_complete=last == epochs)
                done = last
            except (OSError, EOFError, RuntimeError, ValueError, pickle.UnpicklingError):
                logger.warning(f"{folder / str(last)} is damaged, so the training starts anew.")
                shutil.rmtree(folder / str(last), ignore_errors=True)
                training = new_training(setup, feed, config, seed, epochs)
        last_save = time.monotonic()
        for epoch in progress(range(done + 1, epochs + 1)):
            training.run_epoch(epoch)
            if training.has_converged:
                break
            is_due = time.monotonic() - last_save >= SECONDS_BETWEEN_SAVES
            if folder and (is_due or epoch == epochs):
                _save(training, folder, epoch)
                last_save = time.monotonic()
        yield training.model
        if folder:
            shutil.rmtree(folder, ignore_errors=True)


def _name(setup: Setup, samples: Samples, run: list[object]) -> str:
    """Other data, code or settings must not go on from these weights."""
    code = fingerprint({"model": setup.settings.model, "loss": setup.settings.loss})
    parts = [asdict(part) for part in code.parts.values()]
    return digest_of(samples, [run, setup.fingerprint(), parts])


def digest_of(samples: Samples, about: list[object]) -> str:
    """Tells a training apart by all its data, and by whatever else is given."""
    digest = hashlib.sha256(json.dumps(about, sort_keys=True).encode())
    for chunk in samples.chunks():
        digest.update(chunk.tobytes())
    digest.update(samples.targets.tobytes())
    return digest.hexdigest()[:16]


def _held(stack: ExitStack, folder: Path) -> Path | None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        stack.enter_context(FileLock(folder / "lock", timeout=0))
    except Timeout:
        raise InputError(f"another command is at this very training, in {folder}") from None
    except OSError as error:
        logger.warning(f"{folder} cannot be written ({error.strerror}): this will not resume.")
        return None
    return folder


def _saved_epochs(folder: Path) -> list[int]:
    return [int(path.name) for path in folder.iterdir() if path.name.isdecimal()]


def _restore(training: Training, checkpoint: Path, is_complete: bool) -> None:
    if is_complete:  # and so without the optimiser
        load_weights(training.model, checkpoint)
    else:
        training.restore(checkpoint)


def _save(training: Training, folder: Path, epoch: int) -> None:
    """A full disk costs the checkpoint, and not the training."""
    draft, earlier = folder / "draft", _saved_epochs(folder)
    try:
        draft.mkdir(exist_ok=True)
        training.save(draft, epoch)
        for file in draft.iterdir():
            with file.open("rb") as written:
                os.fsync(written.fileno())
        draft.rename(folder / str(epoch))
    except (OSError, RuntimeError) as error:
        logger.warning(f"Epoch {epoch} could not be saved in {folder}: {error!s:.200}")
        shutil.rmtree(draft, ignore_errors=True)
        return
    for older in earlier:
        shutil.rmtree(folder / str(older), ignore_errors=True)
