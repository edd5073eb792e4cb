"""A plain function of two floats, an integer and a choice. It takes no time, and its least is 0."""

OFFSETS = {"low": 0.0, "middle": 1.0, "high": 2.0}


def objective(trial):
    x = trial.suggest_float("x", -100, 100)
    y = trial.suggest_float("y", -10, 10)
    n = trial.suggest_int("n", 0, 20)
    offset = OFFSETS[trial.suggest_categorical("offset", list(OFFSETS))]
    return (x - 2) ** 2 + (y + x / 2) ** 2 + abs(n - 7) + offset
