"""LightGBM, with Optuna's own pruning callback: the AUC of shirts against other clothes."""

import lightgbm as lgb
from optuna_integration.lightgbm import LightGBMPruningCallback

from benchmarks.live.objectives.data import one_against_the_rest

X, Y, X_VAL, Y_VAL = one_against_the_rest(wanted=6, rows=2000)


def objective(trial):
    train = lgb.Dataset(X, Y)
    parameters = {
        "objective": "binary",
        "metric": "auc",
        "verbosity": -1,
        "learning_rate": trial.suggest_float("learning_rate", 0.01, 0.5, log=True),
        "num_leaves": trial.suggest_int("num_leaves", 2, 256),
        "min_child_samples": trial.suggest_int("min_child_samples", 5, 100),
        "lambda_l1": trial.suggest_float("lambda_l1", 1e-8, 10.0, log=True),
        "lambda_l2": trial.suggest_float("lambda_l2", 1e-8, 10.0, log=True),
        "feature_fraction": trial.suggest_float("feature_fraction", 0.4, 1.0),
        "bagging_fraction": trial.suggest_float("bagging_fraction", 0.4, 1.0),
        "bagging_freq": trial.suggest_int("bagging_freq", 1, 7),
    }
    booster = lgb.train(
        parameters,
        train,
        num_boost_round=100,
        valid_sets=[lgb.Dataset(X_VAL, Y_VAL, reference=train)],
        callbacks=[LightGBMPruningCallback(trial, "auc")],
    )
    return booster.best_score["valid_0"]["auc"]
