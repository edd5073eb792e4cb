"""Turn a config into a scheduler."""

import json
import logging
import math
import random
import traceback
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from evaluators.errors import InputError
from evaluators.job import UNKNOWN_EPOCHS, reported_epochs
from evaluators.settings import name_of
from evaluators.tables import Lookup, Table, open_table
from evo.backends.simulated import Benchmark
from evo.config.config import NO_CARRYOVER, Carryover, SearchConfig
from evo.config.sections import SearchSettings, TableSettings
from evo.core.budget import Budget, Clock, EpochPricing, Pricing
from evo.core.history_builder import HistoryBuilder
from evo.engine.growth import Growth, Scout
from evo.engine.protocol import Request
from evo.engine.scheduler import Rules, Scheduler
from evo.spaces import ARCH, Space, table_space
from evo.store.settings import Identity
from evo.strategies import short_name, strategy_class
from evo.strategies.base import Problem, Strategy
from evo.strategies.baselines import RandomSearch
from evo.strategies.breeding import Proposal
from evo.warm_start import source_mismatches
from fidelity.rungs import fold_rungs, geometric_rungs

SIMULATED_WORKERS = 4
MOST_BELIEVED_STARTS = 8

logger = logging.getLogger("evoladder")


class _Shape(NamedTuple):
    """The part of a Problem that depends on the evaluator."""

    space: Space
    rungs: tuple[int, ...]
    rung_costs: tuple[float, ...]
    has_proxies: bool
    workers: int


def open_benchmark(
    config: SearchConfig, table: Table | None = None, resumed_data: str = ""
) -> Benchmark:
    """Read the config's table, unless one is given. It can serve any number of searches."""
    settings, names = config.evaluator, config.search.goals.names
    assert isinstance(settings, TableSettings)
    if table is None:
        path = config.folder / settings.table
        lookup = open_table(path, names, settings.resumable, resumed_data)
    else:
        lookup = Lookup(table, names, settings.resumable)
    table = lookup.table
    space = table_space(config.space, table.archs, table.genes, _usable_rows(config, lookup))
    return Benchmark(space, lookup, settings.resumable)


def table_scheduler(
    config: SearchConfig,
    benchmark: Benchmark,
    strategy: type[Strategy] | None = None,
    carryover: Carryover = NO_CARRYOVER,
) -> Scheduler:
    """Make the scheduler for a table, with `strategy` in place of the config's if it is given."""
    search, lookup = config.search, benchmark.lookup
    if search.backend:
        raise InputError("a table is searched on a simulated clock: remove search.backend")
    if search.epochs not in (None, lookup.epochs[-1]):
        raise InputError(
            f"search.epochs is {search.epochs}, but the table's full training is epoch "
            f"{lookup.epochs[-1]}. Remove the key."
        )
    if search.report_every > 1:
        raise InputError("a table's columns say which epochs are reported: remove report_every")
    if config.stop_or_go and not benchmark.resumes_freely:
        raise InputError("separate schedules cannot go on in place: remove search.stop_or_go")
    if absent := [rung for rung in search.rungs or () if rung not in lookup.epochs]:
        raise InputError(f"search.rungs: the table has no column {lookup.metric}@{absent[0]}")
    rungs = _rungs(search, lookup.epochs)
    costs = tuple(lookup.mean_seconds(rung) / lookup.unit_seconds for rung in rungs)
    workers = search.workers or SIMULATED_WORKERS
    shape = _Shape(benchmark.space, rungs, costs, lookup.has_proxies, workers)
    return _scheduler(config, carryover, shape, benchmark, strategy)


def live_scheduler(
    config: SearchConfig,
    space: Space,
    has_proxies: bool,
    workers: int,
    confirming: tuple[int | None, int] | None = None,
    carryover: Carryover = NO_CARRYOVER,
) -> Scheduler:
    """Make the scheduler for an evaluator that really trains, or for a confirmation."""
    search, epochs = config.search, config.context(carryover).epochs
    shape = _Shape(space, *_live_rungs(search, epochs), has_proxies, workers)
    pricing = EpochPricing(epochs, workers * (search.time or math.inf))
    # A confirmation asks no strategy, so it need not load the search's own.
    return _scheduler(
        config, carryover, shape, pricing, RandomSearch if confirming else None, confirming
    )


def identity_of(config: SearchConfig, scheduler: Scheduler, evaluator: str, data: str) -> Identity:
    search, rungs = config.search, scheduler.problem.rungs
    return Identity(
        metric=search.metric,
        direction=search.direction,
        epochs=rungs[-1],
        rungs=list(rungs),
        evaluator=evaluator,
        data=data,
        strategy=name_of(search.strategy),
        seed=search.seed,
        score=search.score,
        objectives=search.objectives,
    )


def starting_requests(search: SearchSettings, space: Space) -> list[Request]:
    """Named by what was given, so that a resume knows them even if it would draw other genes."""
    requests, seen = [], Counter[str]()
    for number, given in enumerate(search.start, 1):
        text = json.dumps(given, sort_keys=True, default=str)
        seen[text] += 1
        name = f"start {seen[text]} {text}"
        try:
            config = space.complete(given, random.Random(f"{search.seed}/{name}"))
        except InputError as error:
            raise InputError(f"search.start, candidate {number}: {error}") from None
        requests.append(Request(name, Proposal.of(config, space)))
    return requests


def _live_rungs(search: SearchSettings, epochs: int) -> tuple[tuple[int, ...], tuple[float, ...]]:
    """With their costs."""
    if epochs == UNKNOWN_EPOCHS:
        return (epochs,), (1.0,)
    rungs = _rungs(search, reported_epochs(range(1, epochs + 1), search.report_every))
    return rungs, tuple(rung / epochs for rung in rungs)


def _rungs(search: SearchSettings, epochs: Sequence[int]) -> tuple[int, ...]:
    if search.rungs:
        return tuple(sorted({*search.rungs, epochs[-1]}))
    return fold_rungs(search.folds) if search.folds else geometric_rungs(epochs)


def _scheduler(
    config: SearchConfig,
    carryover: Carryover,
    shape: _Shape,
    pricing: Pricing,
    strategy: type[Strategy] | None,
    confirming: tuple[int | None, int] | None = None,
) -> Scheduler:
    search, clock = config.search, Clock()
    builder = HistoryBuilder(search.goals, config.constraints, shape.rungs, shape.space.identity)
    is_live = not isinstance(pricing, Benchmark)
    builder.note_stop_or_go(config.stop_or_go)
    builder.test_means = {} if search.folds else None
    builder.note_resumes(is_live or pricing.resumes_freely)
    budget = Budget(
        search.budget or math.inf,
        pricing,
        builder.usage,
        builder.open_jobs,
        clock,
        search.proxy_ratio,
    )
    problem = Problem(
        *shape,
        search.goals,
        budget,
        search.seed,
        report_every=search.report_every,
        has_folds=bool(search.folds),
    )
    start = starting_requests(search, shape.space)
    problem = _advised(replace(problem, constraints=config.constraints), config, carryover, start)
    if isinstance(pricing, Benchmark):
        has_any = pricing.lookup.table.replicates is not None
        problem = replace(
            problem, can_repeat=has_any, replicates=pricing.replicates, known=pricing.known()
        )
    rules = Rules(
        short_name(search.strategy),
        start,
        search.retries,
        # A table's failures are results like any other, so no number of them stops the search.
        search.max_failures if is_live else None,
        search.checkpoint_limit,
        search.target,
        search.patience,
        confirming,
    )
    kind = strategy or strategy_class(search.strategy, config.folder)
    if search.objectives and not kind.takes_several_objectives:
        raise InputError(
            f"the strategy {rules.strategy} cannot search for several objectives. Use ladder, "
            "nsga2 or random; or keep one as the metric, and bound the rest under [constraints]."
        )
    if not (config.grows and isinstance(pricing, EpochPricing)):
        return Scheduler(_made(kind, problem, builder, config), builder, pricing, clock, rules)

    warned: set[str] = set()

    def strategy_for(space: Space, epochs: int) -> Strategy:
        rungs, costs = _live_rungs(search, epochs)
        pricing.full_epochs = epochs
        builder.note_rungs(rungs)
        grown = replace(problem, space=space, rungs=rungs, rung_costs=costs)
        is_blind = epochs == UNKNOWN_EPOCHS or not space.genes
        for sentence in () if is_blind else source_mismatches(config, carryover.sources, space):
            if (source := sentence.partition("\n")[0]) not in warned:
                warned.add(source)
                logger.warning(sentence)
        return _made(Scout if is_blind else kind, grown, builder, config)

    growth = Growth(carryover.genes, problem.full_epochs, strategy_for)
    first = strategy_for(problem.space, problem.full_epochs)
    return Scheduler(first, builder, pricing, clock, rules, growth)


def _advised(
    problem: Problem, config: SearchConfig, carryover: Carryover, start: Sequence[Request]
) -> Problem:
    # A space that grows may yet meet a source's genes.
    for sentence in (
        () if config.grows else source_mismatches(config, carryover.sources, problem.space)
    ):
        raise InputError(sentence)
    beliefs = {"near": config.space.belief}
    for at, given in enumerate(config.search.start[:MOST_BELIEVED_STARTS]):
        named, whole = [ARCH] if isinstance(given, str) else given, start[at].proposal.config
        beliefs[f"start {at + 1}"] = {name: whole[name] for name in named if name in whole}
    sources = [source for sources in carryover.sources.values() for source in sources]
    return replace(problem, sources=sources, beliefs={n: b for n, b in beliefs.items() if b})


def _made(
    kind: type[Strategy], problem: Problem, builder: HistoryBuilder, config: SearchConfig
) -> Strategy:
    name = short_name(config.search.strategy)
    try:
        made = kind(problem, builder.history, config.options.get(name) or kind.Options())
    except InputError:
        raise
    except Exception as error:
        raised = "".join(traceback.format_exception(error, limit=-3)).strip()
        raise InputError(f"the strategy {name} could not be made:\n{raised}") from error
    if not hasattr(made, "problem"):
        raise InputError(f"the strategy {name} must call super().__init__ in its own")
    return made


def _usable_rows(config: SearchConfig, lookup: Lookup) -> np.ndarray | None:
    """Those that are feasible, and have a value for each objective that is an attribute."""
    allowed = _feasible_rows(config, lookup.table)
    for name, values in lookup.known.items():
        allowed = np.isfinite(values) if allowed is None else allowed & np.isfinite(values)
        if not allowed.any():
            raise InputError(f"no feasible row of {lookup.table.source} has a value for {name}")
    return allowed


def _feasible_rows(config: SearchConfig, table: Table) -> np.ndarray | None:
    """Bounds on attributes mask rows at once. Bounds on metrics wait for their reports."""
    limits = {n: ends for n, ends in config.constraints.limits.items() if n not in table.curves}
    if not limits:
        return None
    allowed = np.ones(len(table), dtype=bool)
    for name, (low, high) in limits.items():
        values = table.numeric_attribute(name)
        allowed &= (low <= values) & (values <= high)
    if not allowed.any():
        raise InputError(f"no row of {table.source} meets the constraints on {', '.join(limits)}")
    return allowed
