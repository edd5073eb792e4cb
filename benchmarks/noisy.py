"""What a search's choice is really worth, where one training is noisy.

A table's `return` is one seed's, and `test_return`, which no method sees, is the mean of nine
others. A peer's choice is the best fully trained candidate that it saw.
"""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from scipy import stats
from threadpoolctl import threadpool_limits

from benchmarks import markdown, ours
from benchmarks.arguments import available, search_parser
from benchmarks.catalogue import Benchmark, read_finals, read_frame, select
from benchmarks.methods import plan, run_missing, score
from benchmarks.protocol import Run
from benchmarks.ratios import ALL_PEERS, COSTS
from evo.strategies.recommendation import recommend

RECOMMENDED, OBSERVED = "ladder, recommended", "ladder, best observed"

Choices = Mapping[str, list[list[int | None]]]
"""By method, seed and cost: the row that was chosen, or None before any full training."""


def _our_choices(run: Run, data: Path) -> tuple[list[int | None], list[int | None]]:
    """The recommended rows and the best observed ones, by cost."""
    table, simulation = ours.open_table(run.benchmark, data), ours.start(run, data)
    history = simulation.scheduler.history
    recommended, observed = [], []
    for cost in COSTS:
        moment = cost * table.lookup.unit_seconds / run.workers
        while simulation.step(until=moment):
            pass
        advice = recommend(history)
        recommended.append(table.space.row(advice.candidate.key) if advice else None)
        observed.append(table.space.row(history.best.key) if history.best else None)
    return recommended, observed


def _choices(table: Benchmark, seeds: range | None, data: Path) -> Choices:
    with threadpool_limits(1):
        own = [_our_choices(run, data) for run in plan("ladder", table, seeds)]
    choices = dict(zip((RECOMMENDED, OBSERVED), map(list, zip(*own, strict=True)), strict=True))
    finals = read_finals(table, data)
    for peer in ALL_PEERS:
        if scores := score(plan(peer, table), data, cached_only=True):
            values = np.transpose([scores.values_at(cost) for cost in COSTS])
            choices[peer] = [[int(np.argmax(finals == v)) for v in by_cost] for by_cost in values]
    return choices


def true_ranks(rows: list[list[int | None]], worth: np.ndarray) -> np.ndarray:
    """The chosen rows' places by what they are worth; the last where there was no choice."""
    places = stats.rankdata(-worth, method="min")
    return np.array([[len(worth) if row is None else places[row] for row in r] for r in rows])


def _log_ranks(table: Benchmark, seeds: range | None, data: Path) -> dict[str, np.ndarray]:
    """By method and seed, as a mean over the costs."""
    worth = read_frame(table, data)["test_return"].to_numpy()
    choices = _choices(table, seeds, data)
    return {name: np.log(true_ranks(rows, worth)).mean(axis=1) for name, rows in choices.items()}


def main() -> None:
    args = search_parser(__doc__).parse_args()
    if not (tables := available(select(["noisy-arlbench"]), args.data)):
        return
    peers = ["random"] if args.cached else ALL_PEERS  # Random search takes no time.
    run_missing([run for p in peers for table in tables for run in plan(p, table)], args.data)
    logs = [_log_ranks(table, args.seeds, args.data) for table in tables]
    methods = [method for method in logs[0] if all(method in by_method for by_method in logs)]
    means = {method: [by_method[method].mean() for by_method in logs] for method in methods}
    rows = [
        [
            f"{method} ({min(len(by_method[method]) for by_method in logs)})",
            *(f"{math.exp(mean):.1f}" for mean in (*means[method], np.mean(means[method]))),
        ]
        for method in sorted(methods, key=lambda method: np.mean(means[method]))
    ]
    names = [table.name.removeprefix("noisy-arlbench-") for table in tables]
    print("The choice's rank by `test_return`, as a geometric mean over seeds and costs 15 and 25.")
    print("", markdown.table(["choice (seeds)", *names, "all"], rows), sep="\n")
    gains = np.mean([by_method[RECOMMENDED] - by_method[OBSERVED] for by_method in logs], axis=0)
    print(f"\nRecommended over best observed: {markdown.ratio(gains)}.")


if __name__ == "__main__":
    main()
