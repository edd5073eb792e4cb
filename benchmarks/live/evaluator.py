"""Our evaluator. As in a user's file, the framework is imported with it, before the first job."""

import json
import os

from benchmarks.live.tasks import SEARCH_VARIABLE, Search
from evaluators.job import Job

SEARCH = Search.from_arguments(json.loads(os.environ[SEARCH_VARIABLE]))
SEARCH.task.load()


def train(job: Job) -> None:
    training = SEARCH.start(job.config, job.seed, job.checkpoint)
    for epoch in job.epochs:
        job.report(epoch, val_loss=SEARCH.train_epoch(training, epoch))
    with job.save() as folder:
        training.save(folder)
