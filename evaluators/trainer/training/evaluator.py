"""The trainer, behind the Job contract."""

import time
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from evaluators.errors import InputError, did_you_mean
from evaluators.job import Job, stop_if_asked, wants_checkpoint
from evaluators.settings import Context, Evaluator, resolve
from evaluators.trainer.networks.pretrained import STAGES
from evaluators.trainer.proxies import ALL_PROXIES
from evaluators.trainer.proxies.scores import zero_cost_scores
from evaluators.trainer.proxies.size import count_flops, count_parameters
from evaluators.trainer.proxies.tracing import graph_features
from evaluators.trainer.training.batches import Feed
from evaluators.trainer.training.hardware import keep_freed_memory, releasing_memory
from evaluators.trainer.training.loop import Training
from evaluators.trainer.training.model import Model
from evaluators.trainer.training.recipe import TrainingSettings
from evaluators.trainer.training.review import save_review
from evaluators.trainer.training.setup import Setup
from evaluators.trainer.training.task import TASKS
from evaluators.trainer.training.transfer.genes import BACKBONES, IMAGE_MS, LARGER, SPACE, Design
from evaluators.trainer.training.transfer.setup import TransferSetup
from evaluators.trainer.training.transfer.training import TransferTraining

SECONDS_BETWEEN_SAVES = 2.0
"""Epochs shorter than this are not all saved: writing would take a real share of their time."""
_ATTRIBUTES = ("params", "flops", "latency_ms")
_PROXY_BATCH = 64
_OF_SMOOTH_INPUTS = ("jacov", "epe_nas", "zen")
"""These proxies nudge the inputs, which cannot be done to token ids."""

# The first optimiser imports for seconds, which a job's time should not include.
torch.optim.SGD([torch.zeros(1, requires_grad=True)])


def load_evaluator(settings: TrainingSettings, context: Context) -> Evaluator:
    keep_freed_memory()
    if settings.metrics is None:  # or else their names are known only with the data
        _check_names(context, TASKS[settings.task].built_in_names())
    setup = open_setup(settings, context.space, context.device, context.resumed, context.settled)
    return evaluator_of(setup, context)


def evaluator_of(setup: Setup, context: Context) -> Evaluator:
    """Make the evaluator of data that is already open."""
    settings = setup.settings
    _check_names(context, setup.task.reported_names())
    trainer = (_TransferTrainer if isinstance(setup, TransferSetup) else _Trainer)(setup, context)
    scores = trainer.scores if settings.proxies else None
    missing = _check_backbones(setup, context) if isinstance(setup, TransferSetup) else {}
    notes = (f"Left out the backbone {name}: {why}." for name, why in missing.items())
    return Evaluator(
        trainer.train,
        scores,
        trainer.attributes,
        setup.fingerprint(),
        account="\n".join([setup.task.description(), *notes]),
        facts=_facts(setup, context, missing),
        settled=setup.meter.settled() if _is_timed(settings, context) else {},
        left_out={"backbone": list(missing)} if missing else {},
    )


def open_setup(
    settings: TrainingSettings,
    space: str | None,
    device: str | None = None,
    resumed: str = "",
    settled: Mapping[str, float] | None = None,
) -> Setup:
    if space == SPACE and settings.model is None:
        return TransferSetup(settings, device, resumed, settled)
    return Setup(settings, space, device, resumed, settled)


def new_training(
    setup: Setup, feed: Feed, config: dict[str, Any], seed: int, full_epochs: int
) -> Training:
    if isinstance(setup, TransferSetup):
        return TransferTraining(setup, feed, config, seed, full_epochs)
    return Training(setup, feed, config, seed, full_epochs)


def _facts(setup: Setup, context: Context, missing: Container[str]) -> dict[str, str]:
    """What must stay as it is, for a search's results to be compared with each other."""
    facts = {}
    if "latency_ms" in (*context.wanted, *context.objectives):
        facts['the device of latency_ms (latency = "cpu" needs no GPU)'] = setup.meter.place
    if isinstance(setup, TransferSetup):
        for name in (name for name in context.choices.get("backbone", ()) if name not in missing):
            facts[f"the weights of {name}"] = setup.backbones[name].digest[:16]
    return facts


def _is_timed(settings: TrainingSettings, context: Context) -> bool:
    return "latency_ms" in (*context.wanted, *context.objectives) or settings.latency != "device"


def _check_backbones(setup: TransferSetup, context: Context) -> dict[str, str]:
    """Refuse any that would fail its jobs. Gives those that are left out, each with the reason."""
    names = [str(name) for name in context.choices.get("backbone", ())]
    missing = setup.backbones.missing(names)
    # Beside the default list, a folder of weights says which are wanted.
    is_a_choice = setup.settings.weights and set(names) == set(BACKBONES)
    for name, why in missing.items():
        if len(missing) == len(names):
            raise InputError(
                f"no backbone can be had. For {name}, {why}. Set `weights` to a "
                'folder that has them, or train from scratch in the space "mobile".'
            )
        if not (is_a_choice or setup.always_standardises):
            others = [other for other in names if other not in missing]
            raise InputError(
                f"the backbone {name} cannot be had: {why}. Set `weights` to a folder that has "
                f"it, or do without it: under [space.genes], backbone = {{ choices = {others} }}."
            )
    highest = [int(context.highs["resolution"])] if "resolution" in context.highs else []
    resolutions = () if context.resumed else context.choices.get("resolution", highest)
    for resolution in sorted(resolutions, reverse=True):
        setup.task.splits.refuse_enlarging(resolution)
        for name in sorted(set(names) - {*BACKBONES, *LARGER.values(), *missing}):
            setup.trunk(name, resolution, STAGES)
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
        length = self._length(job)
        training = new_training(self._setup, self._train, job.config, job.seed, length)
        if job.checkpoint:
            training.restore(job.checkpoint, job.epochs.start - 1)
        last_save = time.monotonic()
        for epoch in job.epochs:
            # A short training that was cut off after its last save only needs its score again.
            trained = training.run_epoch(epoch) if epoch <= length else {}
            metrics = {f"train_{name}": v for name, v in trained.items()}
            outputs = training.outputs(self._validation)
            scores = self._setup.task.scores(outputs, self._validation.targets)
            metrics |= {f"val_{name}": v for name, v in scores.items()}
            job.report(epoch, **metrics)
            if ends_early := training.has_converged or length <= epoch < job.full_epochs:
                job.finish()
            may_count = wants_checkpoint(job)
            is_due = time.monotonic() - last_save >= SECONDS_BETWEEN_SAVES
            if may_count or is_due:
                with job.save() as folder:
                    training.save(folder, epoch)
                    if may_count:
                        save_review(folder, self._setup.task, outputs)
                last_save = time.monotonic()
            if ends_early:
                return

    def _length(self, job: Job) -> int:
        return job.full_epochs

    @releasing_memory
    def scores(self, job: Job) -> dict[str, float]:
        model = self._setup.build(job.config, job.seed).to(self._setup.device)
        inputs, targets = self._proxy_batch
        model.network.register_forward_hook(
            lambda _, given, outputs: model.heads_in(outputs, given[0].shape)[0]
        )
        is_smooth = model.input_dtype.is_floating_point
        found = zero_cost_scores(
            model.network,
            model.normalised(inputs),
            targets,
            names=[proxy for proxy in self._proxies if is_smooth or proxy not in _OF_SMOOTH_INPUTS],
            loss=self._setup.task.loss,
            seed=job.seed,
        )
        if self._setup.settings.model is not None and self._setup.settings.graph_features:
            found |= graph_features(model.network, model.normalised(inputs[:2]))
        return found

    def attributes(self, config: dict[str, Any]) -> dict[str, float]:
        model = self._setup.build(config, seed=0)
        found = size_of(model, self._setup.task.train.shape)
        if _is_timed(self._setup.settings, self._context):
            sample = self._proxy_batch[0][:1]
            found["latency_ms"] = self._setup.meter.latency_ms(model, sample, traced=True)
        return found


class _TransferTrainer(_Trainer):
    """Its epochs may take minutes, so a request to stop does not wait for one's end."""

    _setup: TransferSetup

    def train(self, job: Job) -> None:
        with self._stopping_for(job):
            super().train(job)

    @contextmanager
    def _stopping_for(self, job: Job) -> Iterator[None]:
        """The setup may outlive the job, as it does in `fit`."""
        before, self._setup.stop_if_asked = self._setup.stop_if_asked, partial(stop_if_asked, job)
        try:
            yield
        finally:
            self._setup.stop_if_asked = before

    def _length(self, job: Job) -> int:
        return min(Design.of(job.config).tuning_epochs or job.full_epochs, job.full_epochs)

    def attributes(self, config: dict[str, Any]) -> dict[str, float]:
        pace = self._setup.extractor(Design.of(config)).pace
        return super().attributes(config) | {IMAGE_MS: 1e3 * pace}

    @releasing_memory
    def scores(self, job: Job) -> dict[str, float]:
        """Those of its frozen features, and any that the config names."""
        setup, task = self._setup, self._setup.task
        with self._stopping_for(job):
            frozen = setup.frozen_scores(Design.of(job.config))
        sign = 1 if task.direction == "maximize" else -1
        found = {"frozen_fit": -frozen["loss"], "frozen_score": sign * frozen[task.headline]}
        named = "proxies" in setup.settings.model_fields_set
        return found | (super().scores(job) if named else {})


def size_of(model: Model, shape: tuple[int, ...]) -> dict[str, float]:
    inputs = model.normalised(torch.zeros(1, *shape))
    flops = (1 + model.averages_mirror) * count_flops(model.network, inputs)
    return {"params": count_parameters(model), "flops": flops}
