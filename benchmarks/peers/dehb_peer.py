"""DEHB, through ask and tell."""

import tempfile
from collections.abc import Callable

from dehb import DEHB
from loguru import logger

from benchmarks.peers.clock import Trial
from benchmarks.peers.configspace import configuration_space
from benchmarks.peers.problem import Locator, Problem
from benchmarks.peers.settings import Halving


def dehb(problem: Problem, halving: Halving, seed: int) -> Callable[[], Trial]:
    with tempfile.TemporaryDirectory() as folder:
        optimizer = DEHB(
            cs=configuration_space(problem, seed),
            min_fidelity=halving.first,
            max_fidelity=problem.full_epochs,
            eta=halving.eta,
            seed=seed,
            n_workers=1,  # More would start a Dask cluster; the clock supplies the workers.
            save_freq="end",
            output_path=folder,
        )
        logger.remove()  # Closes its log file, the only thing it writes before the end.
    locator = Locator(problem, seed)

    def new_trial() -> Trial:
        job = optimizer.ask()
        row, epoch = locator.row(job["config"]), problem.epoch_within(job["fidelity"])
        loss = yield row, epoch
        optimizer.tell(job, {"fitness": loss, "cost": problem.time(row, epoch)})

    return new_trial
