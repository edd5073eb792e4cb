"""`ladder` and `nsga2` with several objectives. The tables are made up, and test logic only."""

import random

import moocore
import numpy as np
import pytest
from trade_offs import BOTH, GENES, gain_of, size_of

import evo
from evo.api import config_of
from evo.backends.simulated import Simulation
from evo.reports.record import read_record
from evo.session.assembly import open_benchmark, table_scheduler
from evo.store.directory import RunDirectory
from fidelity.fronts import Contenders, chances_to_meet, even_shares


@pytest.mark.parametrize("objectives", [2, 3, 4])
def test_the_mean_gain_under_limits_is_the_expected_gain_in_hypervolume(objectives):
    rng = np.random.default_rng(objectives)
    front, means = rng.uniform(0.1, 0.7, (6, objectives)), np.full(objectives, 0.6)
    deviations = np.array([0.2, 0.1, 0.0, 0.1])[:objectives]
    limits = even_shares(2000, objectives - 1, rng.random(objectives - 1)).T

    def contenders(means, deviations):
        bounded = map(chances_to_meet, means.T[1:], deviations.T[1:], limits)
        return Contenders(means[:, 0], deviations[:, 0], np.prod([*bounded], axis=0))

    records = contenders(front, 0 * front).records(np.zeros(2000))
    gain = contenders(means[None], deviations[None]).gains(records).mean()
    volume = moocore.Hypervolume(ref=np.zeros(objectives), maximise=True)
    draws = rng.normal(means, deviations, (2000, objectives))
    sampled = np.mean([volume(np.vstack([front, draw])) for draw in draws]) - volume(front)
    assert gain == pytest.approx(sampled, rel=0.08)


def test_a_batch_does_not_fill_one_gap_twice():
    meets = np.array([[1.0, 0], [1, 0], [0, 1]])
    contenders = Contenders(np.array([1.0, 0.99, 0.5]), np.full(3, 0.01), meets)
    assert list(contenders.in_turn(np.zeros(2), np.ones(3), 3)) == [0, 2, 1]


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """`size` is known beforehand; `delay` is the same, but reported; `wear` grows with training."""
    rng, path = random.Random(0), tmp_path_factory.mktemp("table") / "table.csv"
    lines = ["gene:x,gene:y,gain@1,gain@9,size,delay@1,delay@9,wear@1,wear@9,late@9"]
    for _ in range(600):
        x, y = rng.random(), rng.random()
        gain = x**0.5 - 2 * abs(y - 0.3)
        lines.append(",".join(map(str, [x, y, gain - 1, gain, x, x, x, x / 9, x, x])))
    path.write_text("\n".join(lines))
    return path


def simulated(table, objectives, **settings):
    config = config_of(None, table, {"objectives": objectives, "budget": 12, **settings}, "search")
    benchmark = open_benchmark(config)
    scheduler = table_scheduler(config, benchmark)
    Simulation(scheduler, benchmark).run()
    assert "failed" not in scheduler.ending().message
    return scheduler.history


@pytest.mark.parametrize(
    "names",
    [
        "gain size",
        "size gain",
        "gain wear",
        "gain late",
        pytest.param("gain delay", marks=pytest.mark.slow),
        pytest.param("gain size wear late", marks=pytest.mark.slow),
    ],
)
def test_ladder_spreads_its_full_trainings_along_the_true_front(table, names):
    objectives = {name: "maximize" if name == "gain" else "minimize" for name in names.split()}
    fronts = []
    # Where only a full training shows a size, one search in five misses the small end.
    for seed in range(3 if "late" in names else 1):
        history = simulated(table, objectives, seed=seed)
        full = [candidate.config for candidate in history.ranking()]
        assert len(history.candidates) > 3 * len(full)
        assert np.median([abs(config["y"] - 0.3) for config in full]) < 0.07  # at random, 0.25
        sizes = [member.config["x"] for member in history.front]
        fronts.append((min(sizes), max(sizes), len(sizes)))
    smallest, largest, members = np.median(fronts, axis=0)
    assert smallest < 0.25 and largest > 0.7 and members > 3


def test_what_a_table_has_beforehand_is_not_modelled(table, tmp_path):
    objectives = {"gain": "maximize", "size": "minimize", "delay": "minimize", "wear": "minimize"}
    run = evo.search(None, table, objectives=objectives, budget=7, dir=tmp_path, progress=False)
    models = read_record(RunDirectory(run.dir))
    assert {*models.latest_figure("kernels")} == {"0", "1", "delay, steady", "wear, 0", "wear, 1"}


def test_nsga2_breeds_from_all_of_its_front(table):
    history = simulated(table, BOTH, strategy="nsga2", budget=80)
    late = [candidate.config for candidate in history.candidates[40:]]
    assert np.median([abs(config["y"] - 0.3) for config in late]) < 0.15
    assert np.ptp([config["x"] for config in late]) > 0.6


def test_on_workers_attributes_are_measured_before_any_training(tmp_path):
    run = evo.search(
        GENES,
        lambda job: gain_of(job.config),
        attributes=size_of,
        objectives=BOTH,
        constraints={"size": {"max": 0.5}},
        budget=10,
        backend="inline",
        dir=tmp_path,
        progress=False,
    )
    untrained = run.candidates.query("state == 'untrained'")
    assert untrained["size"].notna().sum() > 5
    assert len(run.front) > 2
    assert all(member.values["size"] <= 0.5 for member in run.front)


def test_a_training_that_cannot_pause_goes_on_if_it_is_small_enough_for_its_gain(tmp_path):
    points = iter([(5, 5), (1, 1), (4, 6), (0.5, 0.5), (9, 9)])

    def train(job):
        gain, size = next(points)
        for epoch in job.epochs:
            job.report(epoch, gain=gain, size=size)

    settings = {"epochs": 3, "stop_or_go": True, "backend": "inline", "target": 9}
    run = evo.search(GENES, train, objectives=BOTH, dir=tmp_path, progress=False, **settings)
    assert [member.values["size"] for member in run.front] == [9, 5, 1, 0.5]
    assert run.candidates["epoch"][2] == 1
