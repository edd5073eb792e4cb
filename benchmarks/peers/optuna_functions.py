"""Print the regret of Optuna's GP sampler, and its CPU seconds, for each `function,seed` given."""

import sys
import time
import warnings

import numpy as np
import optuna

from benchmarks.smooth import FUNCTIONS, TRIALS, Function


def search(function: Function, seed: int, trials: int) -> float:
    def objective(trial: optuna.Trial) -> float:
        point = [trial.suggest_float(f"x{index}", 0, 1) for index in range(function.genes)]
        return function.regret(np.array(point))

    sampler = optuna.samplers.GPSampler(seed=seed, deterministic_objective=True)
    study = optuna.create_study(sampler=sampler)
    study.optimize(objective, trials)
    return study.best_value


def main() -> None:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore")
    search(FUNCTIONS["Branin"], 0, 12)  # So that no import is timed.
    for argument in sys.argv[1:]:
        name, seed = argument.split(",")
        started = time.process_time()
        regret = search(FUNCTIONS[name], int(seed), TRIALS)
        print(regret, time.process_time() - started, flush=True)


if __name__ == "__main__":
    main()
