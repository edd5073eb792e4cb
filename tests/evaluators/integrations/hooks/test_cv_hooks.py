"""The library's own unhooked `cv` is the oracle."""

import numpy as np
import pytest
from sklearn.model_selection import KFold

import evo
from evaluators import hooked

lgb, xgb = map(pytest.importorskip, ("lightgbm", "xgboost"))

RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 4))
Y = X[:, 0] + RNG.normal(size=200)


def lightgbm_cv(cv, rate, params=(), **settings):
    params = {"objective": "l2", "learning_rate": rate, "verbose": -1, "n_jobs": 1, **dict(params)}
    return cv(params, lgb.Dataset(X, Y), 30, nfold=5, stratified=False, **settings)


def xgboost_cv(cv, rate, params=(), **settings):
    params = {"eta": rate, "max_depth": 2, "nthread": 1, **dict(params)}
    return cv(params, xgb.DMatrix(X, Y, nthread=1), 30, nfold=5, **settings)


LIGHTGBM = lgb.cv, lightgbm_cv, "valid_l2", "valid l2-mean"
XGBOOST = xgb.cv, xgboost_cv, "valid_rmse", "test-rmse-mean"
CASES = {
    "lightgbm": (*LIGHTGBM, {"eval_train_metric": True}),
    "lightgbm, sampled": (*LIGHTGBM, {"params": {"feature_fraction": 0.5}, "folds": KFold(5)}),
    "lightgbm, stopping": (*LIGHTGBM, {"params": {"early_stopping_round": 3}}),
    "lightgbm, callback": (*LIGHTGBM, {"callbacks": [lgb.early_stopping(3, verbose=False)]}),
    "xgboost": (*XGBOOST, {}),
    "xgboost, sampled": (*XGBOOST, {"params": {"subsample": 0.6}, "as_pandas": False}),
    "xgboost, stopping": (*XGBOOST, {"early_stopping_rounds": 3}),
}


def search(tmp_path, train, metric, **keys):
    settings = {"metric": metric, "direction": "minimize", "budget": 4, "backend": "inline"}
    genes = {"rate": {"low": 0.05, "high": 0.5}}
    return evo.search(genes, train, dir=tmp_path / "run", progress=False, **settings | keys)


@pytest.mark.parametrize("case", CASES)
def test_a_candidate_that_climbed_has_the_results_of_the_unhooked_call(tmp_path, case):
    cv, call, metric, column, settings = CASES[case]
    returned = {}

    def train(job):
        returned[job.key] = call(hooked(job, cv), job.config["rate"], **settings)

    run = search(tmp_path, train, metric, folds=5)
    expected = call(cv, run.best.config["rate"], **settings)
    assert len(run.jobs.query("key == @run.best.key")) > 1
    assert run.best.value == pytest.approx(list(expected[column])[-1])
    assert type(got := returned[run.best.key]) is type(expected) and list(got) == list(expected)
    for name in expected:
        assert list(got[name]) == pytest.approx(list(expected[name]))


@pytest.mark.parametrize("library", [LIGHTGBM, XGBOOST], ids=["lightgbm", "xgboost"])
def test_a_splitter_without_a_seed_gives_every_job_the_same_folds(tmp_path, library):
    cv, call, metric, column = library

    def train(job):
        call(hooked(job, cv), job.config["rate"], folds=KFold(5, shuffle=True))

    best = search(tmp_path, train, metric, folds=5, budget=2).best
    expected = call(cv, best.config["rate"], folds=KFold(5, shuffle=True, random_state=0))
    assert best.value == pytest.approx(list(expected[column])[-1])


@pytest.mark.parametrize("keys", [{"epochs": 5}, {"folds": 3}])
@pytest.mark.parametrize("library", [LIGHTGBM, XGBOOST], ids=["lightgbm", "xgboost"])
def test_the_search_must_have_as_many_folds(tmp_path, library, keys):
    cv, call, metric, _ = library
    with pytest.raises((evo.InputError, evo.SearchFailed), match="give folds = 5"):
        search(tmp_path, lambda job: call(hooked(job, cv), 0.1), metric, **keys)
