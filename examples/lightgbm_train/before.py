import lightgbm as lgb
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

x, x_val, y, y_val = train_test_split(*load_breast_cancer(return_X_y=True), random_state=0)
data = {"train_set": lgb.Dataset(x, y), "valid_sets": [lgb.Dataset(x_val, y_val)]}
FIXED = {"objective": "binary", "verbosity": -1}


def train(config):
    lgb.train(FIXED | config, num_boost_round=270, valid_names=["val"], **data)
