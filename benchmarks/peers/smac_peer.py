"""SMAC's multi-fidelity facade (a random forest with Hyperband), through ask and tell."""

import logging
from collections.abc import Callable

from smac import MultiFidelityFacade, Scenario
from smac.runhistory.dataclasses import TrialValue

from benchmarks.cache import RESULTS
from benchmarks.peers.clock import Trial
from benchmarks.peers.configspace import configuration_space
from benchmarks.peers.problem import Locator, Problem
from benchmarks.peers.settings import Halving

_INITIAL_DESIGN = 16
"""The default, 60, would take up half of a search this short."""


def smac(problem: Problem, halving: Halving, seed: int) -> Callable[[], Trial]:
    logging.getLogger("smac").setLevel(logging.ERROR)
    scenario = Scenario(
        configuration_space(problem, seed),
        name="scratch",
        output_directory=RESULTS / "smac",
        deterministic=True,
        n_trials=len(problem.rows),
        min_budget=halving.first,
        max_budget=problem.full_epochs,
        seed=seed,
    )
    optimizer = MultiFidelityFacade(
        scenario,
        initial_design=MultiFidelityFacade.get_initial_design(scenario, n_configs=_INITIAL_DESIGN),
        intensifier=MultiFidelityFacade.get_intensifier(scenario, eta=halving.eta),
        logging_level=False,
        overwrite=True,
    )
    locator = Locator(problem, seed)

    def new_trial() -> Trial:
        job = optimizer.ask()
        loss = yield locator.row(job.config), problem.epoch_within(job.budget)
        optimizer.tell(job, TrialValue(cost=loss), save=False)

    return new_trial
