"""The commands that run jobs: `run`, `resume` and `confirm`."""

import argparse
import os
import shlex
import statistics
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from evo.api import Confirmed, confirmed_in, confirming
from evo.config.config import SearchConfig
from evo.config.files import DEFAULT_SEARCH, read_config
from evo.config.stored import stored_config
from evo.core.history import FINALISTS, History
from evo.core.objectives import Front, deviation
from evo.engine.protocol import Ending, State
from evo.reports.advice import quick_advice, summary
from evo.reports.live import live_view
from evo.reports.record import read_record
from evo.reports.wording import aligned, counted, number, printable
from evo.session.blocking import run_blocking
from evo.session.invocation import Confirmation, Invocation
from evo.store.directory import RunDirectory
from evo.store.reading import read_status


def run(args: argparse.Namespace) -> int:
    path: Path = args.config or DEFAULT_SEARCH
    config = read_config(path)
    if args.config is None:
        config = replace(config, folder=Path.cwd())
    config = config.with_search(
        strategy=_as_seen_from(config.folder, args.strategy), seed=args.seed
    )
    if args.warm_start:
        added = [_source_as_seen_from(config.folder, source) for source in args.warm_start]
        config = config.with_search(warm_start=[*config.search.warm_start, *added])
    return _search_and_summarise(config, args.dir or Path("runs", path.stem), args, args.fresh)


def _as_seen_from(folder: Path, strategy: str | None) -> str | None:
    """A flag's file is relative to the shell, and a config's to its own folder."""
    source, _, name = (strategy or "").rpartition(":")
    return f"{os.path.relpath(source, folder)}:{name}" if source.endswith(".py") else strategy


def _source_as_seen_from(folder: Path, source: str) -> str:
    path = source.removeprefix("sqlite:///")
    return source if "://" in path else os.path.relpath(Path(path).resolve(), folder.resolve())


def _search_and_summarise(
    config: SearchConfig, path: Path, args: argparse.Namespace, fresh: bool = False
) -> int:
    config = config.with_search(
        budget=args.budget, time=args.time, workers=args.workers, devices=args.devices
    )
    invocation = Invocation(
        config, RunDirectory.at(path), live_view, fresh=fresh, keep_results=args.keep_results
    )
    ending = run_blocking(invocation)
    if invocation.directory.database.exists():
        status = replace(read_status(invocation.directory), message="")
        print(summary(status, quick_advice(invocation.directory, status)))
        if ending.state == State.INTERRUPTED:
            print(f"To go on: evoladder resume {shlex.quote(str(path))}")
    return _exit_status(invocation, ending)


def _exit_status(invocation: Invocation, ending: Ending) -> int:
    invocation.report_callback_error()
    if ending.state == State.FAILED:
        raise ending.error()
    print(ending.message)
    return 128 + invocation.control.signal if invocation.control.signal else 0


def resume(args: argparse.Namespace) -> int:
    return _search_and_summarise(stored_config(RunDirectory.at(args.dir)), args.dir, args)


def confirm(args: argparse.Namespace) -> int:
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
    results = confirmed_in(directory, history, confirmation)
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
    weights = [
        f"The weights of #{history.by_key[result.key].id} are in {directory.checkpoints}: "
        + ", ".join(saved.name for saved in result.checkpoints if saved)
        for result in results
        if any(result.checkpoints)
    ]
    print(printable("\n".join([*lines, *breaches, *weights])))
    if ending.state == State.FINISHED:
        missing = sum(args.seeds - len(result.values) for result in results)
        failed = f"{missing} retrainings failed: `evoladder export` has their errors."
        ending = replace(ending, message=failed if missing else "Every retraining is done.")
    return _exit_status(invocation, ending)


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
