import numpy as np
import pytest

import evo
from evaluators import hooked
from evaluators.errors import ContractError

pytestmark = pytest.mark.xdist_group("boosting libraries")

DRAW = np.random.default_rng(0)
X = DRAW.normal(size=(300, 5))
Y = 5 + X[:, 0] * X[:, 1] + DRAW.normal(size=300)
TRAINING, VALIDATION = (X[:200], Y[:200]), (X[200:], Y[200:])
RATES = list(np.linspace(0.3, 0.01, 27))
LIGHTGBM = {"verbosity": -1, "num_threads": 1, "min_data_in_leaf": 5}


def as_it_is(train):
    return train


def lightgbm_call(hook, params=(), callbacks=(), data=None, rounds=27):
    import lightgbm as lgb

    training, validation = data or (lgb.Dataset(*TRAINING), lgb.Dataset(*VALIDATION))
    callbacks = [make(lgb) for make in callbacks]
    train = hook(lgb.train)
    return train(LIGHTGBM | dict(params), training, rounds, [validation], callbacks=callbacks)


def lightgbm_function(hook):
    schedule = [lambda lgb: lgb.reset_parameter(learning_rate=RATES)]
    return lightgbm_call(hook, callbacks=schedule).predict(X)


def lightgbm_estimator(hook):
    import lightgbm as lgb

    model = lgb.LGBMRegressor(n_estimators=27, verbosity=-1, n_jobs=1)
    return hook(model.fit)(*TRAINING, eval_set=[VALIDATION]).predict(X)


def xgboost_function(hook, params=(), rounds=27, **settings):
    import xgboost as xgb

    settings = settings or {"callbacks": [xgb.callback.LearningRateScheduler(RATES)]}
    evals = [(xgb.DMatrix(*VALIDATION), "val")]
    params = {"nthread": 1} | dict(params)
    model = hook(xgb.train)(params, xgb.DMatrix(*TRAINING), rounds, evals=evals, **settings)
    return model.predict(xgb.DMatrix(X))


def xgboost_estimator(hook):
    import xgboost as xgb

    model = xgb.XGBRegressor(n_estimators=27, n_jobs=1)
    hook(model.fit)(*TRAINING, eval_set=[VALIDATION])
    assert model.callbacks is None
    return model.predict(X)


def climbing(climb, call, rungs, metric, **how):
    results = []
    records = climb(
        lambda job: results.append(call(lambda train: hooked(job, train))), rungs, metric, **how
    )
    return records, results


@pytest.mark.filterwarnings("ignore:.*eval_set")
@pytest.mark.parametrize(
    ("call", "metric"),
    [
        (lightgbm_function, "valid_0_l2"),
        (lightgbm_estimator, "valid_0_l2"),
        (xgboost_function, "val_rmse"),
        (xgboost_estimator, "validation_0_rmse"),
    ],
)
def test_a_promoted_model_predicts_as_an_unbroken_one(climb, call, metric):
    records, (first, *_, last) = climbing(climb, call, [1, 3, 9], metric)
    assert [list(record.reports) for record in records] == [[1], [2, 3], [4, 5, 6, 7, 8, 9]]
    unbroken = call(as_it_is)
    assert last == pytest.approx(unbroken, rel=1e-6)
    assert first != pytest.approx(unbroken, rel=1e-2)
    error = np.mean((unbroken[200:] - Y[200:]) ** 2) ** (0.5 if "rmse" in metric else 1)
    assert records[-1].last_report[metric] == pytest.approx(error, rel=1e-5)


def test_a_dataset_carries_nothing_from_one_candidate_to_the_next(climb):
    import lightgbm as lgb

    shared = lgb.Dataset(*TRAINING), lgb.Dataset(*VALIDATION)
    for params in ({"min_data_in_leaf": 40, "max_bin": 7}, {}):

        def call(hook, data=shared, params=params):
            return lightgbm_call(hook, params, data=data).predict(X)

        _, (_, last) = climbing(climb, call, [3, 27], "valid_0_l2")
        assert last == pytest.approx(call(as_it_is, data=None))


@pytest.mark.parametrize("obstacle", ["dart", "freed", "init_score"])
def test_what_lightgbm_cannot_go_on_with_starts_again(climb, caplog, obstacle):
    import lightgbm as lgb

    def call(hook):
        offsets = np.ones(200) if obstacle == "init_score" else None
        training = lgb.Dataset(*TRAINING, init_score=offsets, params=LIGHTGBM)
        data = training.construct() if obstacle == "freed" else training, lgb.Dataset(*VALIDATION)
        return lightgbm_call(hook, {"boosting": "dart"} if obstacle == "dart" else {}, data=data)

    records, (_, last) = climbing(climb, call, [1, 3], "valid_0_l2")
    assert [list(record.checkpoints) for record in records] == [[], [3]]
    assert last.predict(X) == pytest.approx(call(as_it_is).predict(X))
    assert obstacle in caplog.text


def test_early_stopping_finishes_with_the_best_round(climb):
    import lightgbm as lgb
    import xgboost as xgb

    def light(hook):
        return lightgbm_call(hook, callbacks=[lambda lgb: lgb.early_stopping(5)], rounds=900)

    def extreme(hook):
        return xgboost_function(hook, {"eta": 0.1}, 900, early_stopping_rounds=5)

    def up_to_the_best(folder):
        model = xgb.Booster(model_file=folder / "model.ubj")
        return model[: model.best_iteration + 1].predict(xgb.DMatrix(X))

    for call, metric, power, load in (
        (light, "valid_0_l2", 1, lambda f: lgb.Booster(model_file=f / "model.txt").predict(X)),
        (
            extreme,
            "val_rmse",
            0.5,
            up_to_the_best,
        ),
    ):
        (_, record), _ = climbing(climb, call, [2, 900], metric)
        curve = record.curve(metric)
        error = np.mean((load(record.checkpoints[max(record.reports)])[200:] - Y[200:]) ** 2)
        assert record.finished_early
        assert curve[-1] == min(curve) == pytest.approx(error**power, rel=1e-5)


def test_with_stop_or_go_even_bagging_is_that_of_an_unbroken_run(tmp_path):
    import lightgbm as lgb

    bagging = {"bagging_fraction": 0.5, "bagging_freq": 1, "feature_fraction": 0.6}

    def train(job):
        lightgbm_call(lambda call: hooked(job, call), bagging | job.config)

    settings = {"metric": "valid_0_l2", "direction": "minimize", "epochs": 27, "budget": 3}
    space = {"learning_rate": {"low": 0.01, "high": 0.3}}
    run = evo.search(space, train, stop_or_go=True, backend="inline", dir=tmp_path, **settings)
    unbroken = lightgbm_call(as_it_is, bagging | run.best.config).predict(X)
    assert np.array_equal(
        lgb.Booster(model_file=run.best.checkpoint / "model.txt").predict(X), unbroken
    )
    assert "stopped" in set(run.candidates.state)


def test_slips_are_named(climb):
    import lightgbm as lgb

    for train, message in (
        (lambda job: hooked(job, lgb.cv), "lightgbm.train.* not cv"),
        (lambda job: hooked(job, lgb.LGBMRegressor()), "not LGBMRegressor"),
        (lambda job: hooked(lgb.train, job), "is no job"),
        (lambda job: hooked(job, lgb.train)(LIGHTGBM, lgb.Dataset(X, Y)), "evaluates nothing"),
        (lambda job: lightgbm_call(lambda f: hooked(job, f)), r"only \['valid_0_l2'\]"),
    ):
        with pytest.raises(ContractError, match=message):
            climb(lambda job, train=train: train(job) and None, [1, 3], "l2")
