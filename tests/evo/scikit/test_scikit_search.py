import numpy as np
import pytest
import sklearn
from scipy import stats
from sklearn.datasets import make_classification
from sklearn.decomposition import PCA
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GroupKFold, cross_val_score, cross_validate
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import Pipeline
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import check_estimator

import evo
from evo import LadderSearchCV
from evo.scikit.parameters import Parameters

X, Y = make_classification(420, 6, n_informative=4, weights=[0.95], random_state=0)
FITS = []


class Watched(GaussianNB):
    def fit(self, x, y, sample_weight=None):
        FITS.append((x, y, sample_weight))
        if self.var_smoothing > 1:
            raise ValueError("too smooth")
        return super().fit(x, y, sample_weight)


class Counted(GradientBoostingClassifier):
    def fit(self, x, y):
        FITS.append(self.n_estimators - len(getattr(self, "estimators_", ())))
        return super().fit(x, y)


SMOOTHING = {"var_smoothing": stats.loguniform(1e-9, 1)}


@pytest.fixture(autouse=True)
def no_fits_yet():
    FITS.clear()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("estimator", "parameter"),
    [(Ridge(), "alpha"), (LogisticRegression(), "C")],
)
def test_scikit_learns_estimator_checks(estimator, parameter):
    search = LadderSearchCV(estimator, {parameter: [0.1, 1.0]}, cv=2, budget=2)
    results = check_estimator(search, on_fail=None)
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}
    assert sum(result["status"] == "passed" for result in results) > 40


def test_it_races_folds_by_default_and_gives_no_mean_of_some_folds():
    model, space = GaussianNB(), {"var_smoothing": stats.loguniform(1e-9, 10)}
    search = LadderSearchCV(model, space, budget=12).fit(X, Y)
    results, ran = search.cv_results_, search.cv_results_["n_resources"]
    assert len(ran) > 12 and ran.sum() <= 5 * 12 + 4 and {1, 5} <= set(ran)
    for row, params in enumerate(results["params"]):
        truth = cross_val_score(GaussianNB(**params), X, Y)
        splits = np.array([results[f"split{fold}_test_score"][row] for fold in range(5)])
        assert splits[: ran[row]] == pytest.approx(truth[: ran[row]])
        assert np.isnan(splits[ran[row] :]).all()
    assert np.isnan(results["mean_test_score"][ran < 5]).all()
    assert search.best_score_ == np.nanmax(results["mean_test_score"])
    assert results["rank_test_score"][search.best_index_] == 1


def test_a_search_that_began_with_samples_goes_on_with_them(tmp_path):
    search = LadderSearchCV(GaussianNB(), SMOOTHING, resource="n_samples", budget=2, dir=tmp_path)
    before = search.fit(X, Y).run_.dir
    assert search.set_params(resource="auto", budget=3).fit(X, Y).run_.dir == before


def test_it_climbs_by_nested_shares_that_keep_the_classes():
    search = LadderSearchCV(Watched(), SMOOTHING, resource="n_samples", cv=3, budget=4).fit(X, Y)
    results = search.cv_results_
    assert sorted(set(results["n_resources"])) == [31, 93, 280]
    first_fold = {len(x): (set(x[:, 0]), y.mean()) for x, y, _ in FITS[:-1:3]}
    assert first_fold[31][0] < first_fold[93][0] < first_fold[280][0]
    assert all(share == pytest.approx(Y.mean(), abs=0.02) for _, share in first_fold.values())
    assert len(FITS[-1][0]) == len(X)
    again = cross_val_score(GaussianNB(**search.best_params_), X, Y, cv=3)
    assert search.best_score_ == pytest.approx(again.mean())
    assert results["rank_test_score"][search.best_index_] == 1
    by_rank = results["n_resources"][np.argsort(results["rank_test_score"])]
    assert list(by_rank) == sorted(by_rank, reverse=True)


def test_an_ensemble_in_a_pipeline_grows_no_tree_twice():
    steps = [("reduce", PCA(random_state=0)), ("trees", Counted(n_estimators=9, random_state=0))]
    distributions = {
        "reduce": [PCA(3, random_state=0), "passthrough"],
        "trees__max_depth": [1, 2, 3],
    }
    settings = {"cv": 2, "scoring": "neg_log_loss"}
    search = LadderSearchCV(
        Pipeline(steps), distributions, resource="trees__n_estimators", budget=3, **settings
    ).fit(X, Y)
    results = search.cv_results_
    reached = {
        (str(p["reduce"]), p["trees__max_depth"]): n
        for p, n in zip(results["params"], results["n_resources"], strict=True)
    }
    assert len(results["params"]) > len(reached)
    assert sum(FITS[:-1]) == 2 * sum(reached.values())
    assert search.best_params_["trees__n_estimators"] == 9
    assert not search.best_estimator_["trees"].warm_start
    again = cross_val_score(search.best_estimator_, X, Y, **settings)
    assert search.best_score_ == pytest.approx(again.mean())


@pytest.mark.parametrize("routing", [False, True])
def test_groups_weights_and_several_scorers(routing):
    groups, weights = np.arange(len(X)) % 7, X[:, 0] ** 2
    with sklearn.config_context(enable_metadata_routing=routing):
        model = Watched().set_fit_request(sample_weight=True) if routing else Watched()
        scorers = {name: sklearn.metrics.get_scorer(name) for name in ("accuracy", "roc_auc")}
        for scorer in scorers.values() if routing else ():
            scorer.set_score_request(sample_weight=True)
        settings = {"scoring": scorers, "cv": GroupKFold(2), "return_train_score": True}
        search = LadderSearchCV(model, SMOOTHING, refit="roc_auc", budget=2, **settings)
        search.fit(X, Y, groups=groups, sample_weight=weights)
        given = {"groups": groups, "sample_weight": weights}
        again = routing and cross_validate(search.best_estimator_, X, Y, params=given, **settings)
    assert all(np.array_equal(x[:, 0] ** 2, weight) for x, _, weight in FITS)
    assert len(set(groups[np.isin(X[:, 0], FITS[0][0][:, 0])])) < 7
    assert search.best_score_ == search.cv_results_["mean_test_roc_auc"][search.best_index_]
    for name in ("test_accuracy", "test_roc_auc", "train_roc_auc") if again else ():
        assert search.cv_results_[f"mean_{name}"][search.best_index_] == again[name].mean()


def test_a_kept_search_resumes_and_other_data_starts_anew(tmp_path):
    search = LadderSearchCV(Watched(), SMOOTHING, cv=2, budget=2, dir=tmp_path, refit=False)
    before = search.fit(X, Y).cv_results_["params"]
    FITS.clear()
    assert search.fit(X, Y).cv_results_["params"] == before
    assert FITS == []
    after = search.set_params(budget=3).fit(X, Y).cv_results_["params"]
    assert all(params in after for params in before)
    assert len(FITS) == 2 * (len(after) - len(before)) > 0
    assert search.run_.dir != search.fit(X + 1, Y).run_.dir


def test_failing_candidates_score_nan_with_a_warning():
    search = LadderSearchCV(Watched(), {"var_smoothing": [0.1, 2]}, cv=2)
    with pytest.warns(FitFailedWarning, match=r"(?s)1 of 2 candidates.*too smooth"):
        assert search.fit(X, Y).best_params_ == {"var_smoothing": 0.1}
    last = search.cv_results_["rank_test_score"].argmax()
    assert search.cv_results_["params"][last] == {"var_smoothing": 2}
    assert np.isnan(search.cv_results_["mean_test_score"][last])
    with pytest.raises(ValueError, match="too smooth"):
        search.set_params(param_distributions={"var_smoothing": [2, 3]}).fit(X, Y)


@pytest.mark.slow
def test_worker_processes_and_a_list_of_dicts():
    pipeline = Pipeline([("model", GaussianNB())])
    grids = [{"model": [DecisionTreeClassifier()], "model__max_depth": [1, None]}, {}]
    search = LadderSearchCV(pipeline, grids, cv=2, n_jobs=2, min_resources=200).fit(X, Y)
    tried = [
        params.get("model__max_depth", "none given") for params in search.cv_results_["params"]
    ]
    assert sorted(map(str, tried)) == ["1", "None", "none given"]
    assert search.predict_proba(X).shape == (len(X), 2)


def test_distributions_become_genes():
    parameters = Parameters(
        {
            "a": stats.uniform(1, 2),
            "b": stats.randint(1, 5),
            "c": stats.poisson(3),
            "d": [1, 1.0],
            "e": np.array([4, 2]),
            "f": [(8,), np.mean],
        }
    )
    genes = parameters.genes
    assert (genes["a"], genes["b"]["high"]) == ({"low": 1.0, "high": 3.0}, 4)
    assert (genes["e"]["choices"], genes["f"]["choices"]) == ([4, 2], ["(8,)", "<function mean>"])
    found = parameters.of({"c": 0.5, "d": "1.0", "f": "(8,)"})
    assert repr(found) == repr({"c": 3, "d": 1.0, "f": (8,)})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"param_distributions": {"alhpa": [1]}}, "no parameter 'alhpa'. Did you mean 'alpha'"),
        ({"param_distributions": {"alpha": 1}}, "needs a list of values"),
        ({"resource": "alpha"}, "cannot be searched too"),
        ({"resource": "max_iter"}, "None in the estimator: give max_resources"),
        ({"min_resources": 1000}, "above the 336"),
        ({"n_iter": 3, "budget": 4}, "give only one"),
        ({"param_distributions": []}, "empty list"),
    ],
)
def test_slips_are_named(settings, message):
    search = LadderSearchCV(Ridge(), {"alpha": [1, 2]}).set_params(**settings)
    with pytest.raises(evo.InputError, match=message):
        search.fit(X, Y)
