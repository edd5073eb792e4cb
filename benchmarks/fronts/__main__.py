"""Compare searches for a front: the gap on NAS-Bench-201's devices, and the regret elsewhere."""

import pickle
import statistics
import subprocess
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import markdown
from benchmarks.arguments import available, search_parser
from benchmarks.cache import ROOT
from benchmarks.catalogue import Benchmark
from benchmarks.fronts import ours
from benchmarks.fronts.kept import PEERS, KeptRuns, cache_of
from benchmarks.fronts.trade_offs import COST, TRADE_OFFS, gap, read_losses, regret, trained_by
from benchmarks.methods import NO_PEERS, PEERS_PYTHON
from benchmarks.ours import strategy_cache
from benchmarks.protocol import REPORTING_SEEDS, Run, Trace, mean_and_interval, split_method

METHODS = ("ladder", ours.HIDDEN, "nsga2", "random", *PEERS)
Measure = Callable[[np.ndarray, np.ndarray], float]


def plan(method: str, benchmark: Benchmark, seeds: Sequence[int] | None) -> list[Run]:
    if peer := PEERS.get(split_method(method)[0]):
        usual, horizon = peer.seeds.get(benchmark.family), benchmark.horizon
    else:
        is_run = method != ours.HIDDEN or benchmark.family == "hardware"
        usual, horizon = REPORTING_SEEDS if is_run else None, COST
    return [Run(method, benchmark, seed, horizon) for seed in seeds or usual] if usual else []


class Results:
    def __init__(self, data: Path, seeds: Sequence[int] | None) -> None:
        self._data, self._seeds, self._kept = data, seeds, KeptRuns()

    def load(self, run: Run) -> Trace | None:
        if run.method_name in PEERS:
            return self._kept.load(run) or cache_of(run).load(run)
        return strategy_cache(run.method_name).load(run)

    def run_missing(self, runs: Sequence[Run]) -> None:
        missing = [run for run in runs if self.load(run) is None]
        if (theirs := [run for run in missing if run.method_name in PEERS]) and (
            PEERS_PYTHON.exists()
        ):
            task = pickle.dumps((sorted(theirs, key=lambda run: run.seed), self._data.resolve()))
            command = [PEERS_PYTHON, "-m", "benchmarks.fronts.peers"]
            subprocess.run(command, input=task, cwd=ROOT, check=True)
        elif theirs:
            print(f"Skipped new runs of the peers: {NO_PEERS}.", file=sys.stderr)
        for run in (run for run in missing if run.method_name not in PEERS):
            strategy_cache(run.method_name).fetch(run, partial(ours.search, data=self._data))

    def keep(self, runs: Sequence[Run]) -> None:
        for run in runs:
            if run.method_name in PEERS and (trace := self.load(run)):
                self._kept.add(run, trace, read_losses(run.benchmark, self._data))
        self._kept.save()

    def table(self, methods: Sequence[str], tables: Sequence[Benchmark], measure: Measure) -> str:
        rows = []
        for cost in sorted({COST, tables[0].horizon}):
            for method in methods:
                by_table = [self._measured(method, table, measure, cost) for table in tables]
                if seeds := min(map(len, by_table)):
                    means = [f"{statistics.mean(values):.2f}" for values in by_table]
                    overall = _with_interval(np.mean([v[:seeds] for v in by_table], axis=0))
                    rows.append([f"{method} ({seeds})", f"{cost:g}", *means, overall])
        return markdown.table(["method (seeds)", "cost", *(t.name for t in tables), "mean"], rows)

    def _measured(
        self, method: str, table: Benchmark, measure: Measure, cost: float
    ) -> list[float]:
        runs = [run for run in plan(method, table, self._seeds) if cost <= run.horizon]
        traces = filter(None, map(self.load, runs))
        return [measure(read_losses(table, self._data), trained_by(t, cost)) for t in traces]


def _with_interval(by_seed: np.ndarray) -> str:
    if len(by_seed) < 5:
        return f"{by_seed.mean():.2f}"
    mean, _, high = mean_and_interval(by_seed)
    return f"{mean:.2f} ± {high - mean:.2f}"


def main() -> None:
    parser = search_parser(__doc__)
    parser.add_argument("--methods", nargs="+", default=METHODS, help="such as mo-asha:eta=8")
    parser.add_argument("--tables", nargs="+", choices=TRADE_OFFS, default=list(TRADE_OFFS))
    parser.add_argument("--keep", action="store_true", help="add the peers' runs to runs.csv")
    args = parser.parse_args()
    tables = available((TRADE_OFFS[name].benchmark for name in args.tables), args.data)
    runs = [run for t in tables for method in args.methods for run in plan(method, t, args.seeds)]
    results = Results(args.data, args.seeds)
    if not args.cached:
        results.run_missing(runs)
    if args.keep:
        results.keep(runs)
    for family in dict.fromkeys(table.family for table in tables):
        measure = gap if family == "hardware" else regret
        own = [table for table in tables if table.family == family]
        print(
            f"## {family}: the {measure.__name__}\n\n{results.table(args.methods, own, measure)}\n"
        )


if __name__ == "__main__":
    main()
