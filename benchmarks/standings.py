"""Many methods' scores on many tables, and the Markdown tables that set them side by side."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from benchmarks import markdown
from benchmarks.catalogue import FAMILIES, Benchmark
from benchmarks.protocol import Scores, geometric_mean

TITLES = {
    "nb201": "NAS-Bench-201",
    "transnas": "TransNAS-Bench-101",
    "taskset": "TaskSet",
    "taskset-last": "TaskSet, last epoch only",
    "boosting": "LightGBM",
    "arlbench": "ARLBench",
    "opda": "OPDA",
    "lcbench": "LCBench",
    "xgboost": "XGBoost",
    "deepar": "DeepAR",
    "noisy-arlbench": "ARLBench, one noisy run",
}


@dataclass(frozen=True)
class Standings:
    scores: Mapping[tuple[str, Benchmark], Scores]
    """By method and table."""

    def tables(self, family: str) -> list[Benchmark]:
        return list(dict.fromkeys(table for _, table in self.scores if table.family == family))

    def methods(self, family: str) -> list[str]:
        """Those with a result on each of the family's tables, so that their means compare."""
        tables = self.tables(family)
        return [
            method
            for method in dict.fromkeys(method for method, _ in self.scores)
            if tables and all((method, table) in self.scores for table in tables)
        ]

    def of(self, method: str, family: str) -> list[Scores]:
        return [self.scores[method, table] for table in self.tables(family)]

    def rank(self, method: str, family: str, cost: float) -> float:
        """The geometric mean over the family's tables."""
        return geometric_mean(scores.rank(cost) for scores in self.of(method, family))

    def log_ranks(self, method: str, family: str, cost: float) -> np.ndarray:
        """By seed, as a mean over the family's tables."""
        seeds = self.seeds(method, family)
        return np.log([s.ranks_at(cost)[:seeds] for s in self.of(method, family)]).mean(axis=0)

    def seeds(self, method: str, family: str) -> int:
        return min(len(scores.traces) for scores in self.of(method, family))

    def sections(self) -> Iterator[str]:
        for family in FAMILIES:
            present = {method for method, table in self.scores if table.family == family}
            if present:
                yield f"## {TITLES[family]}"
            if self.methods(family):
                yield from self._accuracies(family) if family == "nb201" else self._ranks(family)
            if partial := sorted(present.difference(self.methods(family))):
                yield f"Left out, as not run on every table: {', '.join(partial)}."

    def _accuracies(self, family: str) -> Iterator[str]:
        tables = self.tables(family)
        yield f"Mean validation accuracy on {' / '.join(table.name for table in tables)}."
        header = ["method (seeds)", "at cost 25", "at cost 50", "median cost to MPENAS's result"]
        yield markdown.table(header, [self._accuracy_row(m, family) for m in self.methods(family)])

    def _accuracy_row(self, method: str, family: str) -> list[str]:
        results = self.of(method, family)
        values = [" / ".join(f"{s.value(cost):.2f}" for s in results) for cost in (25, 50)]
        costs = [
            markdown.cost(scores.median_cost_to(table.published), table.horizon)
            for scores, table in zip(results, self.tables(family), strict=True)
            if table.published
        ]
        return [f"{method} ({self.seeds(method, family)})", *values, " / ".join(costs)]

    def _ranks(self, family: str) -> Iterator[str]:
        methods, tables = self.methods(family), self.tables(family)
        costs = (15, tables[0].horizon)

        def row(name: str, standings: Standings) -> list[str]:
            ranks = ([standings.rank(m, family, cost) for cost in costs] for m in methods)
            return [name, *(f"{early:.1f} / {late:.1f}" for early, late in ranks)]

        yield f"Rank at cost {costs[0]} / {costs[1]:g} (1 is the optimum); seeds in brackets."
        rows = [row(table.name.removeprefix(f"{family}-"), self._only(table)) for table in tables]
        header = ["table", *(f"{method} ({self.seeds(method, family)})" for method in methods)]
        yield markdown.table(header, [*rows, row("**geometric mean**", self)])

    def _only(self, table: Benchmark) -> "Standings":
        return Standings({key: scores for key, scores in self.scores.items() if key[1] == table})
