"""The runners-up, the weights of `confirm`, ensembles, and the copy for Optuna."""

import random

import numpy as np
import pytest
from reports_support import GENES, MARKUP, search

import evo
from evo.cli.main import main

pytestmark = pytest.mark.xdist_group("reports")

X = {"x": {"low": 0.0, "high": 1.0}}
TRUTH = np.random.default_rng(0).normal(size=120)


def squared_error(predictions):
    return float(np.mean((predictions - TRUTH) ** 2))


def predictions_of(job, epoch):
    """The second of three epochs is the best."""
    noise = np.random.default_rng([job.seed, epoch]).normal(size=len(TRUTH))
    return TRUTH + noise * (1 + job.config["x"]) * (1 + abs(epoch - 2))


async def predicting(job):
    for epoch in job.epochs:
        job.report(epoch, val_loss=squared_error(guess := predictions_of(job, epoch)))
        job.predictions(guess)
        with job.save() as folder:
            np.save(folder / "model.npy", guess)


@pytest.mark.parametrize(("score", "epoch"), [("last", 3), ("best", 2)])
def test_members_and_runners_up_come_with_the_weights_that_count(tmp_path, score, epoch):
    run = search(tmp_path, predicting, X, epochs=3, score=score, budget=8)
    top = run.top(5)
    assert top[0] == run.best and [it.value for it in top] == sorted(run.candidates.value)[:5]
    assert all(squared_error(np.load(it.checkpoint / "model.npy")) == it.value for it in top)

    ensemble = run.ensemble(squared_error)
    blend = sum(weight * np.load(it.checkpoint / "model.npy") for it, weight in ensemble.members)
    assert sum(weight for _, weight in ensemble.members) == pytest.approx(1)
    assert squared_error(blend) == pytest.approx(ensemble.value)
    assert ensemble.value < ensemble.expected < ensemble.expected_alone / 2
    assert {it.epoch for it, _ in ensemble.members} == {epoch}
    assert len(list(run.dir.glob("files/*/*"))) == 8 and run.files() == {}

    (confirmed,) = evo.confirm(run.dir, predicting, top=1, seeds=2)
    saved = [squared_error(np.load(folder / "model.npy")) for folder in confirmed.checkpoints]
    assert tuple(saved) == confirmed.values
    search(tmp_path, predicting, X, epochs=3, score=score, budget=9)
    assert evo.confirm(run.dir, predicting, top=9, seeds=1)[0].checkpoints[0].is_dir()
    assert all(folder.is_dir() for folder in confirmed.checkpoints)


def test_guessers_flatter_the_value_but_not_the_estimate(tmp_path):
    labels = np.arange(400) % 2

    def error(predictions):
        return float(np.mean((predictions > 0.5) != labels))

    async def guess(job):
        job.predictions(guesses := np.random.default_rng(job.seed).random(len(labels)))
        return error(guesses)

    ensemble = search(tmp_path, guess, X, epochs=None, budget=60).ensemble(error)
    assert ensemble.value < 0.43 and ensemble.expected > 0.46


def test_folds_are_joined_across_jobs_and_dropped_candidates_may_join(tmp_path):
    async def cross_validate(job):
        for fold in job.folds:
            rows = slice(40 * fold, 40 * fold + 40)
            job.predictions(guess := predictions_of(job, 2)[rows])
            job.report_fold(fold, val_loss=np.mean((guess - TRUTH[rows]) ** 2))

    run = search(tmp_path, cross_validate, X, epochs=None, folds=3, strategy="ladder", budget=8)
    ensemble = run.ensemble(squared_error, groups=np.arange(120) // 4)
    assert ensemble.value < ensemble.expected < run.best.value
    assert min(it.epoch for it, _ in ensemble.members) < 3


def test_no_member_breaks_a_constraint_or_has_left_the_space(tmp_path):
    limits = {"attributes": lambda config: {"size": config["x"]}, "epochs": 3, "budget": 10}
    search(tmp_path, predicting, X, **limits)
    narrower, constraints = {"x": {"low": 0.2, "high": 1.0}}, {"size": {"max": 0.7}}
    run = search(tmp_path, predicting, narrower, constraints=constraints, **limits)
    members = [it.config["x"] for it, _ in run.ensemble(squared_error).members]
    assert len(members) > 1 and all(0.2 <= x <= 0.7 for x in members)


@pytest.mark.parametrize(
    ("leave", "message"),
    [
        (lambda job: None, "Call job.predictions"),
        (lambda job: job.predictions(np.zeros(job.seed % 1000 + 1)), "of the same rows"),
        (lambda job: job.predictions(["cat", "dog"]), "give their probabilities"),
    ],
)
def test_predictions_that_make_no_ensemble_are_explained(tmp_path, leave, message):
    async def evaluator(job):
        leave(job)
        return 1.0

    with pytest.raises((evo.InputError, evo.SearchFailed), match=message):
        search(tmp_path, evaluator, X, epochs=None, budget=3).ensemble(squared_error)


def test_optuna_gets_every_started_candidate_and_agrees_on_the_best(ladder_run, tmp_path):
    optuna = pytest.importorskip("optuna")
    out = tmp_path / "a #1?.db"
    assert main(["export", str(ladder_run.dir), "--format", "optuna", "--out", str(out)]) == 0
    assert main(["export", str(ladder_run.dir), "--format", "optuna", "--out", str(out)]) == 2
    out = out.rename(tmp_path / "study.db")
    stored = optuna.load_study(study_name=None, storage=f"sqlite:///{out}")
    for study in (ladder_run.to_optuna(), stored):
        # The depth has no effect, so the best may have equals.
        bests = [t.params for t in study.trials if t.value == study.best_value]
        assert study.best_value == ladder_run.best.value and ladder_run.best.config in bests
        states = ladder_run.candidates.set_index("key").state
        names = {"full": "COMPLETE", "stopped": "PRUNED", "failed": "FAIL"}
        assert {t.user_attrs["key"]: t.state.name for t in study.trials} == dict(
            states[states != "untrained"].map(names)
        )
        assert study.best_trial.distributions["lr"].log
        assert study.best_trial.distributions["block"].choices == ("conv", MARKUP)
        assert list(study.best_trial.intermediate_values) == list(range(1, 10))
    assert optuna.visualization.plot_slice(stored).data


def test_optunas_front_leaves_out_what_is_ruled_out(tmp_path):
    pytest.importorskip("optuna")

    async def two(job):
        return {"val_loss": job.config["lr"], "memory": random.Random(job.seed).random()}

    genes = GENES | {"widths": {"low": 1, "high": 4, "repeat": 2}, "odd": {"choices": [[1], None]}}
    settings = {"objectives": {"val_loss": "minimize", "memory": "maximize"}, "epochs": None}
    search(tmp_path, two, genes, budget=12, **settings)
    narrower = genes | {"lr": GENES["lr"] | {"low": 1e-3}}
    run = search(tmp_path, two, narrower, budget=12, **settings)
    study = run.to_optuna()
    assert {t.user_attrs["key"] for t in study.best_trials} == {it.key for it in run.front}
    assert study.metric_names == ["val_loss", "memory"] and len(study.trials) == 12
