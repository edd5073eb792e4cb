"""What the default strategy is meant to achieve, checked against what was measured."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from benchmarks import markdown
from benchmarks.catalogue import GENE_FAMILIES, SET_ASIDE, select
from benchmarks.protocol import mean_and_interval
from benchmarks.ratios import Ratios
from benchmarks.standings import TITLES, Standings

NB201_ACCURACIES = {25: (91.52, 73.20, 46.45), 50: (91.59, 73.45, 46.65)}
NB201_COSTS_TO_PUBLISHED = (10, 15, 20)
TRANSNAS_TABLES_TO_WIN = 12
MOST_TO_BASELINES, MOST_TO_ALL_PEERS, MOST_IN_A_FAMILY, MOST_TO_RANDOM = 0.5, 0.7, 1.1, 2
RELEASED_ACCURACIES = {25: (91.56, 73.46, 46.52), 50: (91.60, 73.49, 46.64)}
RELEASED_RANKS = {"transnas": {15: 41.0, 50: 4.9}, "taskset": {15: 4.2, 25: 1.7}}
"""The first release's, on seeds 1000 to 1019. Our 95% interval must reach them."""


class Check(NamedTuple):
    figure: str
    target: str
    measured: str
    holds: bool


def _measured(standings: Standings, family: str, *methods: str) -> bool:
    whole_family = standings.tables(family) == select([family])
    return whole_family and set(methods) <= set(standings.methods(family))


def _nb201(standings: Standings, method: str) -> Iterator[Check]:
    if not _measured(standings, "nb201", method):
        return
    for index, table in enumerate(standings.tables("nb201")):
        scores = standings.scores[method, table]
        for cost, accuracies in NB201_ACCURACIES.items():
            value, least = scores.value(cost), accuracies[index]
            figure = f"{table.name}: accuracy at cost {cost}"
            yield Check(figure, f"at least {least:.2f}", f"{value:.3f}", value >= least)
        assert table.published is not None
        spent, most = scores.median_cost_to(table.published), NB201_COSTS_TO_PUBLISHED[index]
        figure = f"{table.name}: median cost to {table.published}"
        yield Check(figure, f"at most {most}", markdown.cost(spent, table.horizon), spent <= most)


def _transnas(standings: Standings, method: str) -> Iterator[Check]:
    def ranks(cost: int, *methods: str) -> Iterator[tuple[float, ...]]:
        columns = ([s.rank(cost) for s in standings.of(m, "transnas")] for m in methods)
        return zip(*columns, strict=True)

    def count(claim: str, wins: list[bool]) -> Check:
        figure, least = f"{TITLES['transnas']}: tables on which {claim}", TRANSNAS_TABLES_TO_WIN
        return Check(figure, f"at least {least}", f"{sum(wins)} of {len(wins)}", sum(wins) >= least)

    if _measured(standings, "transnas", method, "rea", "optuna-tpe"):
        wins = [own < min(rivals) for own, *rivals in ranks(50, method, "rea", "optuna-tpe")]
        yield count("its rank at cost 50 beats both rea's and optuna-tpe's", wins)
    if _measured(standings, "transnas", method, "random"):
        wins = [own <= rival for own, rival in ranks(15, method, "random")]
        yield count("its rank at cost 15 is no worse than random's", wins)


def _taskset(standings: Standings, method: str) -> Iterator[Check]:
    for family, rival, halved in (
        ("taskset", "asha", True),
        ("taskset", "optuna-halving", False),
        ("taskset-last", "optuna-tpe", False),
    ):
        if _measured(standings, family, method, rival):
            own, other = standings.rank(method, family, 25), standings.rank(rival, family, 25)
            target = f"{'at most half of' if halved else 'below'} {rival}'s {other:.2f}"
            holds = own <= other / 2 if halved else own < other
            yield Check(f"{TITLES[family]}: rank at cost 25", target, f"{own:.2f}", holds)


def _released(standings: Standings, method: str) -> Iterator[Check]:
    if _measured(standings, "nb201", method) and standings.seeds(method, "nb201") > 1:
        for cost, accuracies in RELEASED_ACCURACIES.items():
            for table, released in zip(standings.tables("nb201"), accuracies, strict=True):
                mean, low, high = mean_and_interval(standings.scores[method, table].values_at(cost))
                measured = f"{mean:.2f} ({low:.2f} to {high:.2f})"
                figure = f"{table.name}: accuracy at cost {cost}"
                yield Check(figure, f"as released, {released:.2f}", measured, high >= released)
    for family, by_cost in RELEASED_RANKS.items():
        if _measured(standings, family, method) and standings.seeds(method, family) > 1:
            for cost, released in by_cost.items():
                logs = standings.log_ranks(method, family, cost)
                holds = mean_and_interval(logs)[1] <= math.log(released)
                figure = f"{TITLES[family]}: rank at cost {cost}"
                yield Check(figure, f"as released, {released}", markdown.ratio(logs), holds)


def check_targets(standings: Standings, method: str) -> list[Check]:
    """Each target whose tables and rivals were all run."""
    kinds = (_nb201, _transnas, _taskset, _released)
    return [check for kind in kinds for check in kind(standings, method)]


def check_ratios(baselines: Ratios, strongest: Ratios) -> list[Check]:
    """None unless every table of the families was run."""
    if len(strongest.by_table()) < len(select(GENE_FAMILIES)):
        return []

    def at_most(figure: str, value: float | None, most: float) -> Check:
        measured = f"{value:.2f}" if value else "not run"
        return Check(figure, f"at most {most}", measured, bool(value and value <= most))

    checks = []
    for peers, ratios, most in (
        ("the baselines", baselines, MOST_TO_BASELINES),
        ("all peers", strongest, MOST_TO_ALL_PEERS),
    ):
        checks.append(at_most(f"ratio to {peers}", ratios.overall(), most))
        checks.append(at_most("the same, on the tables set aside", ratios.overall(SET_ASIDE), most))
        if families := ratios.by_family():
            family = max(families, key=families.__getitem__)
            figure = f"the worst family's ratio to {peers}: {TITLES[family]}"
            checks.append(at_most(figure, families[family].value, MOST_IN_A_FAMILY))
    if to_random := baselines.by_table(["random"]):
        table = max(to_random, key=to_random.__getitem__)
        figure = f"the worst table's ratio to random search: {table.name}"
        checks.append(at_most(figure, to_random[table].value, MOST_TO_RANDOM))
    return checks
