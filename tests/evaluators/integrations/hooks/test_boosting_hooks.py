"""The library's own call, with no hook and no pause, says what each result must be."""

import itertools
import os
import random

import numpy as np
import pandas as pd
import pytest

import evo
from evaluators import hooked
from evaluators.errors import ContractError

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*eval_set"),
]

SEEDS = range(int(os.environ.get("HOOK_DRAWS", 40)))
DRAW = np.random.default_rng(0)
X = DRAW.normal(size=(300, 5))
Y = 5 + X[:, 0] * X[:, 1] + DRAW.normal(size=300)
TRAINING, VALIDATION = (X[:200], Y[:200]), (X[200:], Y[200:])
RATES = list(np.linspace(0.5, 0.01, 27))
LIGHTGBM = {"verbosity": -1, "num_threads": 1, "min_data_in_leaf": 5}


def as_it_is(train):
    return train


def climbing(climb, call, rungs, metric, **how):
    results = []
    records = climb(
        lambda job: results.append(call(lambda train: hooked(job, train))), rungs, metric, **how
    )
    return records, results


def drawn_rungs(draw):
    full = draw.choice([4, 9, 27])
    return [*sorted(draw.sample(range(1, full), 2)), full]


def drawn_data(draw):
    table = pd.DataFrame(X).rename(columns=str).assign(kind=pd.Categorical((X[:, 0] > 0) * 1))
    return draw.choice([X, X.astype("float32"), np.where(X > 1.5, np.nan, X), table])


def counting_schedule():
    calls = itertools.count(1)
    return lambda _: 1 / (1 + next(calls))


def noisy_gradients(labels):
    noise = np.random.default_rng(0)
    return lambda scores, _: (scores - labels + noise.normal(size=200), np.ones(200))


def last_checkpoint(records):
    return records[-1].checkpoints[max(records[-1].reports)]


def lightgbm_call(hook, params=(), callbacks=(), data=None, rounds=27):
    import lightgbm as lgb

    training, validation = data or (lgb.Dataset(*TRAINING), lgb.Dataset(*VALIDATION))
    train = hook(lgb.train)
    return train(LIGHTGBM | dict(params), training, rounds, [validation], callbacks=[*callbacks])


@pytest.mark.parametrize("seed", SEEDS)
def test_lightgbm_gives_what_its_own_call_gives(climb, seed):
    import lightgbm as lgb

    def stop_at_the_ninth():
        calls = itertools.count(1)

        def callback(env):
            if next(calls) == 9:
                raise lgb.EarlyStopException(env.iteration, env.evaluation_result_list)

        return callback

    harmless = [
        dict,
        lambda: {"objective": "l1", "max_bin": 15},
        lambda: {"reg_lambda": 2.0, "subsample": 1.0},
        lambda: lgb.reset_parameter(learning_rate=RATES),
        lambda: lgb.reset_parameter(learning_rate=counting_schedule()),
    ]
    others = [
        lambda: {"bagging_fraction": 0.6, "bagging_freq": 2},
        lambda: {"colsample_bytree": 0.5},
        lambda: {"boosting_type": "dart"},
        lambda: {"extra_trees": True},
        lambda: {"early_stopping_round": 3},
        lambda: lgb.early_stopping(4, verbose=False),
        lambda: lgb.early_stopping(100, verbose=False),
        stop_at_the_ninth,
    ]
    draw = random.Random(seed)
    chosen = [draw.choice(harmless[:3]), draw.choice([dict, *harmless[3:]])]
    chosen += (odd := draw.sample(others, draw.choice([0, 1, 2])))
    x, is_estimator = drawn_data(draw), draw.random() < 0.5

    def call(hook):
        parts, curves = [make() for make in chosen], {}
        params = LIGHTGBM | {"metric": "l2", "learning_rate": 0.4}
        params |= {k: v for part in parts if isinstance(part, dict) for k, v in part.items()}
        callbacks = [part for part in parts if callable(part)]
        if is_estimator:
            model = lgb.LGBMRegressor(n_estimators=27, **params)
            hook(model.fit)(x[:200], Y[:200], eval_set=[(x[200:], Y[200:])], callbacks=callbacks)
            return model.booster_, model.evals_result_
        data = lgb.Dataset(x[:200], Y[:200]), lgb.Dataset(x[200:], Y[200:])
        return lightgbm_call(
            hook, params, [*callbacks, lgb.record_evaluation(curves)], data
        ), curves

    rungs = drawn_rungs(draw)
    records, (*_, (booster, curves)) = climbing(climb, call, rungs, "valid_0_l2")
    own, own_curves = call(as_it_is)
    saved = lgb.Booster(model_file=last_checkpoint(records) / "model.txt")
    assert records[-1].last_report["valid_0_l2"] == own.best_score["valid_0"]["l2"]
    assert (booster.best_iteration, booster.best_score) == (own.best_iteration, own.best_score)
    assert curves == own_curves
    assert np.array_equal(booster.predict(x), own.predict(x))
    assert np.array_equal(saved.predict(x), own.predict(x))
    assert len(records) == (1 if odd else 3)


@pytest.mark.parametrize("seed", SEEDS)
def test_xgboost_gives_what_its_own_call_gives(climb, seed):
    import xgboost as xgb

    class StopAtTheNinth(xgb.callback.TrainingCallback):
        calls = 0

        def after_iteration(self, *_):
            self.calls += 1
            return self.calls == 9

    harmless = [
        dict,
        lambda: {"objective": "reg:absoluteerror", "max_bin": 15},
        lambda: {"reg_lambda": 2.0, "subsample": 1.0},
        lambda: xgb.callback.LearningRateScheduler(RATES),
        lambda: xgb.callback.LearningRateScheduler(counting_schedule()),
    ]
    others = [
        lambda: {"subsample": 0.6},
        lambda: {"colsample_bynode": 0.5},
        lambda: {"booster": "dart", "rate_drop": 0.3},
        lambda: {"early_stopping_rounds": 3},
        lambda: {"early_stopping_rounds": 100},
        lambda: xgb.callback.EarlyStopping(rounds=4, save_best=True),
        StopAtTheNinth,
    ]
    draw = random.Random(seed)
    chosen = [draw.choice(harmless[:3]), draw.choice([dict, *harmless[3:]])]
    chosen += (odd := draw.sample(others, draw.choice([0, 1, 2])))
    x, is_estimator = drawn_data(draw), draw.random() < 0.5
    matrix = xgb.DMatrix(x[200:], Y[200:], enable_categorical=True)

    def call(hook):
        parts, curves = [make() for make in chosen], {}
        params = {"n_jobs": 1, "eval_metric": "rmse", "learning_rate": 0.4, "random_state": 1}
        params |= {k: v for part in parts if isinstance(part, dict) for k, v in part.items()}
        callbacks = [part for part in parts if not isinstance(part, dict)]
        if is_estimator:
            params |= {"callbacks": callbacks, "enable_categorical": True}
            model = xgb.XGBRegressor(n_estimators=27, **params)
            hook(model.fit)(x[:200], Y[:200], eval_set=[(x[200:], Y[200:])], verbose=False)
            assert model.callbacks is callbacks
            return model.get_booster(), model.evals_result()
        how = {"early_stopping_rounds": params.pop("early_stopping_rounds", None)}
        how |= {"callbacks": callbacks, "evals_result": curves, "verbose_eval": False}
        training = xgb.DMatrix(x[:200], Y[:200], enable_categorical=True)
        return hook(xgb.train)(
            params, training, 27, evals=[(matrix, "validation_0")], **how
        ), curves

    rungs = drawn_rungs(draw)
    records, (*_, (booster, curves)) = climbing(climb, call, rungs, "validation_0_rmse")
    own, own_curves = call(as_it_is)
    score = own_curves["validation_0"]["rmse"][int(own.attr("best_iteration") or -1)]
    saved = xgb.Booster(model_file=last_checkpoint(records) / "model.ubj")
    assert records[-1].last_report["validation_0_rmse"] == score
    assert (booster.attributes(), curves) == (own.attributes(), own_curves)
    assert np.array_equal(booster.predict(matrix), own.predict(matrix))
    assert np.mean((saved.predict(matrix) - Y[200:]) ** 2) ** 0.5 == pytest.approx(score, 1e-5)
    assert saved.attributes() == own.attributes()
    assert len(records) == (1 if odd else 3)


def xgboost_call(hook, data=(TRAINING, VALIDATION), **how):
    import xgboost as xgb

    training, validation = (xgb.DMatrix(*part) for part in data)
    return hook(xgb.train)({"nthread": 1}, training, 27, evals=[(validation, "val")], **how)


def test_a_dataset_carries_nothing_from_one_candidate_to_the_next(climb):
    import lightgbm as lgb

    shared = lgb.Dataset(*TRAINING), lgb.Dataset(*VALIDATION)
    for params in ({"min_data_in_leaf": 40, "max_bin": 7}, {}):

        def call(hook, data=shared, params=params):
            return lightgbm_call(hook, params, data=data).predict(X)

        _, (_, last) = climbing(climb, call, [3, 27], "valid_0_l2")
        assert last == pytest.approx(call(as_it_is, data=None))


@pytest.mark.parametrize("obstacle", ["freed", "init_score", "objective"])
def test_what_lightgbm_cannot_resume_goes_on_in_place(climb, obstacle):
    import lightgbm as lgb

    def call(hook):
        offsets = np.ones(200) if obstacle == "init_score" else None
        training = lgb.Dataset(*TRAINING, init_score=offsets, params=LIGHTGBM)
        data = training.construct() if obstacle == "freed" else training, lgb.Dataset(*VALIDATION)
        own = {"objective": noisy_gradients(Y[:200])} if obstacle == "objective" else {}
        return lightgbm_call(hook, own | {"metric": "l2"}, data=data).predict(X)

    (record,), (predictions,) = climbing(climb, call, [1, 3], "valid_0_l2")
    assert (list(record.reports), list(record.checkpoints)) == ([1, 2, 3], [3])
    assert np.array_equal(predictions, call(as_it_is))


@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
@pytest.mark.parametrize("cause", ["another split", "an older checkpoint"])
def test_a_checkpoint_that_does_not_fit_is_trained_again(climb, library, cause):
    import lightgbm as lgb

    splits = [(TRAINING, VALIDATION), ((X[100:], Y[100:]), (X[:100], Y[:100]))]

    def call(hook):
        data = splits.pop(0) if len(splits) > 1 and cause == "another split" else splits[0]
        if library == "xgboost":
            return xgboost_call(hook, data).get_dump()
        return lightgbm_call(hook, data=[lgb.Dataset(*part) for part in data]).predict(X).tolist()

    def between(folder):
        if cause == "an older checkpoint":
            (folder / "resume.json").unlink()

    metric = "val_rmse" if library == "xgboost" else "valid_0_l2"
    records, (_, last) = climbing(climb, call, [1, 2, 3], metric, between=between)
    assert [record.goes_on_in_place for record in records] == [False, True]
    assert last == call(as_it_is)


def test_a_stop_in_place_ends_the_call_as_a_pause_does(climb):
    import lightgbm as lgb

    def light(hook):
        return lightgbm_call(hook, callbacks=[lgb.early_stopping(50)]).num_trees()

    def extreme(hook):
        return xgboost_call(hook, early_stopping_rounds=50).num_boosted_rounds()

    for call, metric in ((light, "valid_0_l2"), (extreme, "val_rmse")):
        (record,), results = climbing(climb, call, [1, 3], metric, full=9)
        assert (results, list(record.reports), record.finished_early) == ([9], [1, 2, 3], False)


@pytest.mark.parametrize("settings", [{}, {"stop_or_go": True}, {"score": "best"}])
@pytest.mark.parametrize("sampling", [{}, {"bagging_fraction": 0.5, "bagging_freq": 1}])
def test_the_best_of_a_search_has_the_model_of_its_score(tmp_path, sampling, settings):
    import lightgbm as lgb

    def train(job):
        lightgbm_call(lambda call: hooked(job, call), sampling | job.config)

    settings = settings | {"metric": "valid_0_l2", "direction": "minimize", "epochs": 27}
    space = {"learning_rate": {"low": 0.4, "high": 0.9}}
    run = evo.search(space, train, budget=6, backend="inline", dir=tmp_path, **settings)
    own = lightgbm_call(as_it_is, sampling | run.best.config, rounds=run.best.epoch)
    saved = lgb.Booster(model_file=run.best.checkpoint / "model.txt")
    assert np.array_equal(saved.predict(X), own.predict(X))
    assert run.best.value == own.best_score["valid_0"]["l2"]
    assert (run.best.epoch < 27) == ("score" in settings)
    assert run.candidates.epoch.between(1, 26).any()


def test_a_search_never_resumes_on_another_split(tmp_path):
    import lightgbm as lgb

    splits, latest = np.random.default_rng(0), {}

    def train(job):
        rows = np.split(splits.permutation(300), [200])
        latest[job.key] = lambda: [lgb.Dataset(X[part], Y[part]) for part in rows]
        lightgbm_call(lambda call: hooked(job, call), job.config, data=latest[job.key]())

    settings = {"metric": "valid_0_l2", "direction": "minimize", "epochs": 9, "budget": 4}
    space = {"learning_rate": {"low": 0.1, "high": 0.3}}
    run = evo.search(space, train, backend="inline", dir=tmp_path, **settings)
    own = lightgbm_call(as_it_is, run.best.config, data=latest[run.best.key]())
    assert run.best.value == own.best_score["valid_0"]["l2"]
    assert "failed" not in set(run.jobs.status)


def test_slips_are_named(climb):
    import lightgbm as lgb

    for train, message in (
        (lambda job: hooked(job, lgb.plot_tree), "lightgbm.train.* not plot_tree"),
        (lambda job: hooked(job, lgb.LGBMRegressor()), "not LGBMRegressor"),
        (lambda job: hooked(lgb.train, job), "is no job"),
        (lambda job: hooked(job, lgb.train)(LIGHTGBM, lgb.Dataset(X, Y)), "evaluates nothing"),
        (lambda job: lightgbm_call(lambda f: hooked(job, f)), r"only \['valid_0_l2'\]"),
    ):
        with pytest.raises(ContractError, match=message):
            climb(lambda job, train=train: train(job) and None, [1, 3], "l2")
