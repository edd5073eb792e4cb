"""The trainer, behind the Job contract."""

import time
from functools import partial
from typing import Any

import torch

from evaluators.errors import InputError, did_you_mean
from evaluators.job import Job, stop_if_asked
from evaluators.latency import check_latency, latency_ms
from evaluators.proxies import ALL_PROXIES
from evaluators.proxies.scores import zero_cost_scores
from evaluators.proxies.size import count_flops, count_parameters
from evaluators.proxies.tracing import graph_features
from evaluators.references import resolve
from evaluators.settings import Context, Evaluator
from evaluators.training.batches import Feed
from evaluators.training.loop import Training
from evaluators.training.memory import keep_freed_memory, releasing_memory
from evaluators.training.model import Model
from evaluators.training.recipe import TrainingSettings
from evaluators.training.review import save_review
from evaluators.training.setup import Setup
from evaluators.training.tasks import TASKS
from evaluators.training.transfer.genes import SPACE, Design
from evaluators.training.transfer.setup import TransferSetup
from evaluators.training.transfer.training import TransferTraining

SECONDS_BETWEEN_SAVES = 2.0
"""Epochs shorter than this are not all saved: writing would take a real share of their time."""
_ATTRIBUTES = ("params", "flops", "latency_ms")
_PROXY_BATCH = 64

# The first optimiser imports for seconds, which a job's time should not include.
torch.optim.SGD([torch.zeros(1, requires_grad=True)])


def load_evaluator(settings: TrainingSettings, context: Context) -> Evaluator:
    keep_freed_memory()
    check_latency(settings.latency)
    if settings.metrics is None:  # or else their names are known only with the data
        _check_names(context, TASKS[settings.task].built_in_names())
    setup = open_setup(settings, context.space, context.device, context.resumed)
    _check_names(context, setup.task.reported_names())
    trainer = (_TransferTrainer if isinstance(setup, TransferSetup) else _Trainer)(setup, context)
    scores = trainer.scores if settings.proxies else None
    missing = _missing_backbones(setup, context)
    notes = (f"Left out the backbone {name}: {why}." for name, why in missing.items())
    return Evaluator(
        trainer.train,
        scores,
        trainer.attributes,
        setup.fingerprint(),
        account="\n".join([setup.task.description(), *notes]),
        left_out={"backbone": list(missing)} if missing else {},
    )


def open_setup(
    settings: TrainingSettings, space: str | None, device: str | None = None, resumed: str = ""
) -> Setup:
    if space == SPACE and settings.model is None:
        return TransferSetup(settings, device, resumed)
    return Setup(settings, space, device, resumed)


def new_training(
    setup: Setup, feed: Feed, config: dict[str, Any], seed: int, full_epochs: int
) -> Training:
    if isinstance(setup, TransferSetup):
        return TransferTraining(setup, feed, config, seed, full_epochs)
    return Training(setup, feed, config, seed, full_epochs)


def _missing_backbones(setup: Setup, context: Context) -> dict[str, str]:
    if not isinstance(setup, TransferSetup):
        return {}
    names = [str(name) for name in context.choices.get("backbone", ())]
    missing = setup.backbones.missing(names)
    if names and len(missing) == len(names):
        raise InputError(
            f"no backbone can be had. For {names[0]}, {missing[names[0]]}. Set `weights` to a "
            'folder that has them, or train from scratch in the space "mobile".'
        )
    return missing


def _check_names(context: Context, metrics: tuple[str, ...]) -> None:
    for names, known, what in (
        (context.objectives, _ATTRIBUTES + metrics, "an objective"),
        (() if context.objectives else {context.metric}, metrics, "[search] metric"),
        (context.wanted, _ATTRIBUTES + metrics, "a constraint"),
    ):
        for name in sorted(set(names) - set(known)):
            raise InputError(
                f"{what} is {name!r}, but the trainer gives {', '.join(known)}."
                + (_task_that_gives(name) or did_you_mean(name, known))
            )
    if context.objectives and not set(context.objectives) & set(metrics):
        raise InputError(f"no objective needs training: add one of {', '.join(metrics)}")


def _task_that_gives(metric: str) -> str:
    for name, kind in TASKS.items():
        if metric in kind.built_in_names():
            return f' That is a metric of task = "{name}", under [evaluator].'
    return ""


class _Trainer:
    def __init__(self, setup: Setup, context: Context) -> None:
        self._setup, self._context = setup, context
        self._proxies = [p if p in ALL_PROXIES else resolve(p) for p in setup.settings.proxies]
        self._train = Feed(setup.task.train, setup.device)
        self._validation = Feed(setup.task.validation, setup.device)
        order = torch.randperm(len(self._train), generator=torch.Generator().manual_seed(0))
        self._proxy_batch = self._train.take(order[:_PROXY_BATCH])

    @releasing_memory
    def train(self, job: Job) -> None:
        training = new_training(self._setup, self._train, job.config, job.seed, job.full_epochs)
        if job.checkpoint:
            training.restore(job.checkpoint)
        last_save = time.monotonic()
        for epoch in job.epochs:
            metrics = {f"train_{name}": v for name, v in training.run_epoch(epoch).items()}
            outputs = training.outputs(self._validation)
            scores = self._setup.task.scores(outputs, self._validation.targets)
            metrics |= {f"val_{name}": v for name, v in scores.items()}
            job.report(epoch, **metrics)
            if training.has_converged:
                job.finish()
            is_last = training.has_converged or epoch == job.full_epochs
            may_be_the_best = is_last or self._context.any_epoch_counts
            is_due = time.monotonic() - last_save >= SECONDS_BETWEEN_SAVES
            if may_be_the_best or is_due or epoch == job.epochs[-1]:
                with job.save() as folder:
                    training.save(folder, epoch)
                    if may_be_the_best:
                        save_review(folder, self._setup.task, outputs)
                last_save = time.monotonic()
            if training.has_converged:
                return

    @releasing_memory
    def scores(self, job: Job) -> dict[str, float]:
        model = self._setup.build(job.config, job.seed).to(self._setup.device)
        inputs, targets = self._proxy_batch
        model.network.register_forward_hook(
            lambda _, given, outputs: model.heads_in(outputs, given[0].shape)[0]
        )
        found = zero_cost_scores(
            model.network,
            model.normalised(inputs),
            targets,
            names=self._proxies,
            loss=self._setup.task.loss,
            seed=job.seed,
        )
        if self._setup.settings.model is not None and self._setup.settings.graph_features:
            found |= graph_features(model.network, model.normalised(inputs[:2]))
        return found

    def attributes(self, config: dict[str, Any]) -> dict[str, float]:
        model = self._setup.build(config, seed=0)
        found = size_of(model, self._setup.task.train.shape)
        if "latency_ms" in (*self._context.wanted, *self._context.objectives):
            settings, sample = self._setup.settings, self._proxy_batch[0][:1]
            found["latency_ms"] = latency_ms(
                model, sample, settings.latency, settings.data_dir, traced=True
            )
        return found


class _TransferTrainer(_Trainer):
    """Its epochs may take minutes, so a request to stop does not wait for one's end."""

    _setup: TransferSetup

    def train(self, job: Job) -> None:
        self._setup.stop_if_asked = partial(stop_if_asked, job)
        super().train(job)

    @releasing_memory
    def scores(self, job: Job) -> dict[str, float]:
        """Those of its frozen features, and any that the config names."""
        setup, task = self._setup, self._setup.task
        setup.stop_if_asked = partial(stop_if_asked, job)
        frozen = setup.frozen_scores(Design.of(job.config))
        sign = 1 if task.direction == "maximize" else -1
        found = {"frozen_fit": -frozen["loss"], "frozen_score": sign * frozen[task.headline]}
        named = "proxies" in setup.settings.model_fields_set
        return found | (super().scores(job) if named else {})


def size_of(model: Model, shape: tuple[int, ...]) -> dict[str, float]:
    inputs = model.normalised(torch.zeros(1, *shape))
    flops = (1 + model.averages_mirror) * count_flops(model.network, inputs)
    return {"params": count_parameters(model), "flops": flops}
