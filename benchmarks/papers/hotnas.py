"""HOTNAS at a cost of 100 under the common protocol, and with parts of its distance left out."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean

from benchmarks import markdown
from benchmarks.papers.setting import NB101, available
from benchmarks.protocol import Benchmark, Scores, TableSearch, as_ranks, read_finals, select
from benchmarks.simulation import Simulation

COST = 100
MACRO = select(["transnas-macro-*"])


def against_baselines(data: Path, seeds: Sequence[int]) -> Iterator[str]:
    methods = ("hotnas", "rea", "random")
    rows = []
    for table in available([*MACRO, NB101], data):
        ours, *others = scores = [_scores(method, table, data, seeds) for method in methods]
        ahead = all(ours.rank(COST) < other.rank(COST) for other in others)
        rows.append([table.name, *map(_cell, scores), markdown.verdict(ahead)])
    yield markdown.table(["table", *(f"{name} (rank)" for name in methods), "ahead"], rows)


def ablation(data: Path, seeds: Sequence[int]) -> Iterator[str]:
    """ε weighs parts of a cell, and η of a chain, so each is varied where it has an effect."""
    cases = [
        ("epsilon", NB101.name, [NB101]),
        ("epsilon", "nb201-cifar100", select(["nb201-cifar100"])),
        ("eta", "the seven transnas-macro", MACRO),
    ]
    rows = []
    for option, name, tables in cases:
        if tables := available(tables, data):
            methods = (f"hotnas:{option}=0", "hotnas", f"hotnas:{option}=1")
            ranks = [[_scores(m, t, data, seeds).rank(COST) for t in tables] for m in methods]
            rows.append([option, name, *(f"{geometric_mean(each):.1f}" for each in ranks)])
    yield markdown.table(["option", "tables", "rank at 0", "at ½", "at 1"], rows)


def _scores(method: str, table: Benchmark, data: Path, seeds: Sequence[int]) -> Scores:
    table, finals = replace(table, horizon=COST), read_finals(table, data)
    traces = (Simulation.of(TableSearch(method, table, seed), data).advance(COST) for seed in seeds)
    return Scores(table, finals, [as_ranks(trace, table, finals) for trace in traces])


def _cell(scores: Scores) -> str:
    return f"{scores.values_at(COST).mean():.4g} ({scores.rank(COST):.1f})"
