"""Optuna, Syne Tune and NePS, with the same advice. It runs in the peers' environment."""

import contextlib
import io
import itertools
import logging
import math
import pickle
import sys
import warnings
import zlib
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.catalogue import read_frame
from benchmarks.peers.clock import Clock, Trial
from benchmarks.peers.problem import Locator, Params, Problem, parameters_of, read_problem
from benchmarks.peers.settings import Halving
from benchmarks.protocol import Run, Trace
from benchmarks.warm.peer_settings import WARM_PEERS, cache_of, halving_of
from benchmarks.warm.setting import believed_row
from evo.core.history import EarlierSearch

Advice = list[tuple[pd.DataFrame, np.ndarray]]
"""Each source's parameters, best first, and their losses."""


def enqueued(
    problem: Problem, halving: Halving | None, seed: int, advice: Advice, each: int
) -> Any:
    from benchmarks.peers.optuna_peer import tpe

    best = [params.iloc[place].to_dict() for place in range(each) for params, _ in advice]
    return tpe(problem, halving, seed, best)


def zero_shot(problem: Problem, halving: Halving | None, seed: int, advice: Advice) -> Any:
    from syne_tune.optimizer.schedulers.transfer_learning.zero_shot import ZeroShotTransfer

    scheduler = _among_rows(ZeroShotTransfer, problem, seed)(
        _space(problem), "loss", _tasks(problem, advice), use_surrogates=True, random_seed=seed
    )
    return _suggested(scheduler.get_config, problem, halving, seed)


def quantiles(problem: Problem, halving: Halving | None, seed: int, advice: Advice) -> Any:
    from syne_tune.optimizer.schedulers.transfer_learning.quantile_based import (
        quantile_based_searcher as module,
    )

    kind = _among_rows(module.QuantileBasedSurrogateSearcher, problem, seed)
    searcher = kind(_space(problem), _tasks(problem, advice), random_seed=seed)
    return _suggested(searcher.suggest, problem, halving, seed)


def bounding_box(problem: Problem, halving: Halving | None, seed: int, advice: Advice) -> Any:
    from syne_tune.optimizer.baselines import RandomSearch
    from syne_tune.optimizer.schedulers.transfer_learning.bounding_box import BoundingBox

    def inside(space: dict[str, Any], metric: str, minimise: bool, seed: int) -> Any:
        return RandomSearch(space, [metric], minimise, random_seed=seed)

    box = BoundingBox(inside, _space(problem), "loss", _tasks(problem, advice), random_seed=seed)

    def suggest() -> Params:
        found = box.suggest()
        return found.config if found else advice[0][0].iloc[0].to_dict()  # the box is used up

    return _suggested(suggest, problem, halving, seed)


def _space(problem: Problem) -> dict[str, Any]:
    from syne_tune.config_space import choice, uniform

    return {n: choice(values) if values else uniform(0, 1) for n, values in problem.domains.items()}


def _tasks(problem: Problem, advice: Advice) -> dict[str, Any]:
    from syne_tune.optimizer.schedulers.transfer_learning import transfer_learning_mixin as module

    task = partial(module.TransferLearningTaskEvaluations, _space(problem))
    return {
        str(number): task(params, ["loss"], losses.reshape(-1, 1, 1, 1))
        for number, (params, losses) in enumerate(advice)
    }


def _among_rows(kind: Any, problem: Problem, seed: int) -> Any:
    """Its candidates are the table's own rows, so that none has to be moved to one."""
    draws = iter(np.random.default_rng(seed).integers(len(problem.rows), size=10**6).tolist())
    return type(
        "OnATable", (kind,), {"_sample_random_config": lambda *_: problem.rows[next(draws)]}
    )


def _suggested(
    suggest: Callable[[], Params], problem: Problem, halving: Halving | None, seed: int
) -> Callable[[], Trial]:
    """Where the table has rungs, Syne Tune's ASHA decides who goes on."""
    from syne_tune.backend.trial_status import Trial as TunerTrial
    from syne_tune.optimizer.baselines import ASHA
    from syne_tune.optimizer.scheduler import SchedulerDecision

    from benchmarks.peers.syne_tune_peer import scheduler_of

    locator, numbers = Locator(problem, seed), itertools.count()
    asha = halving and scheduler_of(ASHA, problem, halving, seed)

    def new_trial() -> Trial:
        row = locator.nearest_untried(suggest())
        if not (halving and asha):
            yield row, problem.full_epochs
            return
        trial = TunerTrial(next(numbers), dict(problem.rows[row]), datetime.now(UTC))
        asha.on_trial_add(trial)
        for epoch in problem.rungs(halving.first, halving.eta):
            loss = yield row, epoch
            decision = asha.on_trial_result(trial, {"loss": loss, "epoch": epoch})
            if decision == SchedulerDecision.STOP or math.isinf(loss):
                break
        asha.on_trial_remove(trial)

    return new_trial


def _advice(run: Run, sources: list[EarlierSearch], data: Path) -> Advice:
    """A source's genes are put where they would rank among those of this table."""
    frame, advice = read_frame(run.benchmark, data), []
    ranks = read_problem(run.benchmark, data).rows
    for source in sources:
        given = pd.DataFrame(source.configs)
        if run.benchmark.space:
            params = parameters_of(given, run.benchmark.space)
        else:
            params = pd.DataFrame(index=given.index)
            for name, places in pd.DataFrame(ranks).items():
                values = given[str(name).removeprefix("gene:")]
                params[name] = np.interp(values, np.sort(frame[name]), np.sort(places))
        advice.append((params, -np.array(source.merits)))
    return advice


def search(run: Run, sources: list[EarlierSearch], data: Path) -> Trace:
    peer, problem = WARM_PEERS[run.method], read_problem(run.benchmark, data)
    halving = halving_of(run)
    seed = zlib.crc32(f"{run.benchmark.name} {run.seed}".encode()) >> 1
    if peer.halves_as == "priorband":
        from benchmarks.peers.neps_peer import priorband

        assert halving
        belief = problem.rows[believed_row(run, run.method.endswith("good"), data)]
        return Clock(run, problem, priorband(problem, halving, seed, belief)).search()
    drivers: dict[str, Callable[..., Callable[[], Trial]]] = {
        "optuna-best": partial(enqueued, each=1),
        "optuna-best-3": partial(enqueued, each=3),
        "zero-shot": zero_shot,
        "quantiles": quantiles,
        "bounding-box": bounding_box,
    }
    new_trial = drivers[run.method](problem, halving, seed, _advice(run, sources, data))
    return Clock(run, problem, new_trial).search()


def main() -> None:
    runs, data = pickle.load(sys.stdin.buffer)
    logging.disable(logging.WARNING)
    for done, (run, sources) in enumerate(runs):
        print(f"{len(runs) - done} to go: {run.method} on {run.benchmark.name}", file=sys.stderr)
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
            cache_of(run, sources).fetch(run, partial(search, sources=sources, data=data))


if __name__ == "__main__":
    main()
