"""From 1 to 256 simulated workers: the wall time and the total cost to reach a fixed accuracy."""

import math
import statistics
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from benchmarks import markdown
from benchmarks.arguments import available, method_argument, search_parser
from benchmarks.catalogue import CATALOGUE, read_finals
from benchmarks.methods import plan, score
from benchmarks.peers.problem import read_problem
from benchmarks.protocol import REPORTING_SEEDS, Scores

TABLE = CATALOGUE["nb201-cifar100"]


def horizon(workers: int) -> float:
    """Many workers spend more before their first full trainings end, so they are given more."""
    return 200.0 + 3 * workers


def _target_rows(name: str, by_workers: Mapping[int, Scores], target: float) -> Iterator[list[str]]:
    alone = by_workers[1].median_cost_to(target) if 1 in by_workers else math.inf
    for workers, scores in by_workers.items():
        cost = scores.median_cost_to(target)
        wall_time = cost / workers
        reached = sum(map(math.isfinite, scores.costs_to(target)))
        yield [
            name,
            str(workers),
            f"{wall_time:.2f}" if math.isfinite(cost) else "–",
            f"{alone / wall_time:.1f}" if math.isfinite(alone + cost) else "–",
            markdown.cost(cost, horizon(workers)),
            f"{reached} of {len(scores.traces)}",
        ]


def _target_section(results: Mapping[str, Mapping[int, Scores]], target: float, data: Path) -> str:
    problem = read_problem(TABLE, data)
    times = [
        problem.time(row, problem.full_epochs)
        for row in range(len(problem.rows))
        if problem.loss(row, problem.full_epochs) <= TABLE.sign * target
    ]
    header = ["method", "workers", "wall time", "speed-up", "total cost", "seeds that got there"]
    rows = [row for name, scores in results.items() for row in _target_rows(name, scores, target)]
    return (
        f"## To {target:.2f}% on {TABLE.name}\n\n"
        f"Medians, in mean full trainings. {len(times)} cells are that good, and the quickest "
        f"takes {min(times):.2f} to train: no number of workers beats that wall time.\n\n"
        + markdown.table(header, rows)
    )


def _decision_section(results: Mapping[str, Mapping[int, Scores]]) -> str:
    rows = []
    for name, by_workers in results.items():
        for workers, scores in by_workers.items():
            seconds = statistics.median(t.cpu_seconds / t.jobs for t in scores.traces)
            jobs = statistics.median(trace.jobs for trace in scores.traces)
            rows.append(
                [name, workers, f"{jobs:.0f}", f"{1e3 * seconds:.2f}", f"{60 / seconds:,.0f}"]
            )
    header = ["method", "workers", "jobs", "ms a job", "workers fed with one-minute jobs"]
    return (
        "## The coordinator's CPU time\n\n"
        "Decisions and fits in the same runs, without commits. The last column is a minute "
        "divided by the time a job.\n\n" + markdown.table(header, rows)
    )


def main() -> None:
    parser = search_parser(__doc__)
    parser.add_argument(
        "--methods", nargs="+", type=method_argument, default=["ladder", "mpenas", "asha"]
    )
    parser.add_argument("--workers", nargs="+", type=int, default=[1, 4, 16, 64, 256])
    parser.add_argument("--target", type=float, default=TABLE.published, help="an accuracy, in %%")
    parser.set_defaults(seeds=REPORTING_SEEDS[:5])
    args = parser.parse_args()
    if not available([TABLE], args.data):
        return
    if args.target > (optimum := read_finals(TABLE, args.data).max()):
        parser.error(f"--target: no cell of {TABLE.name} is better than {optimum}")
    results: dict[str, dict[int, Scores]] = {name: {} for name in args.methods}
    for name, by_workers in results.items():
        for workers in args.workers:
            runs = [
                replace(run, workers=workers, horizon=horizon(workers), target=args.target)
                for run in plan(name, TABLE, args.seeds)
            ]
            if scores := score(runs, args.data, args.cached):
                by_workers[workers] = scores
    print(_target_section(results, args.target, args.data), _decision_section(results), sep="\n\n")


if __name__ == "__main__":
    main()
