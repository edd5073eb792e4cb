"""Print Optuna's seconds a trial on SQLite. Arguments: sampler, trials, threads, database."""

import sys
import time

import optuna

from benchmarks import workload


def objective(trial: optuna.Trial) -> float:
    for name in workload.NUMBERS:
        trial.suggest_float(name, 0, 1)
    for name, choices in workload.CHOICES.items():
        trial.suggest_categorical(name, choices)
    return workload.loss(trial.params)


def main() -> None:
    sampler, trials, threads, database = sys.argv[1:]
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(
        storage=f"sqlite:///{database}", sampler=getattr(optuna.samplers, sampler)(seed=0)
    )
    started = time.perf_counter()
    study.optimize(objective, n_trials=int(trials), n_jobs=int(threads))
    print((time.perf_counter() - started) / int(trials))


if __name__ == "__main__":
    main()
