"""NePS, HEBO, DEHB and SMAC on a table, through ask and tell.

No one environment has them all, so each driver imports its own library.
"""

import logging
import tempfile
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.peers.clock import Failures, Locator, Params, Problem, Trial, Trials
from benchmarks.protocol import WORKERS
from benchmarks.runs import SCRATCH

PRIORBAND_BASE = "async_hb"
"""This base did better than "asha" and than the default, "hyperband"."""
HEBO_MODEL = {"lr": 0.01, "noise_lb": 8e-4, "pred_likeli": False, "optimizer": "adam"}
"""These are HEBO's defaults, but for the optimizer: its own diverges on genes with many ties."""
SMAC_INITIAL_DESIGN = 16
"""The default, 60, would take up half of a search this short."""


def priorband(
    problem: Problem, seed: int, eta: int, first: int, belief: Params | None = None
) -> Trials:
    """With no belief, PriorBand's prior is the middle of each range."""
    import neps
    import torch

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
    epochs = neps.HPOInteger(first, problem.full_epochs, is_fidelity=True)
    space = neps.SearchSpace({**genes, "epoch": epochs})
    optimizer = neps.AskAndTell(
        neps.algorithms.priorband(
            space, eta=eta, base=PRIORBAND_BASE, sample_prior_first=bool(belief)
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


def hebo(problem: Problem, seed: int) -> Trials:
    """HEBO knows no work in flight, so it suggests in batches."""
    import torch
    from hebo.design_space.design_space import DesignSpace
    from hebo.optimizers.hebo import HEBO

    np.random.seed(seed)
    torch.manual_seed(seed)
    space = DesignSpace().parse(
        [{"name": name, "type": "num", "lb": 0, "ub": 1} for name in problem.domains]
    )
    optimizer = HEBO(space, rand_sample=WORKERS + 1, model_config=HEBO_MODEL, scramble_seed=seed)
    locator, failures = Locator(problem, seed), Failures()
    batch: list[Params] = []

    def new_trial() -> Trial:
        if not batch:
            batch.extend(optimizer.suggest(WORKERS).to_dict("records"))
        row = locator.nearest_untried(batch.pop(0))
        loss = failures.as_worst((yield row, problem.full_epochs))
        optimizer.observe(pd.DataFrame([problem.rows[row]]), np.array([[loss]]))

    return new_trial


def dehb(problem: Problem, seed: int, eta: int, first: int) -> Trials:
    from dehb import DEHB
    from loguru import logger

    with tempfile.TemporaryDirectory() as folder:
        optimizer = DEHB(
            cs=_configuration_space(problem, seed),
            min_fidelity=first,
            max_fidelity=problem.full_epochs,
            eta=eta,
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


def smac(problem: Problem, seed: int, eta: int, first: int) -> Trials:
    """SMAC's multi-fidelity facade is a random forest with Hyperband."""
    from smac import MultiFidelityFacade, Scenario
    from smac.runhistory.dataclasses import TrialValue

    logging.getLogger("smac").setLevel(logging.ERROR)
    scenario = Scenario(
        _configuration_space(problem, seed),
        name="scratch",
        output_directory=SCRATCH / "smac",
        deterministic=True,
        n_trials=len(problem.rows),
        min_budget=first,
        max_budget=problem.full_epochs,
        seed=seed,
    )
    optimizer = MultiFidelityFacade(
        scenario,
        initial_design=MultiFidelityFacade.get_initial_design(
            scenario, n_configs=SMAC_INITIAL_DESIGN
        ),
        intensifier=MultiFidelityFacade.get_intensifier(scenario, eta=eta),
        logging_level=False,
        overwrite=True,
    )
    locator = Locator(problem, seed)

    def new_trial() -> Trial:
        job = optimizer.ask()
        loss = yield locator.row(job.config), problem.epoch_within(job.budget)
        optimizer.tell(job, TrialValue(cost=loss), save=False)

    return new_trial


def _configuration_space(problem: Problem, seed: int) -> Any:
    from ConfigSpace import ConfigurationSpace

    domains = {name: choices or (0.0, 1.0) for name, choices in problem.domains.items()}
    return ConfigurationSpace(space=domains, seed=seed)
