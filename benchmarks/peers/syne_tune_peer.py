"""Syne Tune's ASHA and BOHB, with the scheduler called as its tuner would call it."""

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
from syne_tune.optimizer.baselines import ASHA, BOHB
from syne_tune.optimizer.scheduler import SchedulerDecision

from benchmarks.peers.clock import Trial
from benchmarks.peers.problem import Locator, Problem
from benchmarks.peers.settings import Halving


def _drive(kind: Any, problem: Problem, halving: Halving, seed: int) -> Callable[[], Trial]:
    logging.getLogger("syne_tune").setLevel(logging.ERROR)
    np.random.seed(seed)  # The schedulers also draw from the global generator.
    scheduler = kind(
        {
            name: choice(choices) if choices else uniform(0, 1)
            for name, choices in problem.domains.items()
        },
        metric="loss",
        time_attr="epoch",
        max_t=problem.full_epochs,
        grace_period=halving.first,
        reduction_factor=halving.eta,
        random_seed=seed,
    )
    rungs = problem.rungs(halving.first, halving.eta)
    locator = Locator(problem, seed)
    numbers = itertools.count()

    def new_trial() -> Trial:
        row = locator.row(scheduler.suggest().config)
        trial = TunerTrial(next(numbers), dict(problem.rows[row]), datetime.now(UTC))
        scheduler.on_trial_add(trial)
        for epoch in rungs:
            loss = yield row, epoch
            decision = scheduler.on_trial_result(trial, {"loss": loss, "epoch": epoch})
            if decision == SchedulerDecision.STOP or math.isinf(loss):
                break
        scheduler.on_trial_remove(trial)

    return new_trial


asha = partial(_drive, ASHA)
bohb = partial(_drive, BOHB)
