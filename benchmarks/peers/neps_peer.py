"""NePS's PriorBand, through ask and tell. With no belief, its prior is each range's middle."""

import logging
from collections.abc import Callable

import neps
import numpy as np
import torch

from benchmarks.peers.clock import Trial
from benchmarks.peers.problem import Locator, Params, Problem
from benchmarks.peers.settings import Halving

BASE = "async_hb"
"""It did better than "asha" and than the default, "hyperband"."""


def priorband(
    problem: Problem, halving: Halving, seed: int, belief: Params | None = None
) -> Callable[[], Trial]:
    logging.getLogger("neps").setLevel(logging.ERROR)
    np.random.seed(seed)
    torch.manual_seed(seed)
    prior = belief or dict.fromkeys(problem.domains, 0.5)
    genes = {
        name: neps.HPOCategorical(choices, prior=prior[name])
        if choices
        else neps.HPOFloat(0, 1, prior=prior[name])
        for name, choices in problem.domains.items()
    }
    epochs = neps.HPOInteger(halving.first, problem.full_epochs, is_fidelity=True)
    space = neps.SearchSpace({**genes, "epoch": epochs})
    optimizer = neps.AskAndTell(
        neps.algorithms.priorband(
            space, eta=halving.eta, base=BASE, sample_prior_first=bool(belief)
        )
    )
    locator = Locator(problem, seed)

    def new_trial() -> Trial:
        trial = optimizer.ask()
        row = locator.row(trial.config)
        # It breeds from its best configuration, so that must be the one that is really trained.
        trial.config = {**trial.config, **problem.rows[row]}
        optimizer.tell(trial, (yield row, problem.epoch_within(trial.config["epoch"])))

    return new_trial
