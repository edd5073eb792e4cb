"""Five Optuna objectives, run from the same source by Optuna and by `evaluators.from_optuna`."""
