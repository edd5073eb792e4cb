"""Optuna's samplers on a table, through ask and tell, for one objective or two."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
from optuna.samplers import BaseSampler, GPSampler, NSGAIISampler, TPESampler
from optuna.trial import TrialState

from benchmarks.peers.clock import Advice, Locator, Params, Problem, Trial, Trials

GP_STARTUP_TRIALS = 5
"""The default, 10, would take up half of a search this short. TPE gains nothing by fewer."""

optuna.logging.set_verbosity(optuna.logging.ERROR)


def tpe(problem: Problem, seed: int, **halving: int) -> Trials:
    return _drive(TPESampler(seed=seed), Locator(problem, seed).row, problem, (), **halving)


def warm_tpe(problem: Problem, seed: int, advice: Advice, each: int, **halving: int) -> Trials:
    """Start TPE with the `each` best configurations of every earlier search."""
    best = [params.iloc[place].to_dict() for place in range(each) for params, _ in advice]
    return _drive(TPESampler(seed=seed), Locator(problem, seed).row, problem, best, **halving)


def gp(problem: Problem, seed: int, **halving: int) -> Trials:
    sampler = GPSampler(seed=seed, n_startup_trials=GP_STARTUP_TRIALS)
    # It learns nothing from a pruned trial, and would propose it again for ever.
    return _drive(sampler, Locator(problem, seed).nearest_untried, problem, (), **halving)


def _drive(
    sampler: BaseSampler,
    locate: Callable[[Params], int],
    problem: Problem,
    enqueued: Sequence[Params],
    eta: int | None = None,
    first: int | None = None,
) -> Trials:
    pruner = (
        optuna.pruners.SuccessiveHalvingPruner(first, eta) if eta else optuna.pruners.NopPruner()
    )
    rungs = problem.rungs(first, eta)
    study = optuna.create_study(sampler=sampler, pruner=pruner)
    waiting = list(enqueued)

    def new_trial() -> Trial:
        if waiting:  # one at a time, as one that misses the table is enqueued again as its row
            study.enqueue_trial(dict(waiting.pop(0)))
        trial, row = _ask_for_a_row(study, problem, locate)
        for epoch in rungs[:-1]:
            loss = yield row, epoch
            trial.report(loss, epoch)
            if trial.should_prune() or math.isinf(loss):
                study.tell(trial, state=TrialState.PRUNED)
                return
        study.tell(trial, (yield row, problem.full_epochs))

    return new_trial


def tpe_front(problem: Problem, seed: int, second: np.ndarray) -> Trials:
    return _drive_front(TPESampler(seed=seed), Locator(problem, seed).row, problem, second)


def nsga2_front(problem: Problem, seed: int, second: np.ndarray, population: int) -> Trials:
    sampler = NSGAIISampler(seed=seed, population_size=population)
    # A small population soon breeds little but copies, which would teach it nothing.
    return _drive_front(sampler, Locator(problem, seed).nearest_untried, problem, second)


def gp_front(problem: Problem, seed: int, second: np.ndarray) -> Trials:
    sampler = GPSampler(seed=seed, n_startup_trials=GP_STARTUP_TRIALS)
    return _drive_front(sampler, Locator(problem, seed).nearest_untried, problem, second)


def _drive_front(
    sampler: BaseSampler, locate: Callable[[Params], int], problem: Problem, second: np.ndarray
) -> Trials:
    study = optuna.create_study(sampler=sampler, directions=["minimize"] * 2)

    def new_trial() -> Trial:
        trial, row = _ask_for_a_row(study, problem, locate)
        if isinstance(sampler, NSGAIISampler):  # a row that it did not propose has no generation
            sampler.get_trial_generation(study, study.get_trials(deepcopy=False)[-1])
        loss = yield row, problem.full_epochs
        study.tell(trial, [loss, second[row]] if math.isfinite(loss) else [math.nan] * 2)

    return new_trial


def _ask_for_a_row(
    study: optuna.Study, problem: Problem, locate: Callable[[Params], int]
) -> tuple[optuna.Trial, int]:
    space: dict[str, BaseDistribution] = {
        name: CategoricalDistribution(choices) if choices else FloatDistribution(0, 1)
        for name, choices in problem.domains.items()
    }
    trial = study.ask(space)
    row = locate(trial.params)
    if trial.params != problem.rows[row]:
        # Samplers ignore failed trials, so they learn from the row that is really trained.
        study.tell(trial, state=TrialState.FAIL)
        study.enqueue_trial(dict(problem.rows[row]))
        trial = study.ask(space)
    return trial, row
