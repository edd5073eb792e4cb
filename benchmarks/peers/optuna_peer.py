"""Optuna's TPE and GP samplers, through ask and tell, with or without successive halving."""

import math
from collections.abc import Callable, Sequence

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
from optuna.trial import TrialState

from benchmarks.peers.clock import Trial
from benchmarks.peers.problem import Locator, Params, Problem
from benchmarks.peers.settings import Halving

GP_STARTUP_TRIALS = 5
"""The default, 10, would take up half of a search this short. TPE gains nothing by fewer."""


def tpe(
    problem: Problem, halving: Halving | None, seed: int, enqueued: Sequence[Params] = ()
) -> Callable[[], Trial]:
    sampler = optuna.samplers.TPESampler(seed=seed)
    return _drive(sampler, Locator(problem, seed).row, problem, halving, enqueued)


def gp(problem: Problem, halving: Halving | None, seed: int) -> Callable[[], Trial]:
    sampler = optuna.samplers.GPSampler(seed=seed, n_startup_trials=GP_STARTUP_TRIALS)
    # It learns nothing from a pruned trial, and would propose it again for ever.
    return _drive(sampler, Locator(problem, seed).nearest_untried, problem, halving)


def _drive(
    sampler: optuna.samplers.BaseSampler,
    locate: Callable[[Params], int],
    problem: Problem,
    halving: Halving | None,
    enqueued: Sequence[Params] = (),
) -> Callable[[], Trial]:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    pruner: optuna.pruners.BasePruner = optuna.pruners.NopPruner()
    rungs = [problem.full_epochs]
    if halving:
        pruner = optuna.pruners.SuccessiveHalvingPruner(halving.first, halving.eta)
        rungs = problem.rungs(halving.first, halving.eta)
    study = optuna.create_study(sampler=sampler, pruner=pruner)
    waiting = list(enqueued)

    def new_trial() -> Trial:
        if waiting:  # one at a time, as one that misses the table is enqueued again as its row
            study.enqueue_trial(dict(waiting.pop(0)))
        trial, row = ask_for_a_row(study, problem, locate)
        for epoch in rungs[:-1]:
            loss = yield row, epoch
            trial.report(loss, epoch)
            if trial.should_prune() or math.isinf(loss):
                study.tell(trial, state=TrialState.PRUNED)
                return
        study.tell(trial, (yield row, problem.full_epochs))

    return new_trial


def ask_for_a_row(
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
