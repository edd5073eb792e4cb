"""Real genes and a time limit, on a made-up clock. It tests logic, and says nothing of quality."""

import json
from collections import Counter

import pytest
from scipy.spatial.distance import pdist

from evo.api import config_of
from evo.core.messages import Checkpoint, Ended, Reported, Saved
from evo.engine.protocol import JobSaid, StartFit, TimeLimit, WorkerIdle
from evo.session.assembly import live_scheduler
from evo.spaces import build_space
from evo.strategies.ladder import Ladder, LadderConfig

GENES = {name: {"low": 0.0, "high": 1.0} for name in "abcde"}


def search(epoch_seconds, trainings):
    """One worker, with the time for so many full trainings of nine epochs."""
    seconds = 9 * epoch_seconds * trainings
    keys = {"metric": "loss", "direction": "minimize", "epochs": 9, "time": seconds, "workers": 1}
    config = config_of(GENES, "train.py:train", keys, "search")
    scheduler = live_scheduler(config, build_space(config.space), False, 1)
    scheduler.handle(TimeLimit(seconds), now := 0.0)
    while now < seconds:
        scheduler.handle(WorkerIdle(0, "cpu"), now)
        while isinstance(instruction := scheduler.next_instruction(now), StartFit):
            scheduler.handle(instruction.run(), now)
        job, (spec,) = instruction.assignment.job, instruction.assignment.specs
        epochs = range(spec.from_epoch + 1, spec.to_epoch + 1)
        now += epoch_seconds * len(epochs) * (1 + spec.config["a"] / 100)
        gap = sum((value - 0.3) ** 2 for value in spec.config.values())
        reports = [Reported(epoch, {"loss": gap + 1 / epoch}) for epoch in epochs]
        for said in (*reports, Saved(Checkpoint(f"job{job}", spec.to_epoch, 1, "")), Ended()):
            scheduler.handle(JobSaid(job, 1, said), now)
    return scheduler


def jobs(scheduler, why=""):
    rows = [attempt.job for attempt in scheduler.history.attempts]
    return [row for row in rows if why in json.loads(row.reasons)["why"]]


@pytest.fixture(scope="module")
def unhurried():
    return search(epoch_seconds=10, trainings=14)


def nearest_short_trainings(scheduler):
    chosen = [row for row in jobs(scheduler, "untrained") if row.to_epoch < 9]
    configs = [list(scheduler.history.candidates[row.candidate].config.values()) for row in chosen]
    assert len(configs) > 15
    return pdist(configs).min()


def test_short_trainings_are_no_near_copies(unhurried, monkeypatch):
    monkeypatch.setattr(Ladder, "config", LadderConfig(gap=0))
    gapless = nearest_short_trainings(search(epoch_seconds=10, trainings=14))
    assert nearest_short_trainings(unhurried) > 2 * gapless


def test_a_first_rung_of_milliseconds_is_passed_over_and_not_called_misleading(unhurried):
    hurried = search(epoch_seconds=0.005, trainings=14)

    def first_stops(scheduler):
        return Counter([row.to_epoch for row in jobs(scheduler) if not row.from_epoch][8:])

    assert 1 not in first_stops(hurried) and first_stops(hurried).total() > 5
    assert first_stops(unhurried)[1] > 5
    assert hurried.strategy.models["forecast"].summary["misleading"] == []


def test_the_first_full_training_ends_within_one_and_a_half_trainings(unhurried):
    first = next(attempt for attempt in unhurried.history.attempts if attempt.row.to_epoch == 9)
    assert first.row.finished_s < 1.5 * 90
