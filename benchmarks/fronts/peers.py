"""Carry out the pickled runs of the peers that `benchmarks.fronts` sends on standard input.

Each learns the second objective with a training's result, as neither library takes it sooner.
"""

import itertools
import logging
import math
import pickle
import sys
import warnings
import zlib
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import moocore
import numpy as np
import optuna
from optuna.samplers import BaseSampler, GPSampler, NSGAIISampler, TPESampler
from syne_tune.backend.trial_status import Trial as TunerTrial
from syne_tune.config_space import choice
from syne_tune.optimizer.scheduler import SchedulerDecision
from syne_tune.optimizer.schedulers.multiobjective.moasha import MOASHA

from benchmarks.fronts.kept import cache_of, options_of
from benchmarks.fronts.trade_offs import read_losses
from benchmarks.peers.clock import Clock, Trial
from benchmarks.peers.optuna_peer import GP_STARTUP_TRIALS, ask_for_a_row
from benchmarks.peers.problem import Locator, Params, Problem, read_problem
from benchmarks.protocol import Run, Trace

Trials = Callable[[], Trial]


def tpe(problem: Problem, second: np.ndarray, seed: int) -> Trials:
    return _optuna(TPESampler(seed=seed), Locator(problem, seed).row, problem, second)


def nsga2(problem: Problem, second: np.ndarray, seed: int, population: int) -> Trials:
    sampler = NSGAIISampler(seed=seed, population_size=population)
    # A small population soon breeds little but copies, which would teach it nothing.
    return _optuna(sampler, Locator(problem, seed).nearest_untried, problem, second)


def gp(problem: Problem, second: np.ndarray, seed: int) -> Trials:
    sampler = GPSampler(seed=seed, n_startup_trials=GP_STARTUP_TRIALS)
    return _optuna(sampler, Locator(problem, seed).nearest_untried, problem, second)


def _optuna(
    sampler: BaseSampler, locate: Callable[[Params], int], problem: Problem, second: np.ndarray
) -> Trials:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=sampler, directions=["minimize"] * 2)

    def new_trial() -> Trial:
        trial, row = ask_for_a_row(study, problem, locate)
        if isinstance(sampler, NSGAIISampler):  # a row that it did not propose has no generation
            sampler.get_trial_generation(study, study.get_trials(deepcopy=False)[-1])
        loss = yield row, problem.full_epochs
        study.tell(trial, [loss, second[row]] if math.isfinite(loss) else [math.nan] * 2)

    return new_trial


def mo_asha(problem: Problem, second: np.ndarray, seed: int, eta: int) -> Trials:
    logging.getLogger("syne_tune").setLevel(logging.ERROR)
    np.random.seed(seed)
    scheduler = MOASHA(
        {name: choice(choices) for name, choices in problem.domains.items()},
        metrics=["loss", "second"],
        time_attr="epoch",
        # Its own non-dominated sort gives an order where ranks are read, and so promotes at random.
        multiobjective_priority=moocore.pareto_rank,
        max_t=problem.full_epochs,
        grace_period=problem.epochs[0],
        reduction_factor=eta,
        random_seed=seed,
    )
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


DRIVERS = {"optuna-tpe": tpe, "optuna-nsga2": nsga2, "optuna-gp": gp, "mo-asha": mo_asha}


def search(run: Run, data: Path) -> Trace:
    problem, second = read_problem(run.benchmark, data), read_losses(run.benchmark, data)[:, 1]
    seed = zlib.crc32(f"{run.benchmark.name} {run.seed}".encode()) >> 1
    with warnings.catch_warnings(action="ignore"):
        trials = DRIVERS[run.method_name](problem, second, seed, **options_of(run))
        clock = Clock(run, problem, trials)
        return replace(clock.search(), values=clock.trained)


def main() -> None:
    runs, data = pickle.load(sys.stdin.buffer)
    for done, run in enumerate(runs):
        print(f"{len(runs) - done} to go: {run.method} on {run.benchmark.name}", file=sys.stderr)
        cache_of(run).fetch(run, partial(search, data=data))


if __name__ == "__main__":
    main()
