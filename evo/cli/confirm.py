"""`evoladder confirm`."""

import argparse
import statistics
from collections.abc import Iterator
from dataclasses import replace

from evo.api import Confirmed, confirmed_in, confirming
from evo.cli.run import exit_status
from evo.core.history import FINALISTS, History
from evo.core.objectives import Front, deviation
from evo.engine.protocol import State
from evo.reports.record import read_record
from evo.reports.wording import aligned, counted, number, printable
from evo.session.blocking import run_blocking
from evo.session.invocation import Confirmation
from evo.store.directory import RunDirectory


def run(args: argparse.Namespace) -> int:
    directory, confirmation = RunDirectory.at(args.dir), Confirmation(args.top, args.seeds)
    invocation = confirming(directory, confirmation, keep_results=args.keep_results)
    objectives = invocation.config.search.goals
    who = f"the best {args.top or FINALISTS}"
    if objectives.are_several:
        who = counted(len(read_record(directory).history.finalists(args.top)), "candidate")
        who += " of the front"
    print(f"Retraining {who} with {args.seeds} fresh seeds each.", flush=True)
    ending = run_blocking(invocation)
    history = read_record(directory).history
    results = confirmed_in(history, confirmation)
    lines = (
        _of_the_front(history, results)
        if objectives.are_several
        else _of_the_best(history, results)
    )
    breaches = [
        f"{result.key} breaks a constraint with {len(result.breaches)} of "
        f"{counted(len(result.values), 'seed')}: {result.breaches[0]}."
        for result in results
        if result.breaches
    ]
    print(printable("\n".join([*lines, *breaches])))
    if ending.state == State.FINISHED:
        missing = sum(args.seeds - len(result.values) for result in results)
        failed = f"{missing} retrainings failed: `evoladder export` has their errors."
        ending = replace(ending, message=failed if missing else "Every retraining is done.")
    return exit_status(invocation, ending)


def _of_the_best(history: History, results: list[Confirmed]) -> Iterator[str]:
    metric = history.objectives.metric
    yield f"{'in search':>12} {'mean':>12} {'std':>10} {'seeds':>5}  candidate, by {metric}"
    for result in results:
        mean = "-" if result.mean is None else number(result.mean)
        std = "-" if result.std is None else f"{result.std:.3g}"
        searched, seeds = number(result.searched), len(result.values)
        yield f"{searched:>12} {mean:>12} {std:>10} {seeds:5}  {result.key}"


def _of_the_front(history: History, results: list[Confirmed]) -> list[str]:
    """With whether each is still on the front of these, by its means."""
    objectives, front = history.objectives, Front[str]()
    for result in results:
        means = {name: statistics.mean(v) for name, v in result.objectives.items() if v}
        if not result.breaches:
            front.offer(result.key, objectives.point(means))
    rows = [
        [
            f"#{history.by_key[result.key].id}",
            number(result.searched),
            *map(_mean_and_spread, result.objectives.values()),
            str(len(result.values)),
            "yes" if result.key in front.members else "no",
            result.key,
        ]
        for result in results
    ]
    return aligned([["", "in search", *objectives.names, "seeds", "holds", "candidate"], *rows])


def _mean_and_spread(values: tuple[float, ...]) -> str:
    spread = f" ± {deviation(values):.2g}" if len(set(values)) > 1 else ""
    return f"{number(statistics.mean(values))}{spread}" if values else "-"
