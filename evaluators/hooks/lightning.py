"""Lightning's `trainer.fit`, under either of its packages' names."""

import random
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from evaluators.errors import ContractError
from evaluators.hooks.course import Course, changed
from evaluators.job import Job

CHECKPOINT = "last.ckpt"
_PACKAGES = ("lightning.pytorch", "pytorch_lightning")
_LEFT_OUT = "resume.pt"
"""What Lightning's checkpoint lacks."""


def run(job: Job, fit: Any, /, *args: Any, **kwargs: Any) -> Any:
    trainer = fit.__self__
    packages = (kind.__module__.partition(".trainer")[0] for kind in type(trainer).__mro__)
    library = sys.modules[next(p for p in packages if p in _PACKAGES)]
    if trainer.world_size > 1:
        raise ContractError("a hooked Trainer must train in one process: give it devices=1")
    steps = _BySteps if trainer.max_steps != -1 else _ByEpochs
    # As a Checkpoint, it is called after the module's own hooks and after early stopping.
    hook = type("EvoladderHook", (steps, library.callbacks.Checkpoint), {})(job, trainer, library)
    if job.checkpoint:
        kwargs |= {"ckpt_path": job.checkpoint / CHECKPOINT, "weights_only": False}
    with (
        changed(trainer, callbacks=[*trainer.callbacks, hook]),
        changed(trainer.fit_loop, max_epochs=hook.max_epochs),
    ):
        return fit(*args, **kwargs)


class _ByEpochs:
    def __init__(self, job: Job, trainer: Any, library: Any) -> None:
        is_unlimited = trainer.max_epochs in (None, -1)
        self.max_epochs = job.full_epochs if is_unlimited else trainer.max_epochs
        self._course = Course(job, self.max_epochs, "epochs")
        self._checkpoint = job.checkpoint
        self._combine: Callable[[Any], Any] = library.utilities.CombinedLoader
        self._validated = 0

    def on_train_start(self, trainer: Any, module: Any) -> None:
        if self._checkpoint is None:
            return
        left_out = torch.load(self._checkpoint / _LEFT_OUT, weights_only=False)
        _step_on_plateau(trainer, module, left_out["metrics"])
        for (_, restore), state in zip(self._generators(trainer), left_out["random"], strict=True):
            restore(state)
        # Lightning has shuffled already, before the random state was back. Now it does so again.
        trainer.fit_loop._resuming_from_checkpoint = False

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        if not trainer.sanity_checking:
            self._validated = trainer.current_epoch + 1

    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        course, done = self._course, trainer.current_epoch + 1

        def write(folder: Path) -> None:
            trainer.save_checkpoint(folder / CHECKPOINT, weights_only=False)
            states = [state() for state, _ in self._generators(trainer)]
            torch.save({"random": states, "metrics": trainer.callback_metrics}, folder / _LEFT_OUT)

        if trainer.should_stop and trainer.fit_loop._can_stop_early:
            course.converge(done, trainer.callback_metrics, write)
        elif course.is_due(done) and (self._validated == done or not trainer.enable_validation):
            course.report(done, trainer.callback_metrics)
            course.save(write)
        elif done == course.end:
            raise ContractError(
                f"this job ends after the Trainer's epoch {done}, which it does not validate. Set "
                f"search.report_every to check_val_every_n_epoch, {trainer.check_val_every_n_epoch}"
                ", and make max_epochs a multiple of it."
            )
        if course.is_over:
            trainer.fit_loop.max_epochs = done  # `should_stop` would wait for min_epochs

    def _generators(self, trainer: Any) -> list[tuple[Callable[[], Any], Callable[[Any], Any]]]:
        """How to read, and how to set, each source of randomness."""
        found: list[tuple[Callable[[], Any], Callable[[Any], Any]]] = [
            (random.getstate, random.setstate),
            (np.random.get_state, np.random.set_state),
            (torch.get_rng_state, torch.set_rng_state),
            (_gpu_states, _set_gpu_states),
        ]
        for loader in self._combine(trainer.train_dataloader).flattened:
            batches = getattr(loader, "batch_sampler", None)
            samplers = [getattr(owner, "sampler", None) for owner in (loader, batches)]
            for owner in (loader, batches, *samplers):
                if isinstance(own := getattr(owner, "generator", None), torch.Generator):
                    found.append((own.get_state, own.set_state))
        return found


def _gpu_states() -> list[torch.Tensor]:
    return torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []  # type: ignore[no-untyped-call]


def _set_gpu_states(states: list[torch.Tensor]) -> None:
    torch.cuda.set_rng_state_all(states[: torch.cuda.device_count()])


def _step_on_plateau(trainer: Any, module: Any, metrics: dict[str, Any]) -> None:
    """Lightning takes this step only after the hook in which an epoch is saved."""
    for config in trainer.lr_scheduler_configs if module.automatic_optimization else ():
        is_due = config.interval == "epoch" and trainer.current_epoch % config.frequency == 0
        if config.reduce_on_plateau and is_due and config.monitor in metrics:
            module.lr_scheduler_step(config.scheduler, metrics[config.monitor])


class _BySteps:
    def __init__(self, job: Job, trainer: Any, library: Any) -> None:
        self.max_epochs = trainer.max_epochs
        why = "Lightning cannot take up its data within an epoch, as max_steps needs"
        self._course = Course(job, trainer.max_steps, "steps", cannot_resume=why)

    def on_train_batch_end(self, trainer: Any, *_: object) -> None:
        if trainer.global_step >= self._course.end:
            trainer.should_stop = True  # which also has it validate
        if not trainer.enable_validation:
            self.on_validation_end(trainer)

    def on_validation_end(self, trainer: Any, *_: object) -> None:
        if not trainer.sanity_checking and self._course.is_due(trainer.global_step):
            self._course.report(trainer.global_step, trainer.callback_metrics)

    def on_train_end(self, trainer: Any, module: Any) -> None:
        def write(folder: Path) -> None:
            trainer.save_checkpoint(folder / CHECKPOINT, weights_only=False)

        if self._course.is_over:
            self._course.save(write)
        elif trainer.global_step < self._course.end:
            self._course.converge(trainer.global_step, trainer.callback_metrics, write)
        else:
            raise ContractError(
                f"this job ends after step {trainer.global_step}, which the Trainer does not "
                "validate: give it check_val_every_n_epoch=None, and a val_check_interval."
            )
