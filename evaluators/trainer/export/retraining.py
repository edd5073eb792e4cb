"""Train outside a search, so that a command that was cut short goes on where it stopped."""

import hashlib
import json
import logging
import shutil
import time
from contextlib import ExitStack
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from filelock import FileLock, Timeout

from evaluators.errors import InputError
from evaluators.files import whole_folder
from evaluators.fingerprint import fingerprint
from evaluators.trainer.data.holding_out import by_group
from evaluators.trainer.data.samples import Samples
from evaluators.trainer.training.batches import Feed
from evaluators.trainer.training.evaluator import new_training
from evaluators.trainer.training.loop import DAMAGE, Progress, Training
from evaluators.trainer.training.model import Model
from evaluators.trainer.training.setup import Setup
from evaluators.trainer.training.task import Task

SECONDS_BETWEEN_SAVES = 5.0
_KEPT_BACK_SHARE, _LEAST_KEPT_BACK = 0.25, 40

logger = logging.getLogger("evoladder")


def kept_back(task: Task) -> Samples:
    """Return the part of the validation set that a last training leaves out, to be scored on."""
    validation = task.validation
    share = max(_KEPT_BACK_SHARE, _LEAST_KEPT_BACK / len(validation))
    units = task.splits.units(validation, "validation")
    if share >= 1 or np.ptp(units) == 0:
        return validation
    strata = task.splits.source.targets.strata(validation.targets)
    return validation[by_group(strata, units, share, np.random.default_rng(0))]


class ResumableTraining:
    """This is a training that keeps its own checkpoints. Use it in a `with` block.

    On entry it locks its folder, and takes up the last checkpoint there.

    Args:
        setup: the task, the device and the way to a network.
        samples: the data to train on.
        config: the candidate, whose genes override the recipe.
        seed: decides the first weights and every random draw.
        epochs: the length of the schedule.
        seconds: the schedule also ends after this long, in each invocation.
        start: begin from this model's weights.
        home: keep the checkpoints in a folder under this, which is named for the data, the code,
            the settings and the arguments. So no other training goes on from them.

    Raises:
        InputError: Another process holds the folder.
    """

    def __init__(
        self,
        setup: Setup,
        samples: Samples,
        config: dict[str, Any],
        seed: int,
        epochs: int,
        *,
        seconds: float | None = None,
        start: Model | None = None,
        home: Path | None = None,
    ) -> None:
        # A timed training's epochs are sized anew in each invocation, so they do not name it.
        arguments: list[object] = [config, seed, epochs if seconds is None else "timed"]
        arguments += [_digest_of_weights(start)] if start and home else []
        self._folder = home and home / _name(setup, samples, arguments)
        self._start, self._lock = start, ExitStack()
        is_plain = start is not None or seconds is not None
        new = partial(Training, seconds=seconds) if is_plain else new_training
        self._new_training = partial(new, setup, Feed(samples, setup.device), config, seed, epochs)

    def __enter__(self) -> Self:
        with ExitStack() as lock:
            self._folder = self._folder and _held(lock, self._folder)
            self._training = self._restored() or self._begun()
            self._lock = lock.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.close()

    @property
    def model(self) -> Model:
        return self._training.model

    @property
    def epochs(self) -> float:
        """It has trained for this many epochs, in all invocations."""
        return self._training.epochs_done

    @property
    def seconds(self) -> float:
        """A timed training's epochs took this long, in all invocations."""
        return self._training.seconds_spent

    def run(self, progress: Progress = iter) -> None:
        """Train to the end. Save every few seconds, and at the end in case the export fails.

        Args:
            progress: wraps the epochs' numbers, as a progress bar does.

        Raises:
            FloatingPointError: The training diverged.
        """
        last_save, unsaved = time.monotonic(), None
        for epoch in self._training.run(progress):
            unsaved = epoch
            if time.monotonic() - last_save >= SECONDS_BETWEEN_SAVES:
                self._save(epoch)
                last_save, unsaved = time.monotonic(), None
        if unsaved:
            self._save(unsaved)

    def discard(self) -> None:
        """Delete its checkpoints."""
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _begun(self) -> Training:
        training = self._new_training()
        if self._start:
            training.model.network.load_state_dict(self._start.network.state_dict())
        return training

    def _restored(self) -> Training | None:
        if not self._folder or not (last := max(_saved_epochs(self._folder), default=0)):
            return None
        training, checkpoint = self._new_training(), self._folder / str(last)
        try:
            training.restore(checkpoint, last)
        except DAMAGE:
            logger.warning(f"{checkpoint} is damaged, so the training starts anew.")
            _delete_epochs(self._folder)
            return None
        return training

    def _save(self, epoch: int) -> None:
        """Replace the last checkpoint. A full disk costs the new one, and not the training."""
        if not self._folder:
            return
        try:
            with whole_folder(self._folder / str(epoch)) as draft:
                self._training.save(draft, epoch)
        except (OSError, RuntimeError) as error:
            logger.warning(f"Epoch {epoch} could not be saved in {self._folder}: {error!s:.200}")
        else:
            _delete_epochs(self._folder, but=epoch)


def _name(setup: Setup, samples: Samples, arguments: list[object]) -> str:
    code = fingerprint({"model": setup.settings.model, "loss": setup.settings.loss})
    parts = [asdict(part) for part in code.parts.values()]
    about = [arguments, setup.fingerprint(), parts]
    digest = hashlib.sha256(json.dumps(about, sort_keys=True).encode())
    if samples is not setup.task.train:  # The fingerprint covers those.
        for chunk in samples.chunks():
            digest.update(chunk.tobytes())
        digest.update(samples.targets.tobytes())
    return digest.hexdigest()[:16]


def _digest_of_weights(model: Model) -> str:
    digest = hashlib.sha256()
    for parameter in model.network.parameters():
        digest.update(parameter.detach().float().cpu().numpy().tobytes())
    return digest.hexdigest()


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


def _delete_epochs(folder: Path, but: int | None = None) -> None:
    for epoch in set(_saved_epochs(folder)) - {but}:
        shutil.rmtree(folder / str(epoch), ignore_errors=True)
