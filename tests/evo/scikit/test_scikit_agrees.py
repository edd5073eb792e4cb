"""LadderSearchCV takes what RandomizedSearchCV takes, and gives scikit-learn's own scores."""

import inspect
import pickle
import random

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from sklearn import ensemble
from sklearn.base import clone
from sklearn.datasets import make_regression
from sklearn.decomposition import PCA
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import (
    GridSearchCV,
    KFold,
    RandomizedSearchCV,
    ShuffleSplit,
    TimeSeriesSplit,
    cross_val_score,
)
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.svm import SVC

import evo
from evo import LadderSearchCV
from evo.scikit.parameters import Parameters

X, Y = make_regression(240, 5, noise=20, random_state=0)
ALPHAS = {"alpha": [0.1, 10, 1000]}


def assert_agrees(search, x, y, **params):
    """Each row that had all the samples, with what scikit-learn's own search gives for it."""
    ours = search.fit(x, y, **params).cv_results_
    amounts = ours["n_resources"]
    rows = np.flatnonzero((amounts == amounts.max()) | (search.resource != "n_samples"))
    grids = [{name: [value] for name, value in ours["params"][row].items()} for row in rows]
    shared = ("scoring", "cv", "error_score", "return_train_score")
    oracle = GridSearchCV(
        search.estimator, grids, refit=False, **{name: getattr(search, name) for name in shared}
    )
    theirs = oracle.fit(x, y, **params).cv_results_
    assert {name for name in theirs if not name.startswith("param_")} < set(ours)
    for name in (n for n in theirs if n.startswith(("split", "mean_te", "std_te", "mean_tr"))):
        np.testing.assert_allclose(ours[name][rows], theirs[name], 1e-10, 1e-12, err_msg=name)
    if hasattr(search, "best_score_"):
        name = search.refit if search.multimetric_ else "score"
        assert search.best_score_ == np.nanmax(ours[f"mean_test_{name}"][amounts == amounts.max()])
    return search


ENSEMBLES = [
    ("GradientBoosting", "n_estimators", {"subsample": [0.6, 1.0], "n_iter_no_change": [None, 1]}),
    ("RandomForest", "n_estimators", {"max_features": [1, 1.0], "oob_score": [False, True]}),
    ("ExtraTrees", "n_estimators", {"max_depth": [2, None], "bootstrap": [False, True]}),
    ("Bagging", "n_estimators", {"max_features": [0.5, 1.0], "oob_score": [False, True]}),
    ("AdaBoost", "n_estimators", {"learning_rate": stats.expon()}),
    ("HistGradientBoosting", "max_iter", {"max_features": [0.5, 1.0], "early_stopping": [0, 1]}),
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "seed", [*range(8), *(pytest.param(n, marks=pytest.mark.slow) for n in range(8, 96))]
)
def test_drawn_searches_give_scikit_learns_scores(seed):
    draw = random.Random(seed).choice
    name, resource, grid = ENSEMBLES[seed % len(ENSEMBLES)]
    kind, y, scorers = draw(
        [
            ("Regressor", Y, ["r2", "neg_mean_absolute_error"]),
            ("Classifier", np.digitize(Y, [-30, 30]), ["neg_log_loss", "accuracy"]),
        ]
    )
    state = seed if seed < 6 else draw([seed, np.random.RandomState(seed)])
    model = getattr(ensemble, name + kind)(random_state=state, **{resource: 9})
    x = draw([X, pd.DataFrame(X, columns=[*"abcde"])])
    if name == "HistGradientBoosting":
        model.set_params(n_iter_no_change=1, learning_rate=0.8)
        grid = grid | {"early_stopping": [False, True, "auto"]}
    else:
        x = draw([x, sparse.csr_matrix(X)])
    params = draw([{}, {"sample_weight": 1 + X[:, 0] ** 2}])
    if draw([False, True]):
        first = draw([PCA(3, random_state=0), FunctionTransformer(lambda x: 2 * x)])
        model, resource = Pipeline([("first", first), ("last", model)]), f"last__{resource}"
        grid, params = ({f"last__{k}": v for k, v in given.items()} for given in (grid, params))
    cv = draw([2, TimeSeriesSplit(2), ShuffleSplit(2, random_state=0)])
    scoring = draw([{"scoring": scorers[0]}, {"scoring": scorers, "refit": scorers[0]}])
    search = LadderSearchCV(model, grid, cv=cv, budget=3, random_state=seed, **scoring)
    search.set_params(return_train_score=draw([False, True]))
    search.set_params(resource=resource if seed < 6 else draw([resource, resource, "n_samples"]))
    assert_agrees(search, x, y, **params)


class Paced(ensemble.GradientBoostingRegressor):
    def fit(self, x, y):
        self.learning_rate = 1 / self.n_estimators
        return super().fit(x, y)


def test_a_subclass_that_fits_in_its_own_way_is_not_paused():
    grid = {"max_depth": [1, 2, 3]}
    model = Paced(n_estimators=9, random_state=0)
    assert_agrees(LadderSearchCV(model, grid, resource="n_estimators", cv=2, budget=3), X, Y)


@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
def test_a_boosting_librarys_own_keywords_and_default_seed(library):
    module = pytest.importorskip(library)
    if library == "lightgbm":
        model, grid = module.LGBMRegressor(verbose=-1), {"feature_fraction": [0.4, 0.7]}
    else:
        model, grid = module.XGBRegressor(subsample=0.5), {"eta": [0.1, 0.3]}
    model.set_params(n_estimators=9, n_jobs=1)
    assert_agrees(LadderSearchCV(model, grid, resource="n_estimators", cv=2), X, Y)


def test_it_has_every_argument_of_the_randomized_search():
    ours, theirs = (inspect.signature(k).parameters for k in (LadderSearchCV, RandomizedSearchCV))
    assert set(theirs) <= set(ours)
    search = LadderSearchCV(Ridge(), {"alpha": stats.expon()}, n_iter=3, cv=2, min_resources=120)
    assert len(search.fit(X, Y).cv_results_["params"]) == 3


def test_a_precomputed_kernel_and_no_parameters_at_all():
    assert_agrees(LadderSearchCV(SVC(kernel="precomputed"), {"C": [0.1, 1]}, cv=2), X @ X.T, Y > 0)
    assert assert_agrees(LadderSearchCV(Ridge(), {}, cv=2), X, Y).best_params_ == {}


def test_a_long_list_and_a_long_choice():
    search = LadderSearchCV(Ridge(), {"alpha": range(50_000, 0, -2)}, cv=2, budget=2)
    assert assert_agrees(search, X, Y).best_params_["alpha"] % 2 == 0
    steps = [FunctionTransformer(lambda x, pad: x, kw_args={"pad": "a" * 50_000}), "passthrough"]
    model = Pipeline([("first", PCA()), ("last", Ridge())])
    assert_agrees(LadderSearchCV(model, {"first": steps}, cv=2), X, Y)


def test_a_draw_is_one_that_the_distribution_could_give():
    halves = stats.rv_discrete(values=([0.5, 1.5], [0.5, 0.5]))
    parameters = Parameters({"C": stats.uniform(0, 4), "half": halves, "one": stats.randint(1, 2)})
    found = parameters.of({"C": 0.0, "half": 0.9, "one": 1})
    assert found["C"] > 0 and (found["half"], found["one"]) == (1.5, 1)


@pytest.mark.filterwarnings("error")
def test_more_neighbours_than_a_share_has_rows():
    search = LadderSearchCV(
        KNeighborsRegressor(), {"n_neighbors": [5, 50, 100]}, resource="n_samples", cv=2
    )
    results = assert_agrees(search, X, Y).cv_results_
    assert all(results["param_n_neighbors"] <= results["n_resources"])
    assert set(results["param_n_neighbors"]) == {5, 50, 100}


@pytest.mark.filterwarnings("error")
def test_larger_shares_than_planned_count_towards_the_budget(tmp_path):
    towns = np.arange(1800)[:, None] % 450
    model = make_pipeline(OneHotEncoder(), Ridge())
    search = LadderSearchCV(
        model, {"ridge__alpha": stats.loguniform(0.01, 10)}, resource="n_samples", budget=4, cv=2
    )
    for _ in range(2):
        amounts = search.set_params(dir=tmp_path).fit(towns, towns[:, 0]).cv_results_["n_resources"]
        assert list(amounts) == [900] * 4
    again = cross_val_score(search.best_estimator_, towns, towns[:, 0], cv=2)
    assert search.best_score_ == pytest.approx(again.mean())


class Fussy(Ridge):
    def fit(self, x, y):
        if self.alpha > 100 and X[0, 0] in x[:, 0]:
            raise KeyError("not this fold")
        return super().fit(x, y)


def two_scores(model, x, y):
    return {"fit": model.score(x, y), "size": -np.abs(model.coef_).sum()}


@pytest.mark.filterwarnings("ignore:One or more")
@pytest.mark.parametrize("error_score", [np.nan, -1])
@pytest.mark.parametrize("scoring", [{}, {"scoring": two_scores, "refit": "fit"}])
def test_a_fit_that_fails_has_the_error_score(error_score, scoring):
    search = LadderSearchCV(Fussy(), ALPHAS, cv=KFold(2), error_score=error_score, **scoring)
    with pytest.warns(FitFailedWarning, match="not this fold"):
        assert_agrees(search.set_params(min_resources=120, return_train_score=True), X, Y)
    assert len(search.cv_results_["params"]) == 3


def test_an_error_is_raised_if_that_is_asked_for_or_all_fail(tmp_path):
    search = LadderSearchCV(Fussy(), ALPHAS, min_resources=120, error_score="raise", dir=tmp_path)
    for _ in range(2):
        with pytest.raises(KeyError, match="not this fold"):
            search.fit(X, Y)
    with pytest.raises(ValueError, match="All the fits failed"):
        LadderSearchCV(LogisticRegression(), {"C": [-1, -2]}, error_score=0).fit(X, Y > 0)
    with pytest.raises((evo.InputError, ValueError), match=r"one of the scores.*fit, size"):
        LadderSearchCV(Ridge(), ALPHAS, scoring=two_scores, refit="fat").fit(X, Y)


@pytest.mark.parametrize("scoring", [two_scores, {"fit": "r2", "other": "explained_variance"}])
def test_several_scores_with_a_function_to_choose_or_with_none(scoring):
    def worst(results):
        return results["mean_test_fit"].argmin()

    search = assert_agrees(LadderSearchCV(Ridge(), ALPHAS, scoring=scoring, refit=worst), X, Y)
    assert search.best_params_ == {"alpha": 1000} and search.best_estimator_.alpha == 1000
    assert set(search.cv_results_["n_resources"]) == {192}
    assert not hasattr(assert_agrees(clone(search).set_params(refit=False), X, Y), "best_params_")


class Listener:
    def __init__(self, file):
        self.file = file

    def setup(self, estimator, context):
        self.file.write_text("setup\n")

    def on_fit_task_begin(self, estimator, context):
        self.write(f"begin {context.task_name}")

    def on_fit_task_end(self, estimator, context):
        self.write(f"end {context.task_name}")

    def teardown(self, estimator, context):
        self.write("teardown")

    def write(self, line):
        with self.file.open("a") as file:
            print(line, file=file)


@pytest.mark.parametrize("n_jobs", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_callbacks_hear_what_they_would_of_the_randomized_search(tmp_path, n_jobs):
    pytest.importorskip("sklearn.callback")
    ours = LadderSearchCV(Ridge(), ALPHAS, cv=2, min_resources=120, n_jobs=n_jobs)
    heard = []
    for search in (ours, RandomizedSearchCV(Ridge(), ALPHAS, cv=2, n_iter=3)):
        search.set_callbacks(Listener(tmp_path / "heard")).fit(X, Y)
        heard.append((tmp_path / "heard").read_text().splitlines())
    assert heard[0] == heard[1] if n_jobs == 1 else sorted(heard[0]) == sorted(heard[1])


def test_a_kept_search_can_be_pickled(tmp_path):
    search = LadderSearchCV(Ridge(), ALPHAS, cv=2, dir=tmp_path).fit(X, Y)
    assert np.array_equal(pickle.loads(pickle.dumps(search)).predict(X), search.predict(X))
