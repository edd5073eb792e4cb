"""Warm searches and beliefs beside cold searches and peers: run what is missing, and report."""

import math
import pickle
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import markdown
from benchmarks.arguments import available, search_parser
from benchmarks.cache import ROOT
from benchmarks.catalogue import read_finals
from benchmarks.methods import NO_PEERS, PEERS_PYTHON
from benchmarks.protocol import REPORTING_SEEDS, Run, Scores, Trace
from benchmarks.warm.ours import KINDS, Searches
from benchmarks.warm.peer_settings import WARM_PEERS, cache_of, halving_of
from benchmarks.warm.setting import COST, FAMILIES, runs_of, sources_for
from evo.core.history import EarlierSearch

METHODS = ("cold", *KINDS, *WARM_PEERS)
COSTS = np.arange(1, 4 * COST + 1) / 4
TABLES_A_SEED = 2
"""For cold and warm searches of tables with one rung, which are quick to run."""


def plan(method: str, family: str, seeds: Sequence[int]) -> list[Run]:
    tables = FAMILIES[family]
    is_doubled = method in ("cold", "warm") and not tables[0].has_rungs
    runs = runs_of(method, tables, TABLES_A_SEED if is_doubled else 1)
    if method.startswith("priorband"):  # it runs only where it has a setting for its rungs
        runs = list(filter(halving_of, runs))
    return [run for run in runs if run.seed in seeds]


class Standings:
    def __init__(self, data: Path, seeds: Sequence[int]) -> None:
        self._data, self._seeds = data, seeds
        self._ours = Searches(data)

    def run_missing(self, method: str, families: Sequence[str]) -> None:
        planned = (run for family in families for run in plan(method, family, self._seeds))
        missing = sorted(filter(self._lacks, planned), key=lambda run: run.benchmark.name)
        if method not in WARM_PEERS:
            for done, run in enumerate(missing):
                print(f"{len(missing) - done} to go: {method}", file=sys.stderr)
                self._ours.fetch(run)
        elif not PEERS_PYTHON.exists():
            print(f"Skipped {method}: {NO_PEERS}.", file=sys.stderr)
        elif missing:
            work = pickle.dumps(([(r, self._sources(r)) for r in missing], self._data.resolve()))
            command = [str(PEERS_PYTHON), "-m", "benchmarks.warm.peers"]
            subprocess.run(command, input=work, cwd=ROOT, check=True)

    def log_ranks(self, method: str, family: str, beside: str) -> np.ndarray:
        """By side, run and cost, on the tables and seeds that both methods have run."""
        runs = plan(method, family, self._seeds)
        pairs = [(run, replace(run, method=beside)) for run in runs]
        found = [list(map(self._curve, p)) for p in pairs if not any(map(self._lacks, p))]
        return np.reshape(found, (len(found), 2, len(COSTS))).swapaxes(0, 1)

    def _curve(self, run: Run) -> np.ndarray:
        trace = self._load(run)
        assert trace
        scores = Scores(run.benchmark, read_finals(run.benchmark, self._data), [trace])
        return np.log([scores.ranks_at(cost)[0] for cost in COSTS])

    def _lacks(self, run: Run) -> bool:
        return self._load(run) is None

    def _load(self, run: Run) -> Trace | None:
        if run.method in WARM_PEERS:
            return cache_of(run, self._sources(run)).load(run)
        return self._ours.load(run)

    def _sources(self, run: Run) -> list[EarlierSearch]:
        takes_none = run.method.startswith("priorband")
        return [] if takes_none else sources_for(run, "warm", self._ours.earlier)


def _row(standings: Standings, method: str, families: Sequence[str]) -> list[str] | None:
    """The ranks at two costs, and the cost of reaching the cold searches' last."""
    beside = "cold" if method not in WARM_PEERS else WARM_PEERS[method].rival
    cells, reached, at_10, at_end = [], [], [], []
    for family in families:
        own, other = standings.log_ranks(method, family, beside)
        if not len(own):
            cells.append("")
            continue
        ranks, ten = np.exp(own.mean(axis=0)), COSTS.searchsorted(10)
        cost = COSTS[own.mean(axis=0) <= other[:, -1].mean()].min(initial=math.inf)
        reach = f", {markdown.cost(cost, COST)}" * (method in ("warm", "near-good"))
        cells.append(f"{ranks[ten]:.1f} / {ranks[-1]:.1f}{reach} ({len(own)})")
        reached.append(min(cost, COST))
        at_10.append((own - other)[:, ten])
        at_end.append((own - other)[:, -1])
    if not reached:
        return None
    title = WARM_PEERS[method].title if method in WARM_PEERS else method
    if method == "cold":
        return [title, *cells, "", "", ""]
    mean_cost = f"{np.exp(np.log(reached).mean()):.1f}" * (method in ("warm", "near-good"))
    return [title, *cells, f"{beside}: {_ratio(at_10)}", _ratio(at_end), mean_cost]


def _ratio(by_family: list[np.ndarray]) -> str:
    """Each family counts alike. The 95% interval is over runs."""
    mean = np.mean([logs.mean() for logs in by_family])
    error = np.sqrt(sum(logs.var(ddof=1) / len(logs) for logs in by_family)) / len(by_family)
    low, middle, high = np.exp(mean + 1.96 * error * np.array([-1, 0, 1]))
    return f"{middle:.2f} ({low:.2f}–{high:.2f})"


def main() -> None:
    parser = search_parser(__doc__)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    args = parser.parse_args()
    families = [f for f in args.families if available(FAMILIES[f], args.data) == FAMILIES[f]]
    standings = Standings(args.data, args.seeds or REPORTING_SEEDS)
    with threadpool_limits(1):
        for method in () if args.cached else args.methods:
            standings.run_missing(method, families)
    rows = filter(None, (_row(standings, method, families) for method in args.methods))
    print("Rank at cost 10 / 25, the cost to the cold rank at 25, and (runs).")
    print(f"In the mean of those costs, one over {COST:g} counts as {COST:g}.\n")
    header = ["method", *families, "rank over that of, at 10", "at 25", "mean cost"]
    print(markdown.table(header, rows))


if __name__ == "__main__":
    main()
