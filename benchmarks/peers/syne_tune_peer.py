"""Syne Tune's schedulers on a table, each called as its tuner would call it."""

import itertools
import logging
import math
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import Any

import moocore
import numpy as np
from syne_tune.backend.trial_status import Trial as TunerTrial
from syne_tune.config_space import choice, uniform
from syne_tune.optimizer.baselines import ASHA, ASHACQR, BOHB, CQR, RandomSearch
from syne_tune.optimizer.scheduler import SchedulerDecision
from syne_tune.optimizer.schedulers.multiobjective.moasha import MOASHA
from syne_tune.optimizer.schedulers.transfer_learning.bounding_box import BoundingBox
from syne_tune.optimizer.schedulers.transfer_learning.quantile_based import quantile_based_searcher
from syne_tune.optimizer.schedulers.transfer_learning.transfer_learning_mixin import (
    TransferLearningTaskEvaluations,
)
from syne_tune.optimizer.schedulers.transfer_learning.zero_shot import ZeroShotTransfer

from benchmarks.peers.clock import Advice, Failures, Locator, Params, Problem, Trial, Trials
from benchmarks.protocol import WORKERS

logging.getLogger("syne_tune").setLevel(logging.ERROR)


def _space(problem: Problem) -> dict[str, Any]:
    return {n: choice(values) if values else uniform(0, 1) for n, values in problem.domains.items()}


def _halver(kind: Any, problem: Problem, seed: int, eta: int, first: int, **more: Any) -> Any:
    np.random.seed(seed)  # The schedulers also draw from the global generator.
    return kind(
        _space(problem),
        time_attr="epoch",
        max_t=problem.full_epochs,
        grace_period=first,
        reduction_factor=eta,
        random_seed=seed,
        **more,
    )


def _halve(kind: Any, problem: Problem, seed: int, eta: int, first: int) -> Trials:
    scheduler = _halver(kind, problem, seed, eta, first, metric="loss")
    rungs = problem.rungs(first, eta)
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


def cqr(problem: Problem, seed: int) -> Trials:
    np.random.seed(seed)
    scheduler = CQR(_space(problem), metric="loss", random_seed=seed)
    locator, numbers, failures = Locator(problem, seed), itertools.count(), Failures()

    def new_trial() -> Trial:
        row = locator.nearest_untried(scheduler.suggest().config)
        trial = TunerTrial(next(numbers), dict(problem.rows[row]), datetime.now(UTC))
        scheduler.on_trial_add(trial)
        loss = failures.as_worst((yield row, problem.full_epochs))
        if math.isfinite(loss):
            scheduler.on_trial_complete(trial, {"loss": loss})

    return new_trial


def mo_asha(problem: Problem, seed: int, second: np.ndarray, eta: int) -> Trials:
    # Its own non-dominated sort gives an order where ranks are read, and so promotes at random.
    front = {"metrics": ["loss", "second"], "multiobjective_priority": moocore.pareto_rank}
    scheduler = _halver(MOASHA, problem, seed, eta, problem.epochs[0], **front)
    locator, numbers = Locator(problem, seed), itertools.count()

    def new_trial() -> Trial:
        row = locator.row(scheduler.suggest().config)
        trial = TunerTrial(next(numbers), dict(problem.rows[row]), datetime.now(UTC))
        scheduler.on_trial_add(trial)
        for epoch in problem.epochs:
            result = {"loss": (yield row, epoch), "second": second[row], "epoch": epoch}
            if scheduler.on_trial_result(trial, result) == SchedulerDecision.STOP:
                break
        scheduler.on_trial_remove(trial)

    return new_trial


def zero_shot(problem: Problem, seed: int, advice: Advice, **halving: int) -> Trials:
    scheduler = _among_rows(ZeroShotTransfer, problem, seed)(
        _space(problem), "loss", _tasks(problem, advice), use_surrogates=True, random_seed=seed
    )
    return _suggested(scheduler.get_config, problem, seed, **halving)


def quantiles(problem: Problem, seed: int, advice: Advice, **halving: int) -> Trials:
    kind = _among_rows(quantile_based_searcher.QuantileBasedSurrogateSearcher, problem, seed)
    searcher = kind(_space(problem), _tasks(problem, advice), random_seed=seed)
    return _suggested(searcher.suggest, problem, seed, **halving)


def bounding_box(problem: Problem, seed: int, advice: Advice, **halving: int) -> Trials:
    def inside(space: dict[str, Any], metric: str, minimise: bool, seed: int) -> Any:
        return RandomSearch(space, [metric], minimise, random_seed=seed)

    box = BoundingBox(inside, _space(problem), "loss", _tasks(problem, advice), random_seed=seed)

    def suggest() -> Params:
        found = box.suggest()
        return found.config if found else advice[0][0].iloc[0].to_dict()  # the box is used up

    return _suggested(suggest, problem, seed, **halving)


def _tasks(problem: Problem, advice: Advice) -> dict[str, Any]:
    task = partial(TransferLearningTaskEvaluations, _space(problem))
    return {
        str(number): task(params, ["loss"], losses.reshape(-1, 1, 1, 1))
        for number, (params, losses) in enumerate(advice)
    }


def _among_rows(kind: Any, problem: Problem, seed: int) -> Any:
    """Make the searcher draw the table's own rows, so that none has to be moved to one."""
    draws = iter(np.random.default_rng(seed).integers(len(problem.rows), size=10**6).tolist())
    return type(
        "OnATable", (kind,), {"_sample_random_config": lambda *_: problem.rows[next(draws)]}
    )


def _suggested(
    suggest: Callable[[], Params], problem: Problem, seed: int, **halving: int
) -> Trials:
    """Train what is suggested. Where the table has rungs, ASHA decides who goes on."""
    locator, numbers = Locator(problem, seed), itertools.count()
    scheduler = _halver(ASHA, problem, seed, **halving, metric="loss") if halving else None

    def new_trial() -> Trial:
        row = locator.nearest_untried(suggest())
        if scheduler is None:
            yield row, problem.full_epochs
            return
        trial = TunerTrial(next(numbers), dict(problem.rows[row]), datetime.now(UTC))
        scheduler.on_trial_add(trial)
        for epoch in problem.rungs(**halving):
            loss = yield row, epoch
            decision = scheduler.on_trial_result(trial, {"loss": loss, "epoch": epoch})
            if decision == SchedulerDecision.STOP or math.isinf(loss):
                break
        scheduler.on_trial_remove(trial)

    return new_trial
