"""Hook Transformers' `trainer.train`. Its own checkpoints resume, even within an epoch."""

import copy
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from transformers import PreTrainedConfig, PreTrainedTokenizerBase, Trainer, TrainerCallback
from transformers.trainer_utils import SaveStrategy

from evaluators.errors import ContractError
from evaluators.integrations.hooks.progress import Progress, as_json, patched
from evaluators.integrations.hooks.state import Randomness, Snapshot, package_of, weights_of
from evaluators.job import Job, scratch_folder

_RUNNING_LOSS = ("_total_loss_scalar", "_globalstep_last_logged", "_initial_global_step")


def run(job: Job, train: Any, /, *args: Any, **kwargs: Any) -> Any:
    trainer = train.__self__
    if trainer.args.world_size > 1:
        raise ContractError("a hooked Trainer must train in one process")
    own_checkpoint = args[0] if args else kwargs.get("resume_from_checkpoint")
    obstacle = "resume_from_checkpoint" if own_checkpoint else _obstacle(trainer)
    hook = _Hook(Progress(job, obstacle), trainer)
    # Workers would share output_dir. The Trainer's own saves are made only if they may matter.
    settings: dict[str, Any] = {"output_dir": str(scratch_folder(job))}
    if not _may_use_its_saves(trainer):
        settings |= {"save_strategy": SaveStrategy.NO}
    if job.checkpoint:
        args, kwargs = args[1:], kwargs | {"resume_from_checkpoint": str(job.checkpoint)}
        settings |= {
            "ignore_data_skip": False,
            "restore_callback_states_from_checkpoint": True,
            "eval_on_start": False,
        }
    trainer.add_callback(hook)
    try:
        with patched(trainer.args, **settings), hook.attached():
            result = train(*args, **kwargs)
    finally:
        trainer.remove_callback(hook)
    hook.conclude()
    return result


def _obstacle(trainer: Any) -> str:
    """Name what, in the Trainer's set-up, is not known to come through a pause unchanged."""
    kinds = [type(callback) for callback in trainer.callback_handler.callbacks]
    if _may_use_its_saves(trainer):
        return "a callback, a subclass or a choice of the best model"
    if len(set(kinds)) < len(kinds):
        return "two callbacks of one class"
    if not hasattr(trainer.train_dataset, "__len__") or isinstance(
        trainer.train_dataset, torch.utils.data.IterableDataset
    ):
        return "a streamed data set"
    names = ("dataloader_persistent_workers", "auto_find_batch_size", "deepspeed", "fsdp")
    return next((name for name in names if getattr(trainer.args, name)), "")


def _may_use_its_saves(trainer: Any) -> bool:
    args, parts = trainer.args, [trainer, *trainer.callback_handler.callbacks]
    keeps_the_best = args.metric_for_best_model and args.save_strategy != SaveStrategy.NO
    return bool(keeps_the_best) or any(package_of(part) != "transformers" for part in parts)


class _Hook(TrainerCallback):  # type: ignore[misc]
    def __init__(self, progress: Progress, trainer: Any) -> None:
        self._progress, self._trainer = progress, trainer
        self._metrics: dict[str, Any] = {}
        self._evaluated: tuple[int, str | None] = (-1, None)  # at which step, with which weights
        self._has_ended_epoch = False
        self._data_draws: bool | None = None  # whether loading a batch takes random numbers
        self._fetches = 0
        # A model_init is seeded by the Trainer, and has yet to be called.
        model = None if trainer.model_init else trainer.model
        self._origin = None if progress.is_in_place else self._snapshot(model).digest
        if progress.resumed and progress.resumed["origin"] != self._origin:
            progress.stay_in_place("a model or data other than the job before had")

    @contextmanager
    def attached(self) -> Iterator[None]:
        """No callback comes after a step's evaluation and save, or around the loading of data."""
        trainer = self._trainer
        log_save_evaluate, fetch = trainer._maybe_log_save_evaluate, trainer.get_batch_samples

        def after_step(*args: Any, **kwargs: Any) -> None:
            if not self._progress.is_over:
                log_save_evaluate(*args, **kwargs)
                self._reach()

        def watched_fetch(*args: Any, **kwargs: Any) -> Any:
            self._fetches += 1
            # An epoch's first fetch also seeds the loader, which resuming does alike.
            if self._progress.is_in_place or self._data_draws or self._fetches == 1:
                return fetch(*args, **kwargs)
            before = as_json(self._randomness.state())
            batches = fetch(*args, **kwargs)
            if as_json(self._randomness.state()) != before:
                self._data_draws = True
            elif not trainer.accelerator.gradient_state.end_of_dataloader:
                self._data_draws = (
                    False  # an epoch's last batch proves nothing: it was loaded ahead
                )
            return batches

        with patched(trainer, _maybe_log_save_evaluate=after_step, get_batch_samples=watched_fetch):
            yield

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        trainer, resumed = self._trainer, self._progress.resumed
        self._progress.begin(state.max_steps, "steps")
        if not self._progress.is_in_place:
            self._start = self._snapshot(trainer.model)
            self._randomness = Randomness(self._start.generators)
        if resumed:
            self._randomness.restore(resumed["random"])
            self._data_draws = resumed["data_draws"]
            # The Trainer would average the training loss over this job's steps alone.
            trainer._tr_loss += resumed["unlogged_loss"]
            vars(trainer).update({name: resumed[name] for name in _RUNNING_LOSS})

    def on_epoch_begin(self, *_: Any, **__: Any) -> None:
        self._has_ended_epoch, self._fetches = False, 0

    def on_epoch_end(self, *_: Any, **__: Any) -> None:
        self._has_ended_epoch = True

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, Any], **_: Any) -> None:
        if "loss" in logs:
            self._metrics["train_loss"] = logs["loss"]

    def on_evaluate(self, args: Any, state: Any, control: Any, metrics: Any, **_: Any) -> None:
        self._metrics |= metrics
        self._evaluated = state.global_step, weights_of(self._trainer.model).digest

    def conclude(self) -> None:
        """The Trainer may have loaded its best model, or a callback another."""
        if not self._progress.is_over:
            # Outside of training, an evaluation may convert the model to half precision.
            with patched(self._trainer, is_in_train=True):
                metrics = self._present_metrics()
            self._progress.conclude(self._trainer.state.global_step, metrics, self._write)

    def _reach(self) -> None:
        progress, state, control = self._progress, self._trainer.state, self._trainer.control
        is_epoch_to_end = float(state.epoch or 0).is_integer() or control.should_epoch_stop
        if control.should_training_stop or (is_epoch_to_end and not self._has_ended_epoch):
            return
        if not progress.is_due(state.global_step):
            return
        if progress.is_undecided and (obstacle := self._obstacle()):
            progress.stay_in_place(obstacle)
        metrics, self._metrics = self._present_metrics(), {}
        with Randomness().kept():
            progress.reach(state.global_step, metrics, self._write, self._extra_state)
        control.should_training_stop = progress.is_over

    def _present_metrics(self) -> dict[str, Any]:
        trainer, (step, weights) = self._trainer, self._evaluated
        is_evaluated = step == trainer.state.global_step and weights_of(trainer.model).matches(
            weights
        )
        if trainer.eval_dataset is None or (is_evaluated and self._metrics):
            return self._metrics
        return self._metrics | self._evaluate_unseen()

    def _evaluate_unseen(self) -> dict[str, Any]:
        """Evaluate without leaving a trace: no callback or schedule hears, and no state moves."""
        trainer = self._trainer
        owners = [*trainer.model.modules(), trainer.data_collator, trainer.eval_dataset]
        before = [
            (vars(owner), dict(vars(owner))) for owner in owners if hasattr(owner, "__dict__")
        ]
        with (
            patched(trainer.callback_handler, callbacks=[]),
            patched(trainer.state, log_history=[]),
            patched(trainer.args, dataloader_persistent_workers=False),
            patched(trainer, control=copy.copy(trainer.control)),
            Randomness(self._snapshot(trainer.model).generators).kept(),
        ):
            metrics: dict[str, Any] = trainer.evaluate()
        for attributes, earlier in before:
            attributes.update(earlier)
        return metrics

    def _write(self, folder: Path) -> None:
        trainer = self._trainer
        whole = {"save_only_model": False, "save_total_limit": None, "push_to_hub": False}
        with (
            patched(trainer.args, output_dir=str(folder), save_strategy=SaveStrategy.NO, **whole),
            patched(trainer, state=copy.deepcopy(trainer.state), current_flos=trainer.current_flos),
        ):
            trainer._save_checkpoint(trainer.model_wrapped, None)
        written = folder / f"checkpoint-{trainer.state.global_step}"
        for entry in written.iterdir():
            shutil.move(entry, folder)
        written.rmdir()

    def _obstacle(self) -> str:
        """Name what only training has shown to stand in the way of a pause."""
        trainer, state = self._trainer, self._trainer.state
        optimiser = getattr(trainer.optimizer, "optimizer", trainer.optimizer)
        if {package_of(optimiser), package_of(trainer.lr_scheduler)} - {"torch", "transformers"}:
            return "an optimiser or a schedule that is not torch's"
        steps_in_epoch = round(state.global_step / state.epoch)
        if not (
            self._resumes_within_epochs()
            or self._progress.reports_only_at_multiples_of(steps_in_epoch)
        ):
            return "reports within epochs, of data that may be loaded at random"
        return "state of the model's or the data's own" if self._extra_state() is None else ""

    def _resumes_within_epochs(self) -> bool:
        """The Trainer loads batches ahead, and would draw other random numbers for them."""
        args = self._trainer.args
        strategy, is_seeded = (
            args.train_sampling_strategy,
            self._trainer.accelerator.use_seedable_sampler,
        )
        has_fixed_order = strategy == "sequential" or (strategy == "random" and is_seeded)
        return has_fixed_order and self._data_draws is False and not args.dataloader_num_workers

    def _extra_state(self) -> dict[str, Any] | None:
        trainer = self._trainer
        is_unchanged = self._origin and self._snapshot(trainer.model).matches(self._start.digest)
        if not is_unchanged or not (self._has_ended_epoch or self._resumes_within_epochs()):
            return None
        return {name: getattr(trainer, name) for name in _RUNNING_LOSS} | {
            "origin": self._origin,
            "random": self._randomness.state(),
            "data_draws": self._data_draws,
            "unlogged_loss": trainer._tr_loss.item(),
        }

    def _snapshot(self, model: Any) -> Snapshot:
        trainer = self._trainer
        objects = [
            *(model, trainer.data_collator, trainer.train_dataset, trainer.eval_dataset),
            *(trainer.compute_metrics, trainer.compute_loss_func),
        ]
        saved = () if model is None else model.state_dict(keep_vars=True).values()
        return Snapshot(objects, saved, _stand_in)


def _stand_in(value: Any) -> Any:
    """The library's own objects note things on first use that a resumed job notes alike."""
    if isinstance(value, Trainer | PreTrainedConfig | PreTrainedTokenizerBase):
        return None
    if isinstance(value, torch.nn.Module):
        own = {} if package_of(value) == "transformers" else vars(value) | {"training": None}
        parts = [value._modules, value._parameters, value._buffers]
        return type(value), parts, {k: v for k, v in own.items() if not k.endswith("_hooks")}
    return value
