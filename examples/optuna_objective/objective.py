"""An ordinary Optuna objective, with a conditional parameter and pruning."""

import optuna
from sklearn.datasets import load_digits
from sklearn.linear_model import SGDClassifier
from sklearn.model_selection import train_test_split

X, Y = load_digits(return_X_y=True)
X_TRAIN, X_VAL, Y_TRAIN, Y_VAL = train_test_split(X / 16, Y, random_state=0)


def objective(trial):
    model = SGDClassifier(
        alpha=trial.suggest_float("alpha", 1e-6, 1.0, log=True),
        penalty=trial.suggest_categorical("penalty", ["l2", "elasticnet"]),
        random_state=0,
    )
    if model.penalty == "elasticnet":
        model.l1_ratio = trial.suggest_float("l1_ratio", 0.0, 1.0)
    for step in range(9):
        model.partial_fit(X_TRAIN, Y_TRAIN, classes=range(10))
        accuracy = model.score(X_VAL, Y_VAL)
        trial.report(accuracy, step)
        if trial.should_prune():
            raise optuna.TrialPruned
    trial.set_user_attr("zero_weights", (model.coef_ == 0).sum())
    return accuracy
