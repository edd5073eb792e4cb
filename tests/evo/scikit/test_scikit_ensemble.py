import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import KMeans
from sklearn.datasets import make_classification, make_friedman1
from sklearn.ensemble import RandomForestRegressor
from sklearn.metrics import get_scorer, log_loss
from sklearn.model_selection import RepeatedKFold
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import evo

TREES = {"max_depth": {"low": 3, "high": 12}, "max_features": {"low": 0.3, "high": 0.9}}


def test_an_ensemble_of_trees_beats_the_best_tree_on_new_rows_as_it_foretold():
    x, y = make_friedman1(1500, random_state=0)
    settings = {"budget": 12, "cv": RepeatedKFold(n_splits=2, n_repeats=2, random_state=0)}
    single = evo.LadderSearchCV(DecisionTreeRegressor(), TREES, **settings).fit(x[:500], y[:500])
    search = evo.LadderSearchCV(DecisionTreeRegressor(), TREES, ensemble=True, **settings)
    score = search.fit(x[:500], y[:500]).score(x[500:], y[500:])
    assert score > single.score(x[500:], y[500:]) + 0.05
    assert search.best_score_ < search.ensemble_score_ < score + 0.05
    members = zip(search.best_estimator_.estimators_, search.ensemble_, strict=True)
    by_hand = sum(weight * tree.predict(x) for tree, (_, weight) in members)
    assert pickle.loads(pickle.dumps(search)).predict(x) == pytest.approx(by_hand)


def test_a_classifier_keeps_its_labels_weights_and_a_rare_class(tmp_path):
    x, y = make_classification(300, n_informative=6, random_state=0)
    x, y = pd.DataFrame(x).add_prefix("f"), pd.Series(np.where(y, "yes", "no"))
    y[:1] = "maybe"

    def score(model, x, y):
        classes = list(model.classes_)
        chances = model.predict_proba(x)
        return float(
            np.mean(
                [
                    row[classes.index(c)] if c in classes else 0
                    for row, c in zip(chances, y, strict=True)
                ]
            )
        )

    tree = DecisionTreeClassifier(class_weight={"yes": 2})
    search = evo.LadderSearchCV(tree, TREES, budget=6, ensemble=True, scoring=score, dir=tmp_path)
    with pytest.warns(UserWarning, match="least populated class"):
        search.fit(x, y)
    assert list(search.classes_) == ["maybe", "no", "yes"] and search.n_features_in_ == 20
    chances = search.predict_proba(x)
    assert list(search.predict(x)) == list(search.classes_[chances.argmax(axis=1)])
    assert log_loss(y, chances) < 0.5 and not hasattr(search, "decision_function")


def test_members_get_the_whole_resource_and_the_score_that_refit_names():
    x, y = make_friedman1(120, random_state=0)
    search = evo.LadderSearchCV(
        RandomForestRegressor(n_estimators=9),
        TREES,
        budget=4,
        cv=2,
        resource="n_estimators",
        scoring=["r2", "neg_mean_absolute_error"],
        refit="neg_mean_absolute_error",
        ensemble=True,
    ).fit(x, y, sample_weight=np.linspace(1, 2, len(y)))
    assert {len(forest) for forest in search.best_estimator_.estimators_} == {9}
    assert search.ensemble_score_ == pytest.approx(search.best_score_, rel=0.2)


@pytest.mark.parametrize(
    ("estimator", "refit", "message"),
    [
        (LinearSVC(), True, "no predict_proba"),
        (KMeans(), True, "a classifier or a regressor"),
        (DecisionTreeRegressor(), False, "needs refit"),
    ],
)
def test_what_cannot_be_averaged_is_refused(estimator, refit, message):
    search = evo.LadderSearchCV(estimator, {"random_state": [0, 1]}, refit=refit, ensemble=True)
    with pytest.raises(evo.InputError, match=message):
        search.fit(*make_classification(random_state=0))


@pytest.mark.parametrize(
    "scoring",
    ["accuracy", "neg_log_loss", "r2", "neg_root_mean_squared_error", "neg_mean_absolute_error"],
)
def test_a_usual_score_gives_what_its_scorer_would(scoring):
    is_of_classes = scoring in ("accuracy", "neg_log_loss")
    data = (make_classification if is_of_classes else make_friedman1)(60, random_state=0)
    tree = (DecisionTreeClassifier if is_of_classes else DecisionTreeRegressor)(min_samples_leaf=5)
    named, given = (
        evo.LadderSearchCV(tree, TREES, budget=2, cv=2, scoring=it, ensemble=True).fit(*data)
        for it in (scoring, get_scorer(scoring))
    )
    assert named.ensemble_ == given.ensemble_
    assert named.ensemble_score_ == pytest.approx(given.ensemble_score_)
