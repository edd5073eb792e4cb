import optuna
from objective import objective

study = optuna.create_study(direction="maximize")
study.optimize(objective, n_trials=12)
print(study.best_params)
