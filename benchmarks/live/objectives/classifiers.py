"""scikit-learn, with a conditional model: accuracy on 900 digits, over three folds."""

from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC

X, Y = (array[:900] for array in load_digits(return_X_y=True))


def objective(trial):
    if trial.suggest_categorical("classifier", ["svc", "forest"]) == "svc":
        model = SVC(
            C=trial.suggest_float("c", 1e-4, 1e4, log=True),
            gamma=trial.suggest_float("gamma", 1e-6, 1.0, log=True),
        )
    else:
        model = RandomForestClassifier(
            n_estimators=20,
            max_depth=trial.suggest_int("max_depth", 2, 32, log=True),
            max_features=trial.suggest_float("max_features", 0.02, 0.6, log=True),
            random_state=0,
        )
    return cross_val_score(model, X, Y, cv=3).mean()
