"""Syne Tune's ASHA, BOHB and CQR, with the scheduler called as its tuner would call it."""

import itertools
import logging
import math
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import Any

import numpy as np
from syne_tune.backend.trial_status import Trial as TunerTrial
from syne_tune.config_space import choice, uniform
from syne_tune.optimizer.baselines import ASHA, ASHACQR, BOHB, CQR
from syne_tune.optimizer.scheduler import SchedulerDecision

from benchmarks.peers.clock import Trial
from benchmarks.peers.problem import Failures, Locator, Problem
from benchmarks.peers.settings import Halving
from benchmarks.protocol import WORKERS


def scheduler_of(kind: Any, problem: Problem, halving: Halving | None, seed: int) -> Any:
    logging.getLogger("syne_tune").setLevel(logging.ERROR)
    np.random.seed(seed)  # The schedulers also draw from the global generator.
    space = {
        name: choice(choices) if choices else uniform(0, 1)
        for name, choices in problem.domains.items()
    }
    if halving is None:
        return kind(space, metric="loss", random_seed=seed)
    return kind(
        space,
        metric="loss",
        time_attr="epoch",
        max_t=problem.full_epochs,
        grace_period=halving.first,
        reduction_factor=halving.eta,
        random_seed=seed,
    )


def _halve(kind: Any, problem: Problem, halving: Halving, seed: int) -> Callable[[], Trial]:
    scheduler = scheduler_of(kind, problem, halving, seed)
    rungs = problem.rungs(halving.first, halving.eta)
    locator, numbers, failures = Locator(problem, seed), itertools.count(), Failures()
    modelled = kind is ASHACQR
    if modelled:
        # A fit takes a third of a second, and a search starts hundreds of trials.
        scheduler.searcher.update_frequency = WORKERS
    locate = locator.nearest_untried if modelled else locator.row

    def new_trial() -> Trial:
        row = locate(scheduler.suggest().config)
        trial = TunerTrial(next(numbers), dict(problem.rows[row]), datetime.now(UTC))
        scheduler.on_trial_add(trial)
        for epoch in rungs:
            loss = yield row, epoch
            told = failures.as_worst(loss) if modelled else loss
            if modelled and math.isinf(told):
                break
            decision = scheduler.on_trial_result(trial, {"loss": told, "epoch": epoch})
            if decision == SchedulerDecision.STOP or math.isinf(loss):
                break
        scheduler.on_trial_remove(trial)

    return new_trial


asha = partial(_halve, ASHA)
bohb = partial(_halve, BOHB)
asha_cqr = partial(_halve, ASHACQR)


def cqr(problem: Problem, halving: None, seed: int) -> Callable[[], Trial]:
    scheduler = scheduler_of(CQR, problem, halving, seed)
    locator, numbers, failures = Locator(problem, seed), itertools.count(), Failures()

    def new_trial() -> Trial:
        row = locator.nearest_untried(scheduler.suggest().config)
        trial = TunerTrial(next(numbers), dict(problem.rows[row]), datetime.now(UTC))
        scheduler.on_trial_add(trial)
        loss = failures.as_worst((yield row, problem.full_epochs))
        if math.isfinite(loss):
            scheduler.on_trial_complete(trial, {"loss": loss})

    return new_trial
