"""A training's epoch, metrics and checkpoint belong together, and mean what the user meant."""

import json
import math
import subprocess
from pathlib import Path

import pytest
from harness import EVOLADDER

import evo
from evaluators.job import go_on_in_place, is_stopped
from evo.cli.main import main
from evo.reports.advice import _turns_back
from evo.store.checkpoints import CheckpointFolders

X = {"x": {"low": 0.0, "high": 1.0}}
RECALL = {"recall": {"min": 0.5}}


@pytest.fixture(autouse=True)
def in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def search(train, **settings):
    usual = {"metric": "loss", "direction": "minimize", "epochs": 4, "budget": 1}
    usual |= {"strategy": "random", "backend": "inline", "progress": False, "dir": "run"}
    return evo.search(X, train, **usual | settings)


def reporting(**curves):
    def train(job):
        for epoch in job.epochs:
            there = {name: curve[epoch - 1] for name, curve in curves.items()}
            job.report(epoch, {name: value for name, value in there.items() if value is not None})
            with job.save() as folder:
                (folder / "epoch").write_text(str(epoch))

    return train


@pytest.mark.parametrize(
    ("recall", "epoch"),
    [
        ([1, 0, 1, 1], 3),
        ([1, math.nan, 0, 1], 4),
        ([0, math.inf, 1, 1], 2),
        ([None, 1, None, 1], 2),
    ],
)
def test_the_best_epoch_is_one_that_is_shown_to_meet_the_constraints(recall, epoch):
    run = search(reporting(loss=[4, 1, 2, 3], recall=recall), score="best", constraints=RECALL)
    assert (run.best.epoch, run.best.value) == (epoch, [4, 1, 2, 3][epoch - 1])
    assert (run.best.checkpoint / "epoch").read_text() == str(epoch)
    assert run.jobs.best_epoch.tolist() == run.candidates.best_epoch.tolist() == [epoch]


@pytest.mark.parametrize("recall", [[None, None, None, 1], [1, None, None, 1]])
def test_a_best_epoch_that_cannot_be_checked_against_a_constraint_stops_the_search(recall):
    with pytest.raises(evo.SearchFailed, match="no recall"):
        search(reporting(loss=[4, 1, 2, 3], recall=recall), score="best", constraints=RECALL)


@pytest.mark.parametrize(("last", "is_feasible"), [("inf", True), ("-inf", False), ("nan", False)])
def test_a_bounded_metric_that_ends_infinite_is_not_taken_for_its_earlier_value(last, is_feasible):
    run = search(reporting(loss=[4, 3, 2, 1], recall=[1, 1, 1, float(last)]), constraints=RECALL)
    assert bool(run.best) == is_feasible


def test_an_infinite_attribute_breaks_its_limit_before_any_training():
    def attributes(config):
        return {"size": math.inf if config["x"] < 0.5 else 1}

    limits = {"size": {"max": 2}}
    run = search(lambda job: job.config["x"], attributes=attributes, constraints=limits, budget=6)
    assert all(config["x"] >= 0.5 for config in run.jobs.query("cost > 0").config)
    assert "rejected" in set(run.jobs.status)


def test_a_changed_constraint_moves_the_best_epoch_and_leaves_no_wrong_checkpoint():
    train = reporting(loss=[4, 1, 2, 3], recall=[1, 0, 1, 1])
    assert search(train, score="best").best.epoch == 2
    run = search(train, score="best", constraints=RECALL)
    assert (run.best.epoch, run.best.value, run.best.checkpoint) == (3, 2, None)
    assert run.jobs.value.tolist() == run.candidates.value.tolist() == [2]


def test_a_first_objective_that_is_an_attribute_does_not_make_the_first_epoch_count():
    settings = {"objectives": {"size": "minimize", "loss": "minimize"}, "score": "best"}
    settings |= {"metric": None, "direction": None, "attributes": lambda config: {"size": 1}}
    best = search(reporting(loss=[4, 1, 2, 3]), **settings).best
    assert (best.epoch, best.values) == (2, {"size": 1, "loss": 1})


def test_infinitely_bad_results_do_not_end_a_search():
    run = search(lambda job: math.inf if job.config["x"] < 0.9 else 1, budget=40, max_failures=2)
    assert (run.state, run.best.value) == ("finished", 1)
    assert set(run.jobs.query("status == 'failed'").cause) == {"infinite"}


def test_a_returned_value_that_contradicts_the_reports_stops_the_search_and_blames_nobody():
    with pytest.raises(evo.SearchFailed, match='score = "best"'):
        search(lambda job: reporting(loss=[4, 1, 2, 3])(job) or 1, budget=5)
    assert evo.load("run").jobs.status.tolist() == ["interrupted"]


def test_a_training_that_cannot_pause_is_called_once_and_never_comes_back():
    calls = []

    def train(job):
        calls.append(job.key)
        go_on_in_place(job)
        for epoch in job.epochs:
            job.report(epoch, loss=job.config["x"] + 1 / epoch)
            if is_stopped(job):
                return

    run = search(train, strategy="ladder", epochs=9, budget=6)
    assert len(calls) == len(set(calls))
    assert {"stopped", "full"} == set(run.candidates.query("epoch > 0").state)
    assert run.spent == pytest.approx(run.candidates.epoch.sum() / 9)


def test_confirm_names_the_constraint_that_a_fresh_seed_breaks():
    def train(job):
        return {"loss": 1, "recall": job.seed % 2}

    search(train, epochs=1, budget=6, constraints=RECALL)
    (result,) = evo.confirm("run", train, top=1, seeds=8)
    unlucky = (evo.load("run").jobs.query("replicate > 0").recall == 0).sum()
    assert 0 < unlucky == len(result.breaches)


def test_a_failed_candidate_that_is_added_is_trained_once_more(capsys):
    def train(job):
        if job.config["x"] == 0 and job.key not in set(evo.load("run").jobs.query("cost > 0").key):
            raise ConnectionError("the server is down")
        return job.config["x"]

    assert search(train, budget=2, start=[{"x": 0.0}]).best.value > 0
    assert main(["add", "run", "x=0.0"]) == 0
    run = search(train, budget=4)
    assert run.jobs[run.jobs.key == run.best.key].status.tolist() == ["failed", "done"]
    assert main(["add", "run", "x=0.0"]) == 0
    assert "fully trained already" in capsys.readouterr().out


def test_no_noise_seen_is_not_given_as_certainty():
    run = search(lambda job: job.config["x"], epochs=1, budget=1)
    assert (run.recommended.key, run.recommended.chance) == (run.best.key, None)


def test_a_long_curve_that_turns_back_is_noticed():
    assert _turns_back([-abs(step - 90_000) for step in range(200_000)])
    assert not _turns_back(list(range(200_000)))


def ask(metric="loss"):
    evo.Study(
        X, metric=metric, direction="maximize", epochs=9, strategy="random", dir="run"
    ).close()
    return json.loads(subprocess.check_output([EVOLADDER, "ask", "run"]))


@pytest.mark.parametrize(
    ("metric", "told", "metrics"),
    [
        ("acc", '{"acc": 0.7, "acc@5": 0.9}', {"acc": 0.7, "acc@5": 0.9}),
        ("ndcg@5", "0.3", {"ndcg@5": 0.3}),
        ("ndcg@5", "ndcg@5@2=0.1 ndcg@5=0.3", {"ndcg@5": 0.3}),
    ],
)
def test_a_name_with_an_at_sign_is_told_as_a_name(metric, told, metrics):
    assert main(["tell", "run", ask(metric)["job"], told]) == 0
    assert evo.load("run").best.metrics == metrics


def test_a_tell_that_died_after_moving_the_checkpoint_can_be_told_again():
    job = ask()
    Path(job["save_to"], "weights").write_text("days of training")
    CheckpointFolders(Path("run/checkpoints")).publish(Path(job["save_to"]), 1, 1, 9, 0)
    assert main(["tell", "run", job["job"], "0.5"]) == 0
    assert (evo.load("run").best.checkpoint / "weights").read_text() == "days of training"


def test_a_result_that_the_evaluators_own_signal_handler_forced_is_no_result(project):
    code = """
        def train(job):
            stops = []
            before = signal.signal(signal.SIGTERM, lambda *_: stops.append(1))
            if not Path("was-signalled").exists():
                Path("was-signalled").touch()
                os.kill(os.getpid(), signal.SIGTERM)
            signal.signal(signal.SIGTERM, before)
            return 0 if stops else 1
    """
    project.write(code, budget=1).run()
    assert [(row["status"], row["value"]) for row in project.trainings()] == [
        ("interrupted", None),
        ("done", 1),
    ]
