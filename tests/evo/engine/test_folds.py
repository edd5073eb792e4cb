"""Folds as the fidelity: a job reports each fold's own score, and the search takes the mean."""

from collections import Counter

import numpy as np
import pytest

import evo
from evaluators import check_evaluator
from evo.cli.main import main

GENES = {"x": {"low": 0.0, "high": 1.0}}
LEVELS = [0.0, 5.0, -3.0, 1.0, 2.0]


def loss_of(config, fold):
    return (config["x"] - 0.3) ** 2 + LEVELS[fold]


def search(tmp_path, train, **keys):
    usual = {"metric": "loss", "direction": "minimize", "folds": 5, "budget": 12}
    settings = usual | {"backend": "inline", "progress": False} | keys
    return evo.search(GENES, train, dir=tmp_path / "run", **settings)


def cross_validate(job):
    for fold in job.folds:
        job.report_fold(fold, loss=loss_of(job.config, fold), test_loss=fold)


@pytest.mark.parametrize(
    "keys", [{}, {"backend": "process", "workers": 2}, {"stop_or_go": True}], ids=str
)
def test_a_candidate_counts_by_its_mean(tmp_path, keys):
    run = search(tmp_path, cross_validate, **keys)
    best = run.best
    assert best.value == pytest.approx(np.mean([loss_of(best.config, n) for n in range(5)]))
    assert best.metrics["test_loss"] == pytest.approx(2)
    assert best.config["x"] == pytest.approx(0.3, abs=0.1)
    own = run.curves.query("key == @best.key and replicate == 0").fold_loss
    assert own.tolist() == pytest.approx([loss_of(best.config, n) for n in range(5)])


def test_a_metric_that_is_named_like_a_folds_own_keeps_its_mean(tmp_path):
    def train(job):
        for fold in job.folds:
            job.report_fold(fold, loss=loss_of(job.config, fold), fold_size=fold)

    assert search(tmp_path, train, budget=4).best.metrics["fold_size"] == pytest.approx(2)


def test_most_candidates_get_one_or_two_folds(tmp_path):
    def train(job):
        luck = np.random.default_rng(job.seed).normal()  # which only a fold can show
        for fold in job.folds:
            job.report_fold(fold, loss=luck + loss_of(job.config, fold))

    reached = Counter(search(tmp_path, train, budget=30).candidates.query("epoch > 0").epoch)
    assert set(reached) <= {1, 2, 5} and reached[1] + reached[2] > 2 * reached[5]


def test_no_fold_runs_twice_though_the_search_is_interrupted(tmp_path):
    log = tmp_path / "folds.log"

    def train(job):
        for fold in job.folds:
            if fold == 3 and not (tmp_path / "interrupted").exists():
                (tmp_path / "interrupted").touch()
                raise KeyboardInterrupt
            with log.open("a") as file:
                print(job.key, job.seed, fold, file=file)
            job.report_fold(fold, loss=loss_of(job.config, fold), test_loss=fold)

    with pytest.raises(KeyboardInterrupt):
        search(tmp_path, train)
    run = search(tmp_path, train)
    assert run.curves.query("epoch == 5").test_loss.tolist() == pytest.approx(
        [2] * sum(run.curves.epoch == 5)
    )
    lines = log.read_text().splitlines()
    assert len(lines) == len(set(lines)) == round(5 * run.spent)
    for row in run.candidates.query("state == 'full'").itertuples():
        assert row.value == pytest.approx((row.x - 0.3) ** 2 + np.mean(LEVELS))


def by_epochs(job):
    job.report(job.epochs[-1], loss=1)


def by_returning(job):
    return float(np.mean([loss_of(job.config, fold) for fold in job.folds]))


def by_finishing(job):
    job.report_fold(job.folds[0], loss=1)
    job.finish()


def by_returning_more(job):
    cross_validate(job)
    return {"size": 3}


def test_a_metric_that_a_fold_lacks_has_no_mean(tmp_path):
    def train(job):
        for fold in job.folds:
            job.report_fold(fold, {"early": 1} if fold < 2 else {}, loss=loss_of(job.config, fold))

    assert "early" not in search(tmp_path, train, budget=3).best.metrics


def test_the_shell_is_refused_folds_before_it_runs_a_job(tmp_path, capsys):
    (config := tmp_path / "search.toml").write_text(
        '[search]\ndirection = "minimize"\nfolds = 3\nbudget = 2\n'
        "[space.genes]\nx = { low = 0.0, high = 1.0 }\n"
    )
    assert main(["ask", str(tmp_path / "run"), "--config", str(config)]) == 2
    assert "cannot report folds" in capsys.readouterr().err


@pytest.mark.parametrize("train", [by_epochs, by_returning, by_finishing, by_returning_more])
def test_a_result_that_is_no_mean_over_the_folds_is_refused(tmp_path, train):
    with pytest.raises((evo.InputError, evo.SearchFailed), match=r"job\.report_fold"):
        search(tmp_path, train)


@pytest.mark.parametrize("keys", [{"epochs": 9}, {"score": "best"}, {"report_every": 2}])
def test_settings_of_epochs_are_refused_with_folds(tmp_path, keys):
    with pytest.raises(evo.InputError, match="remove epochs, report_every and score"):
        search(tmp_path, cross_validate, **keys)


def test_folds_must_be_asked_for(tmp_path):
    with pytest.raises((evo.InputError, evo.SearchFailed), match=r"search\.folds"):
        search(tmp_path, cross_validate, folds=None, epochs=5)


def test_other_folds_are_another_search(tmp_path):
    search(tmp_path, cross_validate, budget=2)
    with pytest.raises(evo.InputError, match="folds was 5, and is now 4"):
        search(tmp_path, cross_validate, folds=4)


def test_a_study_takes_folds(tmp_path):
    settings = {"metric": "loss", "direction": "minimize", "folds": 5, "budget": 3}
    with evo.Study(GENES, dir=tmp_path / "run", **settings) as study:
        while job := study.ask():
            cross_validate(job)
            study.tell(job)
    best = evo.load(tmp_path / "run").best
    assert best.value == pytest.approx((best.config["x"] - 0.3) ** 2 + np.mean(LEVELS))


def test_the_check_runs_folds():
    assert check_evaluator(cross_validate, {"x": 0.5}, metric="loss", folds=5) == []
