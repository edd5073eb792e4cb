"""`evoladder run`."""

import argparse
import os
import shlex
from dataclasses import replace
from pathlib import Path

from evo.config.config import SearchConfig
from evo.config.files import DEFAULT_SEARCH, read_config
from evo.engine.protocol import Ending, State
from evo.reports.advice import quick_advice
from evo.reports.live import live_view
from evo.reports.summary import summary
from evo.session.blocking import run_blocking
from evo.session.invocation import Invocation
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
    return search_and_summarise(config, args.dir or Path("runs", path.stem), args, args.fresh)


def _as_seen_from(folder: Path, strategy: str | None) -> str | None:
    """A flag's file is relative to the shell, and a config's to its own folder."""
    source, _, name = (strategy or "").rpartition(":")
    return f"{os.path.relpath(source, folder)}:{name}" if source.endswith(".py") else strategy


def _source_as_seen_from(folder: Path, source: str) -> str:
    path = source.removeprefix("sqlite:///")
    return source if "://" in path else os.path.relpath(Path(path).resolve(), folder.resolve())


def search_and_summarise(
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
    return exit_status(invocation, ending)


def exit_status(invocation: Invocation, ending: Ending) -> int:
    if ending.state == State.FAILED:
        raise ending.error()
    print(ending.message)
    return 128 + invocation.control.signal if invocation.control.signal else 0
