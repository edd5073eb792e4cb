"""Hook Lightning's `trainer.fit`, under either of its packages' names."""

import os
import shutil
import sys
import uuid
from pathlib import Path
from typing import Any

import torch

from evaluators.errors import ContractError
from evaluators.integrations.hooks.progress import Progress, numbers_in, patched
from evaluators.integrations.hooks.state import Randomness, Snapshot, package_of, weights_of
from evaluators.job import Job, StopRequested, scratch_folder, spec_of

CHECKPOINT = "last.ckpt"
_PACKAGES = ("lightning.pytorch", "pytorch_lightning")
_HARMLESS_CALLBACKS = (
    *("EarlyStopping", "LearningRateMonitor", "DeviceStatsMonitor", "ModelSummary"),
    *("RichModelSummary", "TQDMProgressBar", "RichProgressBar"),
)
# A resumed job would call the first two again. The last may carry gradients into the next epoch.
_UNRESUMABLE_HOOKS = ("on_fit_start", "on_train_start", "optimizer_zero_grad")
_UNVALIDATED = "reports at epochs that are not validated"
_LIGHTNINGS_OWN = ("trainer", "_trainer", "_current_fx_name", "_metric_attributes", "_device")


def run(job: Job, fit: Any, /, *args: Any, **kwargs: Any) -> Any:
    trainer = fit.__self__
    packages = (kind.__module__.partition(".trainer")[0] for kind in type(trainer).__mro__)
    library = sys.modules[next(p for p in packages if p in _PACKAGES)]
    if trainer.world_size > 1:
        raise ContractError("a hooked Trainer must train in one process: give it devices=1")
    # As a Checkpoint, it is called after the module's own hooks and after early stopping.
    hook = type("EvoladderHook", (_Hook, library.callbacks.Checkpoint), {})(job, trainer, library)
    loop = trainer.fit_loop
    trainer.callbacks = [*trainer.callbacks, hook]
    try:
        with (
            patched(loop, max_epochs=hook.max_epochs, min_epochs=loop.min_epochs),
            patched(loop.epoch_loop, min_steps=loop.min_steps),
            patched(trainer._checkpoint_connector, _restore_modules_and_callbacks=hook.restore),
        ):
            result = fit(*args, **kwargs)
    except SystemExit as error:  # which Lightning makes of Ctrl-C and of SIGTERM
        if trainer.received_sigterm or isinstance(error.__context__, KeyboardInterrupt):
            raise StopRequested from error
        raise
    finally:
        trainer.callbacks.remove(hook)
    hook.conclude()
    return result


class _Hook:
    def __init__(self, job: Job, trainer: Any, library: Any) -> None:
        self._job, self._trainer, self._library = job, trainer, library
        self._is_in_steps = trainer.max_steps != -1
        is_unlimited = trainer.max_epochs in (None, -1) and not self._is_in_steps
        self.max_epochs = job.full_epochs if is_unlimited else trainer.max_epochs
        self._progress = Progress(job, "max_steps" if self._is_in_steps else "")
        if not self._is_in_steps:
            self._progress.begin(self.max_epochs, "epochs")
        self._restore = trainer._checkpoint_connector._restore_modules_and_callbacks
        self._validated_step = -1
        self._validated_weights: str | None = None
        self._folder = f"candidate-{spec_of(job).number}-{uuid.uuid4().hex[:8]}"
        for logger in trainer.loggers:
            self._give_a_folder(logger)

    def restore(self, path: Any, weights_only: bool | None = None) -> None:
        """Lightning calls this once all is set up, which is when a checkpoint can be judged."""
        trainer, progress = self._trainer, self._progress
        trainer.callbacks.sort(key=lambda callback: callback is self)  # the module may add its own
        for saver in trainer.checkpoint_callbacks:
            if getattr(saver, "dirpath", None) and self._folder not in str(saver.dirpath):
                saver.dirpath = os.path.join(saver.dirpath, self._folder)
        if not progress.is_in_place and (obstacle := "ckpt_path" if path else self._obstacle()):
            progress.stay_in_place(obstacle)
        if not progress.is_in_place:
            self._origin = {"digest": self._snapshot().digest, "random": Randomness().state()}
        if progress.resumed and self._job.checkpoint:
            origin, saved = progress.resumed["origin"], self._job.checkpoint / CHECKPOINT
            if origin["digest"] == self._origin["digest"] and _is_plain_data(saved):
                # Loaders that are yet to be built then make the same split as in the first job.
                Randomness().restore(origin["random"])
                self._origin, path, weights_only = origin, saved, True
            else:
                progress.stay_in_place("a module or data other than the job before had")
        self._restore(path, weights_only)

    def on_train_start(self, trainer: Any, module: Any) -> None:
        progress = self._progress
        if self._is_in_steps:
            progress.begin(trainer.estimated_stepping_batches, "steps")
        if progress.is_in_place:
            return
        self._start = self._snapshot()
        if progress.resumed:
            logged = progress.resumed["metrics"].items()
            metrics = {name: torch.tensor(v, dtype=torch.float64) for name, v in logged}
            trainer.callback_metrics.update(metrics)
            trainer.should_stop = progress.resumed["should_stop"]
            _step_on_plateau(trainer, module, metrics)
            Randomness(self._start.generators).restore(progress.resumed["random"])
            # Lightning has shuffled already, before the random state was back. It does so again.
            trainer.fit_loop._resuming_from_checkpoint = False

    def on_train_batch_end(self, trainer: Any, *_: object) -> None:
        if self._is_in_steps and not trainer.enable_validation:
            self._reach()

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        if not trainer.sanity_checking:
            self._validated_step = trainer.fit_loop.total_batch_idx
            self._validated_weights = weights_of(module).digest
            if not trainer.fit_loop.epoch_loop._num_ready_batches_reached():
                self._reach(is_within_epoch=True)

    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        progress, position = self._progress, self._position()
        is_validated = self._validated_step == trainer.fit_loop.total_batch_idx
        if is_validated or not trainer.enable_validation:
            self._reach()
        elif progress.pauses_at(position) and progress.is_undecided:
            progress.stay_in_place(_UNVALIDATED)
        elif progress.pauses_at(position) and not self._is_ending():
            # The job needs a result. Its successor starts again, since this may leave a trace.
            self._validate()
            progress.reach(position, trainer.callback_metrics, self._write, lambda: None)
            self._end()

    def conclude(self) -> None:
        """Callbacks may have averaged or replaced the weights since they were last validated."""
        trainer = self._trainer
        if self._progress.is_over:
            return
        is_validated = weights_of(trainer.lightning_module).matches(self._validated_weights)
        if trainer.enable_validation and not is_validated:
            trainer.strategy.model_to_device()
            self._validate()
            trainer._teardown()
        self._progress.conclude(self._position(), trainer.callback_metrics, self._write)

    def _reach(self, is_within_epoch: bool = False) -> None:
        progress, trainer = self._progress, self._trainer
        if self._is_ending() or not progress.is_due(self._position()):
            return
        if progress.is_undecided:
            self._decide()
        extra_state = (lambda: None) if is_within_epoch else self._extra_state
        with Randomness().kept():
            progress.reach(self._position(), trainer.callback_metrics, self._write, extra_state)
        if progress.is_over:
            self._end()

    def _position(self) -> int:
        epochs = self._trainer.fit_loop.epoch_progress.current.processed
        return int(self._trainer.global_step if self._is_in_steps else epochs)

    def _is_ending(self) -> bool:
        return bool(self._trainer.should_stop and self._trainer.fit_loop._can_stop_early)

    def _end(self) -> None:
        loop = self._trainer.fit_loop
        self._trainer.should_stop, loop.min_epochs, loop.epoch_loop.min_steps = True, 0, None

    def _write(self, folder: Path) -> None:
        self._trainer.save_checkpoint(folder / CHECKPOINT, weights_only=False)

    def _validate(self) -> None:
        """Validate once more, unseen by early stopping and by the callbacks that save."""
        trainer, kinds = self._trainer, self._library.callbacks
        unaware = (kinds.Checkpoint, kinds.EarlyStopping, kinds.ProgressBar)
        others = [callback for callback in trainer.callbacks if not isinstance(callback, unaware)]
        with (
            patched(trainer, callbacks=others),
            patched(trainer.state, stage=trainer.state.stage),
            Randomness().kept(),
        ):
            trainer.validating = True
            trainer.fit_loop.epoch_loop.val_loop.run()

    def _obstacle(self) -> str:
        """Name what, in the Trainer's set-up, is not known to come through a pause unchanged."""
        trainer, kinds = self._trainer, self._library.callbacks
        module, harmless = (
            trainer.lightning_module,
            [getattr(kinds, n) for n in _HARMLESS_CALLBACKS],
        )
        for callback in trainer.callbacks:
            # A ModelCheckpoint that keeps more than the latest would need an earlier job's files.
            keeps_the_latest = (
                type(callback) is kinds.ModelCheckpoint
                and callback.monitor is None
                and callback.save_top_k in (0, 1)
                and callback.every_n_epochs == 1
            )
            if not (callback is self or type(callback) in harmless or keeps_the_latest):
                return f"the callback {type(callback).__name__}"
        for name in _UNRESUMABLE_HOOKS:
            if getattr(type(module), name) is not getattr(self._library.LightningModule, name):
                return f"the module's {name}"
        if not module.automatic_optimization:
            return "manual optimisation"
        if trainer.reload_dataloaders_every_n_epochs:
            return "reload_dataloaders_every_n_epochs"
        return "" if self._validates_at_reports() else _UNVALIDATED

    def _validates_at_reports(self) -> bool:
        period = self._trainer.check_val_every_n_epoch or 1
        return not self._trainer.enable_validation or self._progress.reports_only_at_multiples_of(
            period
        )

    def _decide(self) -> None:
        """Before the first report, go on in place for what only training has shown."""
        trainer, schedule = self._trainer, torch.optim.lr_scheduler.LRScheduler
        batches, period = trainer.num_training_batches, trainer.val_check_batch
        if trainer.enable_validation and period != batches and (not period or batches % period):
            obstacle = "validations that miss the end of an epoch"
        elif any(package_of(optimiser) != "torch" for optimiser in trainer.optimizers) or not all(
            isinstance(config.scheduler, schedule) for config in trainer.lr_scheduler_configs
        ):
            obstacle = "an optimiser or a schedule that is not torch's"
        elif self._extra_state() is None:
            obstacle = "persistent workers, or state of the module's or the data's own"
        else:
            with Randomness().kept():
                self._write(folder := scratch_folder(self._job))
            is_plain = _is_plain_data(folder / CHECKPOINT)
            obstacle = "" if is_plain else "a checkpoint that holds more than plain data"
            shutil.rmtree(folder)
        if obstacle:
            self._progress.stay_in_place(obstacle)

    def _extra_state(self) -> dict[str, Any] | None:
        now = self._snapshot()
        if not now.matches(self._start.digest) or self._origin["digest"] is None:
            return None
        return {
            "origin": self._origin,
            "random": Randomness(now.generators).state(),
            "metrics": numbers_in(self._trainer.callback_metrics),
            "should_stop": self._trainer.should_stop,
        }

    def _snapshot(self) -> Snapshot:
        trainer, loop = self._trainer, self._trainer.fit_loop
        module = trainer.lightning_module
        objects = [
            *(module, trainer.datamodule, trainer.train_dataloader, trainer.val_dataloaders),
            *(loop._data_source.instance, loop.epoch_loop.val_loop._data_source.instance),
            *(trainer.accumulate_grad_batches, trainer.gradient_clip_val),
            [len(optimiser.param_groups) for optimiser in trainer.optimizers],
        ]
        return Snapshot(objects, module.state_dict(keep_vars=True).values(), self._stand_in)

    def _stand_in(self, value: Any) -> Any:
        library = self._library
        if isinstance(value, library.Trainer):
            return None
        if isinstance(value, library.LightningModule | library.LightningDataModule):
            hparams = value.hparams  # which its first reading creates
            own = {k: v for k, v in vars(value).items() if k not in _LIGHTNINGS_OWN}
            return type(value), hparams, own
        if isinstance(value, sys.modules["torchmetrics"].Metric):
            # Lightning resets the metrics that are logged, but only after the epoch is saved.
            results = self._trainer.fit_loop.epoch_loop._results.values()
            return 0 if any(result.value is value for result in results) else value.update_count
        return value

    def _give_a_folder(self, logger: Any) -> None:
        """Workers that look for the next free version at once would all find the same."""
        kinds = self._library.loggers
        if isinstance(logger, kinds.CSVLogger | kinds.TensorBoardLogger) and not logger._experiment:
            given = logger._version
            name = given if isinstance(given, str) else f"version_{given}"
            logger._version = self._folder if given is None else os.path.join(name, self._folder)


def _is_plain_data(checkpoint: Path) -> bool:
    return not torch.serialization.get_unsafe_globals_in_checkpoint(checkpoint)


def _step_on_plateau(trainer: Any, module: Any, metrics: dict[str, Any]) -> None:
    """Lightning takes this step only after the hook in which an epoch is saved."""
    for config in trainer.lr_scheduler_configs:
        is_due = config.interval == "epoch" and trainer.current_epoch % config.frequency == 0
        if config.reduce_on_plateau and is_due and config.monitor in metrics:
            module.lr_scheduler_step(config.scheduler, metrics[config.monitor])
