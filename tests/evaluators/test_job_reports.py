"""What a job makes of reports and returned values."""

import math
from dataclasses import replace

import numpy as np
import pytest

from evaluators.errors import ContractError, SetupError
from evaluators.job import Job, JobSpec, conclude, finite_numbers, wants_checkpoint


class Recorder(dict):
    def reported(self, epoch, metrics):
        self.setdefault(epoch, {}).update(metrics)

    def converged(self):
        pass


def run(train, **changes):
    reports = Recorder()
    job = Job(replace(JobSpec("key", {}, 0, "loss", 0, 3, 9), **changes), reports, None, "cpu")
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

    reports = run(train)
    assert not math.isfinite(reports[2].pop("loss"))
    assert reports == {1: {"loss": 1, "size": 4}, 2: {"size": 4}, 3: {"loss": 1 / 3, "size": 4}}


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
    ("returned", "more"),
    [
        (0.5, {}),
        (np.float32(0.5), {}),
        (0.5001, {}),
        (object(), {}),
        ({"loss": 0.5, "test_loss": 0.7, "model": object()}, {"test_loss": 0.7}),
    ],
)
def test_a_value_returned_beside_reports_adds_to_them(returned, more):
    assert run(lambda job: job.report(3, loss=0.5) or returned) == {3: {"loss": 0.5} | more}


def overfitting(returned):
    def train(job):
        for epoch, loss in zip(job.epochs, (0.9, 0.2, 0.6), strict=True):
            job.report(epoch, loss=loss)
        return returned

    return train


@pytest.mark.parametrize(
    ("returned", "score"), [(0.2, "last"), ({"loss": 0.2}, "last"), (math.inf, "last"), (0, "best")]
)
def test_a_returned_value_that_contradicts_the_reports_is_refused(returned, score):
    with pytest.raises(SetupError, match=r"had reported 0\.6"):
        run(overfitting(returned), score=score)


def test_the_best_may_be_returned_where_the_best_epoch_counts():
    assert run(overfitting(0.2), score="best")[3] == {"loss": 0.6}


def test_a_bounded_metric_that_changes_must_come_with_the_last_epoch():
    def train(job):
        for epoch in job.epochs:
            job.report(epoch, {"loss": 1} | ({"recall": epoch} if epoch < 3 else {}))

    with pytest.raises(SetupError, match=r"recall .* last epoch, 3"):
        run(train, full_epochs=3, limits={"recall": (0, 9)})


def test_a_checkpoint_is_wanted_at_each_new_feasible_best_and_at_the_end():
    losses, recalls, wanted = [5, 1, 4, 4, 2, 3, 6], [1, 0, 1, 1, 1, 1, 1], []

    def train(job):
        for epoch in job.epochs:
            job.report(epoch, loss=losses[epoch - 1], recall=recalls[epoch - 1])
            wanted.extend([epoch] * wants_checkpoint(job))

    run(train, to_epoch=7, score="best", limits={"recall": (0.5, math.inf)})
    assert wanted == [1, 3, 5, 7]
