"""Which searches are run, and what advice each is given. Ours and the peers' get the same."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.catalogue import Benchmark, read_finals, select
from benchmarks.protocol import REPORTING_SEEDS, Run, Trace
from evo.core.history import EarlierSearch
from evo.warm_start.trials import Trials

COST = 25.0
"""Of every search here, the earlier ones too."""
FAMILIES = {
    "TaskSet": select(["taskset"]),
    "DeepAR": select(["deepar"]),
    "XGBoost": select(["xgboost"]),
    "LCBench": select(["lcbench-final-*"]),
    "NAS-Bench-201": select(["nb201"]),
}
EXTREME = 0.05
"""A belief is one of this share of the table's best rows, or of its worst."""
BAD_SOURCES = ("reversed", "shuffled", "reversed", "shuffled")


@dataclass(frozen=True)
class Earlier:
    """A cold search, which is both the baseline on its table and a source for the others."""

    trace: Trace
    configs: list[dict[str, Any]]
    results: list[list[float]]
    """By candidate and rung, as `fidelity.scores.merits` takes them."""

    @classmethod
    def read(cls, path: Path) -> "Earlier":
        fields = json.loads(path.read_bytes())
        return cls(**fields | {"trace": Trace(**fields["trace"])})

    def source(self, name: str, kind: str, rng: np.random.Generator) -> EarlierSearch:
        results = np.array(self.results)
        if kind == "reversed":
            # The whole order is turned, so that those stopped first lead.
            honest = Trials(name, results, self.configs.__getitem__).source()
            merits = [-merit for merit in reversed(honest.merits)]
            return EarlierSearch(name, honest.trials, honest.configs[::-1], merits)
        results = rng.permutation(results) if kind == "shuffled" else results
        return Trials(name, results, self.configs.__getitem__).source()


def tables_of(run: Run) -> list[Benchmark]:
    return next(tables for tables in FAMILIES.values() if run.benchmark in tables)


def runs_of(method: str, tables: list[Benchmark], tables_a_seed: int = 1) -> list[Run]:
    """The seeds go round the family's tables."""
    return [
        Run(method, tables[(seed + step) % len(tables)], seed, COST)
        for step in range(tables_a_seed)
        for seed in REPORTING_SEEDS
    ]


def sources_for(run: Run, kind: str, earlier: Callable[[Run], Earlier]) -> list[EarlierSearch]:
    """One cold search on each other table of the family, never with the run's own seed."""
    tables, rng = tables_of(run), np.random.default_rng(run.seed)
    others = [table for table in rng.permutation(np.array(tables)) if table != run.benchmark]
    kinds = ["warm", *BAD_SOURCES] if kind == "one-good" else [kind] * len(others)
    colds = [cold for cold in runs_of("cold", tables) if cold.seed != run.seed]
    sources = []
    for number, own_kind in enumerate(kinds):
        choices = [cold for cold in colds if cold.benchmark == others[number % len(others)]]
        colds.remove(cold := choices[rng.integers(len(choices))])
        sources.append(earlier(cold).source(f"source {number}", own_kind, rng))
    return sources


def believed_row(run: Run, is_good: bool, data: Path) -> int:
    finals = read_finals(run.benchmark, data)
    ranked = np.argsort(run.benchmark.sign * finals)[: np.isfinite(finals).sum()]
    place = np.random.default_rng(run.seed).integers(int(EXTREME * len(ranked)))
    return int(ranked[place if is_good else -1 - place])
