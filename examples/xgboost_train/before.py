from sklearn.datasets import load_diabetes
from sklearn.model_selection import train_test_split
from xgboost import XGBRegressor

x, x_val, y, y_val = train_test_split(*load_diabetes(return_X_y=True), random_state=0)


def train(config):
    XGBRegressor(n_estimators=270, **config).fit(x, y, eval_set=[(x_val, y_val)])
