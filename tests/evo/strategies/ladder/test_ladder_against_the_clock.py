"""Real genes and a time limit, on a made-up clock. It tests logic, and says nothing of quality."""

import json
from collections import Counter

import numpy as np
import pytest
from scipy.spatial.distance import pdist

from evo.api import config_of
from evo.core.messages import Checkpoint, Ended, Reported, Saved
from evo.engine.protocol import JobSaid, StartFit, TimeLimit, WorkerIdle
from evo.session.assembly import live_scheduler
from evo.spaces import build_space
from evo.strategies.ladder import config as ladder_config
from evo.strategies.ladder.acquisition import kept_apart, least_gap, spaced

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


def test_short_trainings_are_no_near_copies_though_their_gap_yields(unhurried, monkeypatch):
    monkeypatch.setattr(ladder_config, "DEAREST_GAP", np.inf)
    unyielding = nearest_short_trainings(search(epoch_seconds=10, trainings=14))
    monkeypatch.setattr(ladder_config, "GAP", 0)
    gapless = nearest_short_trainings(search(epoch_seconds=10, trainings=14))
    assert unyielding > 0.2
    assert unyielding > nearest_short_trainings(unhurried) > 2 * gapless


def test_a_first_rung_of_milliseconds_is_passed_over_and_not_called_misleading(unhurried):
    hurried = search(epoch_seconds=0.05, trainings=14)

    def first_stops(scheduler):
        return Counter([row.to_epoch for row in jobs(scheduler) if not row.from_epoch][8:])

    assert 1 not in first_stops(hurried) and first_stops(hurried)[3] > 5
    assert first_stops(unhurried)[1] > 5
    assert hurried.strategy.models["forecast"].summary["misleading"] == []


def test_a_search_with_time_for_few_trainings_cuts_its_audit_and_promotes_early(unhurried):
    short = search(epoch_seconds=10, trainings=6)
    assert len(jobs(short, "misleads")) <= 2 < 6 <= len(jobs(unhurried, "misleads"))
    assert jobs(short, "most promising at its rung")[0].id < 16
    assert short.history.best


def test_the_gap_narrows_as_a_search_goes_on_and_with_fewer_genes():
    assert least_gap(7, 3000) < least_gap(7, 300) < least_gap(7, 30) == least_gap(7, 3)
    assert least_gap(2, 30) < least_gap(7, 30) / 2


def test_the_most_promising_of_each_crowd_is_kept():
    proposals = np.array([[0.05], [0.5], [0.55], [0.9], [0.3]])
    assert kept_apart(proposals, np.zeros((1, 1)), gap=0.1, count=2) == [1, 3]
    assert kept_apart(proposals, np.zeros((0, 1)), gap=0.1, count=9) == [0, 1, 3, 4]


def test_the_gap_narrows_rather_than_leave_only_poor_candidates():
    proposals, started = np.array([[0.01], [0.05], [-0.06], [0.9]]), np.zeros((1, 1))
    assert spaced(proposals, np.array([2, 2, 1.9, -1]), started, gap=0.1, count=9) == [1, 2, 3]


def test_the_gap_holds_while_promising_candidates_lie_beyond_it():
    proposals, started = np.array([[0.01], [0.05], [-0.5], [0.9]]), np.zeros((1, 1))
    assert spaced(proposals, np.array([2, 2, 1.9, 1.8]), started, gap=0.1, count=9) == [2, 3]
