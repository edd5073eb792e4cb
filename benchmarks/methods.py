"""Traces of any method, ours or a peer's: those on disk, after running whatever is missing."""

import pickle
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import fields, replace
from functools import cache, partial
from pathlib import Path

from benchmarks import ours
from benchmarks.cache import ROOT
from benchmarks.catalogue import Benchmark, read_finals
from benchmarks.peers.kept import KeptRuns
from benchmarks.peers.settings import PEERS, PEERS_ENVIRONMENT, Halving, peer_cache, peer_of
from benchmarks.protocol import REPORTING_SEEDS, Run, Scores, Trace, split_method
from evo.config.config import options_class
from evo.strategies import STRATEGIES

METHODS = (*STRATEGIES, *PEERS)
PEERS_PYTHON = PEERS_ENVIRONMENT.python
NO_PEERS = "the peers' environment is missing; `make bench` creates it"

_kept_runs = cache(KeptRuns)


def check_method(method: str) -> None:
    """Raise ValueError for an unknown method or option, before hours are spent on the others."""
    name, options = split_method(method)
    if name not in METHODS:
        raise ValueError(f"the methods are {', '.join(METHODS)}")
    if name in STRATEGIES:
        options_class(name).model_validate(options)
    elif options and not any(PEERS[name].halving.values()):
        raise ValueError("it takes no options")
    elif not options.keys() <= {field.name for field in fields(Halving)}:
        raise ValueError("its options are eta and first")


def plan(method: str, benchmark: Benchmark, seeds: Sequence[int] | None = None) -> list[Run]:
    """The protocol's runs of a method on a table; none for a peer that is not run there."""
    run = Run(method, benchmark, 0, benchmark.horizon)
    peer = PEERS.get(run.method_name)
    if peer and benchmark.family not in peer.halving:
        return []
    if peer and peer.without_rungs and not benchmark.has_rungs:
        return plan(peer.without_rungs, benchmark, seeds)
    seeds = seeds or (peer.seeds if peer else REPORTING_SEEDS)
    return [replace(run, seed=seed) for seed in seeds]


def _load(run: Run, data: Path) -> Trace | None:
    if run.method_name not in PEERS:
        return ours.strategy_cache(run.method_name).load(run)
    kept = _kept_runs().load(run, read_finals(run.benchmark, data))
    return kept or peer_cache(run).load(run)


def _run_peers(runs: Sequence[Run], data: Path) -> None:
    """In one process an environment, and seed by seed, so that an early stop favours no table."""
    runs = sorted(runs, key=lambda run: run.seed / len(peer_of(run).seeds))
    for environment in dict.fromkeys(peer_of(run).environment for run in runs):
        own = [run for run in runs if peer_of(run).environment == environment]
        if not environment.python.exists():
            names = ", ".join(dict.fromkeys(run.method_name for run in own))
            print(f"Skipped new runs of {names}: {NO_PEERS}.", file=sys.stderr)
            continue
        command = [environment.python, "-m", "benchmarks.peers"]
        subprocess.run(command, input=pickle.dumps((own, data.resolve())), cwd=ROOT, check=True)


def run_missing(runs: Sequence[Run], data: Path) -> None:
    missing = [run for run in dict.fromkeys(runs) if _load(run, data) is None]
    _run_peers([run for run in missing if run.method_name in PEERS], data)
    own = [run for run in missing if run.method_name not in PEERS]
    for done, run in enumerate(own):
        print(f"{len(own) - done} to go: {run.method} on {run.benchmark.name}", file=sys.stderr)
        ours.strategy_cache(run.method_name).fetch(run, partial(ours.search, data=data))


def keep_peer_runs(runs: Sequence[Run], data: Path) -> None:
    """Add the finished ones to the repository's file."""
    for run in runs:
        if run.method_name in PEERS and (trace := _load(run, data)):
            _kept_runs().add(run, trace, read_finals(run.benchmark, data))
    _kept_runs().save()


def score(runs: Sequence[Run], data: Path, cached_only: bool = False) -> Scores | None:
    """The scores of one method's runs on one table, or None where there is no trace."""
    if not cached_only:
        run_missing(runs, data)
    traces = [trace for run in runs if (trace := _load(run, data)) is not None]
    if not traces:
        return None
    benchmark = runs[0].benchmark
    return Scores(benchmark, read_finals(benchmark, data), traces)
