"""Traces of any method, ours or a peer's: from the cache, after running whatever is missing."""

import pickle
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import fields, replace
from functools import partial
from pathlib import Path

from benchmarks import ours
from benchmarks.cache import ROOT, Cache
from benchmarks.catalogue import Benchmark, read_finals
from benchmarks.peers.settings import PEERS, Halving, peer_cache
from benchmarks.protocol import REPORTING_SEEDS, Run, Scores, split_method
from evo.config.config import options_class
from evo.strategies import STRATEGIES

METHODS = (*STRATEGIES, *PEERS)
PEERS_PYTHON = ROOT / ".venv-peers" / "bin" / "python"
NO_PEERS = "the peers' environment is missing; `make bench` creates it"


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
    seeds = seeds or (peer.seeds if peer else REPORTING_SEEDS)
    return [replace(run, seed=seed) for seed in seeds]


def _cache(run: Run) -> Cache:
    return peer_cache(run) if run.method_name in PEERS else ours.strategy_cache(run.method_name)


def _run_missing(runs: Sequence[Run], data: Path) -> None:
    missing = [run for run in runs if _cache(run).load(run) is None]
    if not missing:
        return
    first = missing[0]
    what = f"{first.method} on {first.benchmark.name}"
    if first.method_name in PEERS and not PEERS_PYTHON.exists():
        print(f"Skipped {what}: {NO_PEERS}.", file=sys.stderr)
        return
    print(f"Running {what}: {len(missing)} to go", file=sys.stderr)
    if first.method_name in PEERS:
        request = pickle.dumps((missing, data.resolve()))
        subprocess.run(
            [PEERS_PYTHON, "-m", "benchmarks.peers"], input=request, cwd=ROOT, check=True
        )
    else:
        for run in missing:
            _cache(run).fetch(run, partial(ours.search, data=data))


def score(runs: Sequence[Run], data: Path, cached_only: bool = False) -> Scores | None:
    """The scores of one method's runs on one table, or None where there is no trace."""
    if not cached_only:
        _run_missing(runs, data)
    traces = [trace for run in runs if (trace := _cache(run).load(run)) is not None]
    if not traces:
        return None
    benchmark = runs[0].benchmark
    return Scores(benchmark, read_finals(benchmark, data), traces)
