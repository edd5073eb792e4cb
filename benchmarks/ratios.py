"""Our rank over that of each family's best peer, as a geometric mean over tables and costs."""

import csv
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks import markdown
from benchmarks.catalogue import CATALOGUE, GENE_FAMILIES, SET_ASIDE, Benchmark
from benchmarks.peers.settings import PEERS
from benchmarks.protocol import geometric_mean
from benchmarks.standings import TITLES, Standings

COSTS = (15, 25)
ALL_PEERS = ("random", *PEERS)
_BASELINE_NAMES = {"random": "random", "optuna-tpe": "optuna-tpe", "syne-asha": "asha"}

Ranks = Mapping[tuple[str, Benchmark], float]
"""By method and table: the geometric mean over seeds and `COSTS`."""


class Ratio(NamedTuple):
    value: float
    peer: str

    def __str__(self) -> str:
        text = f"{self.value:.2f}"
        return f"{f'**{text}**' if self.value > 1 else text} ({self.peer})"


def measured_ranks(standings: Standings) -> Ranks:
    return {key: geometric_mean(map(s.rank, COSTS)) for key, s in standings.scores.items()}


def baseline_ranks(measured: Ranks, data: Path) -> Ranks:
    """Those of `baselines.csv`, beside the tables. Our runs of its peers fill its gaps."""
    path = data / "tables" / "baselines.csv"
    lines = csv.DictReader(path.read_text(encoding="utf-8").splitlines() if path.exists() else [])
    ranks = {key: rank for key, rank in measured.items() if key[0] in _BASELINE_NAMES.values()}
    for line in lines:
        if line["method"] in _BASELINE_NAMES and line["table"] in CATALOGUE:
            key = _BASELINE_NAMES[line["method"]], CATALOGUE[line["table"]]
            ranks[key] = geometric_mean(float(line[f"rank@{cost}"]) for cost in COSTS)
    return ranks


class Ratios:
    """One method of ours against some peers."""

    def __init__(self, method: str, ranks: Ranks, peers: Ranks) -> None:
        self._own = {table: rank for (name, table), rank in ranks.items() if name == method}
        self._peers = {key: rank for key, rank in peers.items() if key[0] in ALL_PEERS}

    def tables(self, family: str, only: Collection[str] = CATALOGUE) -> list[Benchmark]:
        return [table for table in self._own if table.family == family and table.name in only]

    def over(self, tables: Sequence[Benchmark], peers: Sequence[str] = ALL_PEERS) -> Ratio | None:
        """Against the one peer that is best over these tables, of those that ran on them all."""
        rivals = {
            peer: geometric_mean(self._peers[peer, table] for table in tables)
            for peer in peers
            if tables and all((peer, table) in self._peers for table in tables)
        }
        if not rivals:
            return None
        best = min(rivals, key=rivals.__getitem__)
        return Ratio(geometric_mean(self._own[table] for table in tables) / rivals[best], best)

    def by_family(self, only: Collection[str] = CATALOGUE) -> dict[str, Ratio]:
        ratios = {family: self.over(self.tables(family, only)) for family in GENE_FAMILIES}
        return {family: ratio for family, ratio in ratios.items() if ratio}

    def overall(self, only: Collection[str] = CATALOGUE) -> float | None:
        ratios = self.by_family(only)
        return geometric_mean(ratio.value for ratio in ratios.values()) if ratios else None

    def by_table(self, peers: Sequence[str] = ALL_PEERS) -> dict[Benchmark, Ratio]:
        tables = [table for family in GENE_FAMILIES for table in self.tables(family)]
        return {table: ratio for table in tables if (ratio := self.over([table], peers))}


def family_ranks(standings: Standings) -> str:
    """Every method's rank on every family, and how many seeds stand behind it."""
    families = [family for family in GENE_FAMILIES if standings.methods(family)]
    rows = []
    for method in dict.fromkeys(m for family in families for m in standings.methods(family)):
        ranks = {
            family: geometric_mean(standings.rank(method, family, cost) for cost in COSTS)
            for family in families
            if method in standings.methods(family)
        }
        seeds = min(standings.seeds(method, family) for family in ranks)
        cells = [f"{ranks[family]:.1f}" if family in ranks else "" for family in families]
        mean = f"{geometric_mean(ranks.values()):.1f}" if len(ranks) == len(families) else ""
        rows.append([f"{method} ({seeds})", *cells, mean])
    return markdown.table(["method (seeds)", *map(TITLES.get, families), "all"], rows)


def sections(method: str, baselines: Ratios, strongest: Ratios) -> Iterator[str]:
    if not (families := strongest.by_family()):
        return
    columns = [(r, only) for r in (baselines, strongest) for only in (CATALOGUE, SET_ASIDE)]
    header = [
        "family (tables)",
        "baselines",
        "on those set aside",
        "all peers",
        "on those set aside",
    ]
    rows = [
        [
            f"{TITLES[family]} ({len(strongest.tables(family))})",
            *(ratios.by_family(only).get(family, "") for ratios, only in columns),
        ]
        for family in families
    ]
    means = [f"{mean:.2f}" if (mean := ratios.overall(only)) else "" for ratios, only in columns]
    yield f"## {method}'s rank over that of each family's best peer, at costs 15 and 25"
    yield markdown.table(header, [*rows, ["**geometric mean**", *means]])
    by_table = strongest.by_table()
    lost = [[table.name, ratio] for table, ratio in by_table.items() if ratio.value > 1]
    yield f"Some peer is ahead on {len(lost)} of {len(by_table)} tables."
    if lost:
        yield markdown.table(["table", "ratio to the table's best peer"], lost)
