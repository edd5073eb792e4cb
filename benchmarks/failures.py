"""Where 30% of a two-gene space is barred and the loss falls towards that edge.

Real searches of 150 trials, with a database and an instant evaluator, so fits race the jobs.
"""

import argparse
import math
import statistics
import tempfile
from collections.abc import Callable
from dataclasses import dataclass

import evo
from benchmarks import markdown
from benchmarks.arguments import seed_range
from benchmarks.protocol import EXPERIMENT_SEEDS, WORKERS
from evaluators import Job

TRIALS = 150
NEAR = 0.02
"""The share of the loss's range within which a search should end."""
FEW = 0.25
"""The share of the last half of the trials that may be barred."""
GENES = {"x": {"low": 0.0, "high": 1.0}, "y": {"low": 0.0, "high": 1.0}}
_DIAGONAL = 2 - math.sqrt(0.6)  # leaves a triangle of area 0.3 beyond x + y


@dataclass(frozen=True)
class Edge:
    name: str
    margin: Callable[[float, float], float]
    """Negative where candidates are barred."""
    loss: Callable[[float, float], float]
    """0 at the best allowed point, and 1 at the worst."""
    constraint: bool = False
    """Whether a barred candidate reports a broken constraint rather than failing."""


def _towards_wall(x: float, y: float) -> float:
    return (0.7 - x + abs(y - 0.4)) / 1.3


def _towards_corner(x: float, y: float) -> float:
    return (_DIAGONAL - x - y + abs(x - y)) / _DIAGONAL


EDGES = (
    Edge("fails past a wall", lambda x, _: 0.7 - x, _towards_wall),
    Edge("fails past a diagonal", lambda x, y: _DIAGONAL - x - y, _towards_corner),
    Edge("infeasible past a wall", lambda x, _: 0.7 - x, _towards_wall, constraint=True),
)


def search(edge: Edge, strategy: str, seed: int) -> tuple[float, float]:
    """The best allowed loss, and the share of the last half of the trials that were barred."""
    losses: list[float] = []

    async def train(job: Job) -> None:
        x, y = job.config["x"], job.config["y"]
        margin, loss = edge.margin(x, y), edge.loss(x, y)
        losses.append(loss if margin >= 0 else math.inf)
        if margin < 0 and not edge.constraint:
            raise RuntimeError("too large")
        job.report(1, loss=loss, margin=margin)

    with tempfile.TemporaryDirectory() as folder:
        evo.search(
            GENES,
            train,
            metric="loss",
            direction="minimize",
            constraints={"margin": {"min": 0}} if edge.constraint else {},
            budget=TRIALS,
            strategy=strategy,
            workers=WORKERS,
            seed=seed,
            dir=folder,
            progress=False,
        )
    # A failure costs nothing here, so the budget may buy more trials than are counted.
    return min(losses[:TRIALS]), statistics.fmean(map(math.isinf, losses[TRIALS // 2 : TRIALS]))


def _row(edge: Edge, strategy: str, seeds: range) -> list[str]:
    gaps, barred = zip(*(search(edge, strategy, seed) for seed in seeds), strict=True)
    return [
        edge.name,
        strategy,
        f"{statistics.median(gaps):.2%} ({max(gaps):.2%})",
        f"{sum(gap <= NEAR for gap in gaps)} of {len(seeds)}",
        f"{statistics.median(barred):.0%} ({max(barred):.0%})",
        f"{sum(share < FEW for share in barred)} of {len(seeds)}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=seed_range, default=EXPERIMENT_SEEDS, help="such as 0-9")
    parser.add_argument("--methods", nargs="+", default=["ladder", "random"])
    args = parser.parse_args()
    header = [
        "space",
        "strategy",
        "gap to the optimum: median (worst)",
        f"within {NEAR:.0%}",
        f"barred of the last {TRIALS // 2}: median (worst)",
        f"under {FEW:.0%}",
    ]
    rows = [_row(edge, method, args.seeds) for edge in EDGES for method in args.methods]
    print(markdown.table(header, rows))


if __name__ == "__main__":
    main()
