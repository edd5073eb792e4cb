"""Optuna's TPE, through ask and tell, with or without its successive-halving pruner."""

import math
from collections.abc import Callable

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
from optuna.trial import TrialState

from benchmarks.peers.clock import Trial
from benchmarks.peers.problem import Locator, Problem
from benchmarks.peers.settings import Halving


def tpe(problem: Problem, halving: Halving | None, seed: int) -> Callable[[], Trial]:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    pruner: optuna.pruners.BasePruner = optuna.pruners.NopPruner()
    rungs = [problem.full_epochs]
    if halving:
        pruner = optuna.pruners.SuccessiveHalvingPruner(halving.first, halving.eta)
        rungs = problem.rungs(halving.first, halving.eta)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed), pruner=pruner)
    space: dict[str, BaseDistribution] = {
        name: CategoricalDistribution(choices) if choices else FloatDistribution(0, 1)
        for name, choices in problem.domains.items()
    }
    locator = Locator(problem, seed)

    def new_trial() -> Trial:
        trial = study.ask(space)
        row = locator.row(trial.params)
        if trial.params != problem.rows[row]:
            # TPE ignores failed trials, so it learns from the row that is really trained.
            study.tell(trial, state=TrialState.FAIL)
            study.enqueue_trial(dict(problem.rows[row]))
            trial = study.ask(space)
        for epoch in rungs[:-1]:
            loss = yield row, epoch
            trial.report(loss, epoch)
            if trial.should_prune() or math.isinf(loss):
                study.tell(trial, state=TrialState.PRUNED)
                return
        study.tell(trial, (yield row, problem.full_epochs))

    return new_trial
