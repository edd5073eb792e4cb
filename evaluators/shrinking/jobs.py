"""Cuts behind the Job contract: a refit is the proxy, and a short distillation the training."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from evaluators.architectures.cut import Cut, CutTable
from evaluators.job import Job
from evaluators.shrinking.distillation import CHECKPOINT, Distillation, lessons
from evaluators.shrinking.lesson import DIVERGENCE, UsersCode
from evaluators.shrinking.workshop import Workshop, read_plan
from evaluators.trainer.training.hardware import keep_freed_memory

_NORM_SAMPLES = 128


@dataclass
class CutJobs:
    folder: Path
    code: UsersCode
    workshop: Workshop | None = field(default=None, repr=False)
    """A worker process is sent none, and opens the folder."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"workshop": None}

    def train(self, job: Job) -> None:
        workshop, cut = self._opened(job), Cut.parse(job.config["arch"])
        distillation, steps = Distillation(workshop, cut), workshop.plan.steps_an_epoch
        if job.checkpoint:
            distillation.restore(job.checkpoint / CHECKPOINT)
        # Every candidate gets the same batches, so that less of their difference is luck.
        batches = lessons(workshop, workshop.rows["train"], seed=job.epochs[0])
        numbers = range((job.epochs[0] - 1) * steps, job.epochs[-1] * steps)
        total = steps * job.full_epochs
        distillation.train(batches, (number / total for number in numbers), total, job.seed)
        workshop.renew_norms(distillation.model, _NORM_SAMPLES)
        job.report(job.epochs[-1], workshop.validated(distillation.model, cut.int8))
        with job.save() as folder:
            distillation.save(folder / CHECKPOINT)
            if job.epochs[-1] == job.full_epochs and str(cut) == workshop.plan.uniform:
                job.attach(folder / CHECKPOINT)  # for the card, as a loser's checkpoint is deleted

    def scores(self, job: Job) -> Mapping[str, float]:
        divergence = self._opened(job).proxy(Cut.parse(job.config["arch"]))[DIVERGENCE]
        return {"refit": -divergence}

    def attributes(self, config: Mapping[str, Any]) -> Mapping[str, float]:
        return self._table.estimates(Cut.parse(config["arch"]))

    @cached_property
    def _table(self) -> CutTable:
        table = read_plan(self.folder).table
        assert table is not None
        return table

    def _opened(self, job: Job) -> Workshop:
        if self.workshop is None:
            keep_freed_memory()
            self.workshop = Workshop.load(self.folder, self.code, torch.device(job.device))
        return self.workshop
