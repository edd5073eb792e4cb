"""Smooth functions with one rung: regret and CPU time a trial, beside Optuna's GP sampler.

They test how exactly floats are refined, and say nothing of real training. Optuna's runs are kept
in `peers/functions.csv`, and only the missing ones are made.
"""

import argparse
import csv
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

import evo
from benchmarks import markdown
from benchmarks.arguments import seed_range
from benchmarks.cache import ROOT, scratch_folder
from benchmarks.methods import NO_PEERS, PEERS_PYTHON
from benchmarks.protocol import REPORTING_SEEDS
from benchmarks.smooth import FUNCTIONS, TRIALS
from evaluators.job import Job

KEPT = Path(__file__).parent / "peers" / "functions.csv"
TIE = 0.001
"""Regrets under it count as equal."""
MOST_TIME = 1 / 3

Key = tuple[str, int]
"""A function's name, and a seed."""


class Outcome(NamedTuple):
    regret: float
    cpu_seconds: float


def _cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def our_search(name: str, seed: int, trials: int = TRIALS) -> Outcome:
    function = FUNCTIONS[name]
    genes = {f"x{index}": {"low": 0.0, "high": 1.0} for index in range(function.genes)}

    async def evaluate(job: Job) -> float:  # It runs in this process, as Optuna's objective does.
        return function.regret(np.array([job.config[gene] for gene in genes]))

    settings = {"direction": "minimize", "budget": trials, "workers": 1, "seed": seed}
    with scratch_folder() as folder:
        started = _cpu_seconds()
        best = evo.search(genes, evaluate, **settings, dir=folder, progress=False).best
        return Outcome(best.value, _cpu_seconds() - started)


def _optuna_searches(keys: Sequence[Key]) -> Iterator[tuple[Key, Outcome]]:
    if not keys:
        return
    if not PEERS_PYTHON.exists():
        print(f"Skipped new runs of Optuna: {NO_PEERS}.", file=sys.stderr)
        return
    arguments = [f"{name},{seed}" for name, seed in keys]
    command = [str(PEERS_PYTHON), "-m", "benchmarks.peers.optuna_functions", *arguments]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
        for key, line in zip(keys, process.stdout, strict=True):
            yield key, Outcome(*map(float, line.split()))


def _read_kept() -> dict[Key, Outcome]:
    _, *lines = csv.reader(KEPT.read_text(encoding="utf-8").splitlines())
    return {(name, int(seed)): Outcome(*map(float, figures)) for name, seed, *figures in lines}


def _keep(key: Key, outcome: Outcome) -> None:
    with KEPT.open("a", encoding="utf-8") as file:
        print(*key, f"{outcome.regret:.4g}", f"{outcome.cpu_seconds:.2f}", sep=",", file=file)


def _row(name: str, *sides: Sequence[Outcome]) -> list[str]:
    (own, own_ms), (rival, rival_ms) = (
        (
            statistics.median(outcome.regret for outcome in side),
            statistics.median(1000 * outcome.cpu_seconds / TRIALS for outcome in side),
        )
        for side in sides
    )
    regrets = [f"{own:.2g}", f"{rival:.2g}", markdown.verdict(own <= max(rival, TIE))]
    times = [f"{own_ms:.0f}", f"{rival_ms:.0f}", markdown.verdict(own_ms < MOST_TIME * rival_ms)]
    return [f"{name} ({' / '.join(str(len(side)) for side in sides)})", *regrets, *times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--seeds", type=seed_range, default=REPORTING_SEEDS, help="ours, such as 0-9")
    add("--functions", nargs="+", choices=FUNCTIONS, default=list(FUNCTIONS), metavar="NAME")
    add("--again", action="store_true", help="run Optuna anew on these seeds, to time it here")
    add("--keep", action="store_true", help="first make and keep Optuna's missing runs")
    args = parser.parse_args()
    keys = [(name, seed) for seed in args.seeds for name in args.functions]
    if args.keep:
        for key, outcome in _optuna_searches([key for key in keys if key not in _read_kept()]):
            _keep(key, outcome)
    rivals = dict(_optuna_searches(keys)) if args.again else _read_kept()
    our_search("Branin", 0, 12)  # So that no import is timed.
    rows = [
        _row(name, [our_search(name, seed) for seed in args.seeds], theirs)
        for name in args.functions
        if (theirs := [outcome for key, outcome in rivals.items() if key[0] == name])
    ]
    header = ["function (seeds: ours / Optuna's)", "our regret", "Optuna's", "as good"]
    print(f"Medians after {TRIALS} trials. Times are of CPU, a trial.\n")
    print(markdown.table([*header, "our ms", "Optuna's", "under a third"], rows))


if __name__ == "__main__":
    main()
