"""What a search's first worker measures, such as the latency yardstick, holds for all of them."""

import os

from evaluators.settings import Evaluator, FunctionSettings
from evo.config.config import EVALUATORS


class Settling(FunctionSettings):
    """Left to itself, each worker would settle on its own process id."""

    def load(self, context):
        settled = context.settled or {"first": os.getpid()}
        return Evaluator(lambda job: {"loss": 1, "own": os.getpid(), **settled}, settled=settled)


def test_later_workers_and_resumes_get_what_the_first_worker_settled(search, monkeypatch):
    monkeypatch.setitem(EVALUATORS, "function", f"{__name__}:Settling")
    for budget in (3, 4):
        jobs = search("math:sqrt", budget=budget, workers=2, recycle_jobs=1).jobs
    assert (jobs["own"].nunique(), jobs["first"].nunique()) == (4, 1)
