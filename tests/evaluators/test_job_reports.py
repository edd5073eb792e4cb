"""What a job makes of reports and returned values."""

import math

import numpy as np
import pytest

from evaluators.errors import ContractError
from evaluators.job import Job, JobSpec, conclude, finite_numbers


class Recorder(dict):
    def reported(self, epoch, metrics):
        self.setdefault(epoch, {}).update(metrics)

    def converged(self):
        pass


def run(train, metric="loss"):
    reports = Recorder()
    job = Job(JobSpec("key", {}, 0, metric, 0, 3, 9), reports, None, "cpu")
    conclude(job, train(job))
    return reports


@pytest.mark.parametrize(
    "train",
    [
        lambda job: job.report(3, epoch=2, self=1, at=2, loss=0.5),
        lambda job: job.report(3, {"epoch": 2.5, "self": 1, "at": 2}, loss=0.5),
        lambda job: job.report(epoch=3, self=1, at=2, loss=0.5),
        lambda job: {"epoch": 2, "self": 1, "at": 2, "loss": 0.5},
    ],
)
def test_a_trainers_own_names_do_not_collide_with_ours(train):
    assert run(train) == {3: {"self": 1, "at": 2, "loss": 0.5}}


def test_the_search_metric_may_itself_be_called_epoch():
    assert run(lambda job: 17, metric="epoch") == {3: {"epoch": 17}}


@pytest.mark.parametrize("gap", [math.nan, math.inf, np.ma.masked])
def test_a_gap_before_the_rung_is_only_a_gap(gap):
    def train(job):
        for epoch in job.epochs:
            job.report(epoch, loss=gap if epoch == 2 else 1 / epoch, size=4)

    assert run(train) == {1: {"loss": 1, "size": 4}, 2: {"size": 4}, 3: {"loss": 1 / 3, "size": 4}}


@pytest.mark.parametrize(
    ("train", "message"),
    [
        (lambda job: job.report(3, loss=math.nan), "loss is nan at epoch 3"),
        (lambda job: job.report(2, loss=math.inf) or job.finish(), "loss is inf at epoch 2"),
        (lambda job: np.ma.masked, "loss is nan"),
        (lambda job: np.ma.array([0.0], mask=[True]), "loss is nan"),
        (lambda job: np.ma.array([0.0, 1.0], mask=[True, False]), "one number"),
        (lambda job: job.report(3, 0.5), "name the metrics"),
        (lambda job: job.report(loss=0.5), "the epoch must be an integer"),
    ],
)
def test_no_result_is_a_failure_that_says_why(train, message):
    with pytest.raises(ContractError, match=message):
        run(train)


def test_a_masked_proxy_is_missing_and_an_unmasked_one_counts():
    scores = {"a": np.ma.masked, "b": np.ma.array([2.0], mask=[False])}
    assert finite_numbers(scores, "it") == {"b": 2.0}


@pytest.mark.parametrize(
    ("returned", "more", "warns"),
    [
        (0.5, {}, False),
        (np.float32(0.5), {}, False),
        (object(), {}, False),
        (0.2, {}, True),
        ({"loss": 0.5, "test_loss": 0.7, "model": object()}, {"test_loss": 0.7}, False),
        ({"loss": 0.2}, {}, True),
    ],
)
def test_a_value_returned_beside_reports_adds_to_them_or_is_warned_of(
    returned, more, warns, caplog
):
    assert run(lambda job: job.report(3, loss=0.5) or returned) == {3: {"loss": 0.5} | more}
    assert ("returned value is not used" in caplog.text) == warns
