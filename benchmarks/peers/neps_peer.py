"""NePS's PriorBand, through ask and tell. Nobody has a prior, so it takes each range's middle."""

import logging
from collections.abc import Callable

import neps
import numpy as np
import torch

from benchmarks.peers.clock import Trial
from benchmarks.peers.problem import Locator, Problem
from benchmarks.peers.settings import Halving

BASE = "async_hb"
"""It did better than "asha" and than the default, "hyperband"."""


def priorband(problem: Problem, halving: Halving, seed: int) -> Callable[[], Trial]:
    logging.getLogger("neps").setLevel(logging.ERROR)
    np.random.seed(seed)
    torch.manual_seed(seed)
    genes = {name: neps.HPOFloat(0, 1, prior=0.5) for name in problem.domains}
    epochs = neps.HPOInteger(halving.first, problem.full_epochs, is_fidelity=True)
    space = neps.SearchSpace({**genes, "epoch": epochs})
    optimizer = neps.AskAndTell(neps.algorithms.priorband(space, eta=halving.eta, base=BASE))
    locator = Locator(problem, seed)

    def new_trial() -> Trial:
        trial = optimizer.ask()
        row = locator.row(trial.config)
        # It breeds from its best configuration, so that must be the one that is really trained.
        trial.config = {**trial.config, **problem.rows[row]}
        optimizer.tell(trial, (yield row, problem.epoch_within(trial.config["epoch"])))

    return new_trial
