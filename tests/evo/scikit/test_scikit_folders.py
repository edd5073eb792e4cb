"""In a `dir`, a search goes on from its own results, and never from another's."""

import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from harness import ROOT
from scipy import stats
from sklearn.datasets import make_regression
from sklearn.decomposition import PCA
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.metrics import make_scorer
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer

from evo import LadderSearchCV

X, Y = make_regression(100, 4, noise=20, random_state=0)


def power(n):
    return make_scorer(lambda truth, given: -(abs(truth - given) ** n).mean())


def first_columns(n):
    return FunctionTransformer(lambda x: x[:, :n])


def of_a_class(n):
    class Shifted(Ridge):
        def predict(self, x):
            return super().predict(x) + n

    return Shifted()


def model(first="passthrough", last=None):
    return Pipeline([("first", first), ("last", last or Ridge())])


def fitted(folder, **settings):
    usual = {"estimator": model(), "param_distributions": {"last__alpha": [0.1, 30]}, "cv": 2}
    return LadderSearchCV(**usual | {"budget": 2, "dir": folder} | settings).fit(X, Y)


CHANGES = {
    "scorer": lambda n: {"scoring": power(n)},
    "one of several scorers": lambda n: {"scoring": {"a": "r2", "b": power(n)}, "refit": "b"},
    "step": lambda n: {"estimator": model(first_columns(n))},
    "class": lambda n: {"estimator": model(last=of_a_class(n))},
    "frozen step": lambda n: {"estimator": model(FrozenEstimator(PCA(2).fit(X[n * 9 :])))},
    "choice": lambda n: {"param_distributions": {"first": [first_columns(n)]}},
    "distribution": lambda n: {"param_distributions": {"last__alpha": stats.expon(scale=9**n)}},
    "narrower range": lambda n: {"param_distributions": {"last__alpha": stats.uniform(0, 9 / n)}},
    "seed": lambda n: {"random_state": n - 1},
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_another_problem_has_its_own_folder_and_the_first_is_found_again(change, tmp_path):
    first, second, again = (fitted(tmp_path, **change(n)) for n in (1, 2, 1))
    assert first.run_.dir == again.run_.dir != second.run_.dir
    scorer = second.scorer_["b"] if second.multimetric_ else second.scorer_
    true = cross_val_score(second.best_estimator_, X, Y, cv=2, scoring=scorer)
    assert second.best_score_ == pytest.approx(true.mean())


def test_results_are_kept_over_a_change_of_code_if_that_is_asked(tmp_path, caplog):
    first = fitted(tmp_path, scoring=power(1))
    assert fitted(tmp_path, scoring=power(2), keep_results=True).run_.dir == first.run_.dir
    assert fitted(tmp_path, scoring=power(2)).run_.dir == first.run_.dir
    assert fitted(tmp_path, scoring=power(3)).run_.dir != first.run_.dir
    assert "keep_results=True" in caplog.text
    one, other = (fitted(tmp_path, keep_results=True, **CHANGES["distribution"](n)) for n in (1, 2))
    assert one.run_.dir != other.run_.dir


def test_more_choices_and_a_shuffling_splitter_go_on(tmp_path):
    steps = [first_columns(1), PCA(2), first_columns(3)]
    first, second = (
        fitted(tmp_path, param_distributions={"first": steps[:n]}, cv=KFold(2, shuffle=True))
        for n in (2, 3)
    )
    assert first.run_.dir == second.run_.dir


PROGRAM = """
import numpy as np, pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from evo import LadderSearchCV

def score(model, x, y):
    return -abs(model.predict(x) - y).mean()

x = pd.DataFrame({"size": np.arange(40.0), "town": [*"abcd"] * 10})
encode = make_column_transformer((OneHotEncoder(), ["town"]), remainder="passthrough")
search = LadderSearchCV(
    make_pipeline(encode, Ridge()), {"ridge__alpha": [1, 2, 3]}, scoring=score, budget=1, dir="kept"
)
search.fit(x, x["size"] ** 2)
"""


@pytest.mark.slow
def test_a_program_goes_on_in_another_process_unless_its_scorer_is_edited(tmp_path):
    same = PROGRAM.replace("budget=1", "budget=2, n_jobs=2").replace("y):", "y):  # a comment")
    for program, folders in ((PROGRAM, 1), (same, 1), (same.replace(".mean()", ".max()"), 2)):
        (tmp_path / "search.py").write_text(program)
        subprocess.run([sys.executable, "search.py"], cwd=tmp_path, check=True)
        assert len([*tmp_path.glob("kept/*")]) == folders


def test_nothing_in_the_directory_is_a_pickle(tmp_path):
    trees = GradientBoostingRegressor(n_estimators=9)
    grid = {"learning_rate": stats.uniform(0.1, 0.5)}
    search = fitted(tmp_path, estimator=trees, param_distributions=grid, resource="n_estimators")
    assert any(search.run_.jobs.from_epoch > 0)
    assert {path.read_bytes() for path in tmp_path.glob("*/checkpoints/*/*")} == {b""}


@pytest.mark.parametrize(("scale", "folders"), [(1, 1), (0.001, 2)])
def test_a_released_folder_is_taken_up_only_if_its_leader_scores_as_it_did(
    scale, folders, tmp_path, monkeypatch
):
    with tarfile.open(ROOT / "tests/released/format-3.tar.xz") as archive:
        members = [m for m in archive if m.name.startswith("scikit_shares-finished/")]
        archive.extractall(tmp_path, members, filter="data")
    monkeypatch.chdir(tmp_path / "scikit_shares-finished")
    exec(Path("search.py").read_text().replace("expon()", f"expon(scale={scale})"), {})
    assert len([*Path("run").iterdir()]) == folders
