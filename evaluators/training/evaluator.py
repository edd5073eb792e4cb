"""The trainer, behind the Job contract."""

import importlib
import time
from typing import Any

import torch

from evaluators.job import Job
from evaluators.proxies.scores import zero_cost_scores
from evaluators.proxies.size import count_flops, count_parameters
from evaluators.settings import Context, Evaluator
from evaluators.training.batches import Feed
from evaluators.training.classifier import Classifier
from evaluators.training.loop import Training
from evaluators.training.memory import keep_freed_memory, releasing_memory
from evaluators.training.settings import TrainerSettings
from evaluators.training.task import Task

SECONDS_BETWEEN_SAVES = 2.0
"""Epochs shorter than this are not all saved: writing would take a real share of their time."""
_PROXY_BATCH = 64
_LATENCY_RUNS = 12


def load_evaluator(settings: TrainerSettings, context: Context) -> Evaluator:
    keep_freed_memory()
    task = Task(settings, context.space, context.device)
    trainer = _Trainer(task, times_latency="latency_ms" in context.wanted)
    # The first optimiser or FLOP count would import this, and that job's time mislead the search.
    importlib.import_module("torch._dynamo")
    scores = trainer.scores if settings.proxies else None
    return Evaluator(trainer.train, scores, trainer.attributes, task.fingerprint())


class _Trainer:
    def __init__(self, task: Task, times_latency: bool) -> None:
        self._task, self._times_latency = task, times_latency
        self._train = Feed(task.data.train, task.device)
        self._validation = Feed(task.data.validation, task.device)
        order = torch.randperm(len(self._train), generator=torch.Generator().manual_seed(0))
        self._proxy_batch = self._train.take(order[:_PROXY_BATCH])

    @releasing_memory
    def train(self, job: Job) -> None:
        training = Training(self._task, self._train, job.config, job.seed, job.full_epochs)
        if job.checkpoint:
            training.restore(job.checkpoint)
        last_save = time.monotonic()
        for epoch in job.epochs:
            metrics = training.run_epoch(epoch)
            metrics |= {f"val_{name}": v for name, v in training.score(self._validation).items()}
            job.report(epoch, **metrics)
            if epoch == job.epochs[-1] or time.monotonic() - last_save >= SECONDS_BETWEEN_SAVES:
                with job.save() as folder:
                    training.save(folder, epoch)
                last_save = time.monotonic()

    @releasing_memory
    def scores(self, job: Job) -> dict[str, float]:
        model = self._task.build(job.config, job.seed).to(self._task.device)
        images, labels = self._proxy_batch
        names = self._task.settings.proxies
        return zero_cost_scores(
            model.network, model.normalised(images), labels, names=names, seed=job.seed
        )

    def attributes(self, config: dict[str, Any]) -> dict[str, float]:
        model = self._task.build(config, seed=0)
        found = size_of(model, self._task.data.shape)
        if self._times_latency:
            found["latency_ms"] = 1000 * _latency(model, self._proxy_batch[0][:1])
        return found


def size_of(model: Classifier, shape: tuple[int, int, int]) -> dict[str, float]:
    inputs = model.normalised(torch.zeros(1, *shape))
    return {"params": count_parameters(model), "flops": count_flops(model.network, inputs)}


@torch.no_grad()
def _latency(model: Classifier, image: torch.Tensor) -> float:
    """The fastest of several runs, which neither warm-up nor other workers have slowed."""
    model.to(image.device).eval()
    seconds = []
    for _ in range(_LATENCY_RUNS):
        started = time.perf_counter()
        model(image).cpu()  # waits for a GPU to finish
        seconds.append(time.perf_counter() - started)
    return min(seconds)
