"""Transformers' `trainer.train`. Its own checkpoints resume, even within an epoch."""

import shutil
from pathlib import Path
from typing import Any

from transformers import TrainerCallback
from transformers.trainer_utils import SaveStrategy

from evaluators.errors import ContractError
from evaluators.hooks.course import Course, changed
from evaluators.job import Job, scratch_folder


def run(job: Job, train: Any, /, *args: Any, **kwargs: Any) -> Any:
    trainer = train.__self__
    if trainer.args.world_size > 1:
        raise ContractError("a hooked Trainer must train in one process")
    if job.checkpoint:
        args, kwargs = args[1:], kwargs | {"resume_from_checkpoint": str(job.checkpoint)}
    hook, scratch = _Hook(job), scratch_folder(job)
    trainer.add_callback(hook)
    try:
        # Workers would share output_dir, so the search keeps the checkpoints.
        with changed(
            trainer.args,
            output_dir=str(scratch),
            save_strategy=SaveStrategy.NO,
            save_only_model=False,
            load_best_model_at_end=False,
            ignore_data_skip=False,
            restore_callback_states_from_checkpoint=True,
        ):
            result = train(*args, **kwargs)
    finally:
        trainer.remove_callback(hook)
    hook.conclude(trainer)
    shutil.rmtree(scratch, ignore_errors=True)
    return result


class _Hook(TrainerCallback):  # type: ignore[misc]
    def __init__(self, job: Job) -> None:
        self._job = job
        self._metrics: dict[str, Any] = {}
        self._evaluated = -1

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._course = Course(self._job, state.max_steps, "steps")

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._course.is_due(state.global_step):
            control.should_evaluate = control.should_save = True

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        # A second evaluation would draw random numbers after the checkpoint has stored them.
        if self._evaluated == state.global_step:
            control.should_evaluate = False

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, Any], **_: Any) -> None:
        if "loss" in logs:
            self._metrics["train_loss"] = logs["loss"]

    def on_evaluate(self, args: Any, state: Any, control: Any, metrics: Any, **_: Any) -> None:
        self._metrics |= metrics
        self._evaluated = state.global_step

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        course, step = self._course, state.global_step
        written = Path(args.output_dir, f"checkpoint-{step}")

        def write(folder: Path) -> None:
            for entry in written.iterdir():
                shutil.move(entry, folder)

        has_converged = control.should_training_stop and step < state.max_steps
        if course.is_due(step) and not has_converged:
            course.report(step, self._metrics)
            course.save(write)
            self._metrics = {}
        control.should_training_stop |= course.is_over

    def conclude(self, trainer: Any) -> None:
        if not self._course.is_over:
            step = trainer.state.global_step
            is_evaluated = self._metrics and self._evaluated == step
            metrics = self._metrics if is_evaluated else trainer.evaluate()
            self._course.converge(step, metrics, lambda folder: trainer.save_model(str(folder)))
