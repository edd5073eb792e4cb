"""One search of Optuna's: TPE and a pruner, in a process a core, which share a journal file."""

import multiprocessing
import sys
import time
from functools import partial
from typing import Any

import optuna
from optuna.pruners import HyperbandPruner, MedianPruner, NopPruner, SuccessiveHalvingPruner
from optuna.storages.journal import JournalFileBackend, JournalStorage

from benchmarks.live.tasks import WORKERS, Search, Task

PRUNERS = {
    "none": lambda epochs: NopPruner(),
    "median": lambda epochs: MedianPruner(),
    "halving": lambda epochs: SuccessiveHalvingPruner(1, 3),
    "late halving": lambda epochs: SuccessiveHalvingPruner(3, 3),
    "hyperband": lambda epochs: HyperbandPruner(1, epochs, 3),
}


def suggest(task: Task, trial: optuna.Trial) -> dict[str, Any]:
    for name, gene in task.genes.items():
        if "choices" in gene:
            trial.suggest_categorical(name, gene["choices"])
        elif isinstance(gene["low"], int):
            trial.suggest_int(name, **gene)
        else:
            trial.suggest_float(name, **gene)
    return trial.params


def objective(search: Search, trial: optuna.Trial) -> float:
    training = search.start(suggest(search.task, trial), seed=1000 * search.seed + trial.number)
    for epoch in range(1, search.task.epochs):
        trial.report(search.train_epoch(training, epoch), epoch)
        if trial.should_prune():
            raise optuna.TrialPruned
    return search.train_epoch(training, search.task.epochs)


def work(search: Search, worker: int) -> None:
    study = optuna.create_study(
        study_name=f"seed {search.seed}",
        storage=JournalStorage(JournalFileBackend(str(search.folder / "journal.log"))),
        sampler=optuna.samplers.TPESampler(seed=WORKERS * search.seed + worker),
        pruner=PRUNERS[search.task.pruner](search.task.epochs),
        load_if_exists=True,
    )
    study.optimize(partial(objective, search), timeout=search.deadline - time.time())


def main() -> None:
    search = Search.from_arguments(sys.argv[1:])
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    search.task.load()  # Once, before the fork.
    with multiprocessing.get_context("fork").Pool(WORKERS) as pool:
        pool.map(partial(work, search), range(WORKERS), chunksize=1)


if __name__ == "__main__":
    main()
