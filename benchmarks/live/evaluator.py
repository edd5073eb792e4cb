"""Our evaluator. Each trainer's module offers it, so that it loads as a user's file would."""

import json
import os
from typing import Any

from benchmarks.live.tasks import SEARCH_VARIABLE, Search


def train(job: Any) -> None:
    search = Search.from_arguments(json.loads(os.environ[SEARCH_VARIABLE]))
    training = search.start(job.config, job.seed, job.checkpoint)
    for epoch in job.epochs:
        job.report(epoch, val_loss=search.train_epoch(training, epoch))
    with job.save() as folder:
        training.save(folder)
