"""No neural network: gradient boosting, where an "epoch" is ten more trees.

evoladder run search.toml
"""

import joblib
from sklearn.datasets import load_diabetes
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import train_test_split

TREES_AN_EPOCH = 10

x_train, x_val, y_train, y_val = train_test_split(*load_diabetes(return_X_y=True), random_state=0)


def train(job):
    if job.checkpoint:
        model = joblib.load(job.checkpoint / "trees.joblib")
    else:
        model = GradientBoostingRegressor(**job.config, warm_start=True, random_state=job.seed)
    for epoch in job.epochs:
        model.set_params(n_estimators=epoch * TREES_AN_EPOCH).fit(x_train, y_train)
        job.report(epoch, val_rmse=root_mean_squared_error(y_val, model.predict(x_val)))
    # Jobs this short are cheaper to repeat than to save after every epoch.
    with job.save() as folder:
        joblib.dump(model, folder / "trees.joblib")
