"""One search of Optuna's: TPE and a pruner, in a process a core, which share a journal file."""

import multiprocessing
import sys
import time
from functools import partial

import optuna
from optuna.pruners import HyperbandPruner, MedianPruner, NopPruner, SuccessiveHalvingPruner
from optuna.storages.journal import JournalFileBackend, JournalStorage

from benchmarks.continuous import suggest
from benchmarks.live.tasks import WORKERS, Search

PRUNERS = {
    "none": lambda epochs: NopPruner(),
    "median": lambda epochs: MedianPruner(),
    "halving": lambda epochs: SuccessiveHalvingPruner(1, 3),
    "late halving": lambda epochs: SuccessiveHalvingPruner(3, 3),
    "hyperband": lambda epochs: HyperbandPruner(1, epochs, 3),
}


def objective(search: Search, trial: optuna.Trial) -> float:
    training = search.start(
        suggest(trial, search.task.genes), seed=1000 * search.seed + trial.number
    )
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
