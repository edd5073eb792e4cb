"""XGBoost, with nested conditions on the booster: the log loss of coats against other clothes."""

import xgboost as xgb

from benchmarks.live.objectives.data import one_against_the_rest

X, Y, X_VAL, Y_VAL = one_against_the_rest(wanted=4, rows=3000)


def objective(trial):
    parameters = {
        "objective": "binary:logistic",
        "verbosity": 0,
        "booster": trial.suggest_categorical("booster", ["gbtree", "gblinear", "dart"]),
        "lambda": trial.suggest_float("lambda", 1e-8, 1.0, log=True),
        "alpha": trial.suggest_float("alpha", 1e-8, 1.0, log=True),
    }
    if parameters["booster"] != "gblinear":
        parameters |= {
            "eta": trial.suggest_float("eta", 1e-3, 1.0, log=True),
            "max_depth": trial.suggest_int("max_depth", 3, 9, step=2),
            "min_child_weight": trial.suggest_int("min_child_weight", 2, 10),
            "gamma": trial.suggest_float("gamma", 1e-8, 1.0, log=True),
            "subsample": trial.suggest_float("subsample", 0.2, 1.0),
            "colsample_bytree": trial.suggest_float("colsample_bytree", 0.2, 1.0),
            "grow_policy": trial.suggest_categorical("grow_policy", ["depthwise", "lossguide"]),
        }
    if parameters["booster"] == "dart":
        parameters |= {
            "sample_type": trial.suggest_categorical("sample_type", ["uniform", "weighted"]),
            "rate_drop": trial.suggest_float("rate_drop", 1e-8, 1.0, log=True),
            "skip_drop": trial.suggest_float("skip_drop", 1e-8, 1.0, log=True),
        }
    booster = xgb.train(parameters, xgb.DMatrix(X, Y), num_boost_round=30)
    return float(booster.eval(xgb.DMatrix(X_VAL, Y_VAL)).rpartition(":")[2])
