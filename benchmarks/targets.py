"""What the default strategy is meant to achieve, checked against what was measured."""

from collections.abc import Iterator
from typing import NamedTuple

from benchmarks import markdown
from benchmarks.catalogue import select
from benchmarks.standings import TITLES, Standings

NB201_ACCURACIES = {25: (91.52, 73.20, 46.45), 50: (91.59, 73.45, 46.65)}
NB201_COSTS_TO_PUBLISHED = (10, 15, 20)
TRANSNAS_TABLES_TO_WIN = 12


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


def check_targets(standings: Standings, method: str) -> list[Check]:
    """Each target whose tables and rivals were all run."""
    return [*_nb201(standings, method), *_transnas(standings, method), *_taskset(standings, method)]
