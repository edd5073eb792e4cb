"""What Algorithm 1 cuts, saves and loses on real learning curves, beside Hyperband."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from benchmarks import markdown
from benchmarks.papers.hyperband import MpenasHyperband
from benchmarks.papers.setting import CURVES, PAPERS_RUNGS, available, simulation
from benchmarks.protocol import TableSearch
from benchmarks.simulation import open_table
from evo.strategies.base import Turn
from evo.strategies.mpenas.strategy import Generation, Mpenas

POPULATION = 25
BUDGET = 60
VARIANTS = {"Algorithm 1": Mpenas, "Hyperband": MpenasHyperband}


def report(data: Path, seeds: Sequence[int]) -> Iterator[str]:
    if not available([CURVES], data):
        return
    cuts = {name: pd.concat(_watch(name, seed, data) for seed in seeds) for name in VARIANTS}
    yield _by_rung(cuts["Algorithm 1"])
    header = ["schedule", "generations", "cut at an intermediate rung", "epochs saved"]
    header += ["true best lost", "mean points lost"]
    yield markdown.table(header, [[name, *_by_generation(cuts[name])] for name in cuts])


def _watch(variant: str, seed: int, data: Path) -> pd.DataFrame:
    """One row for each time that a generation's survivors were judged."""
    table = open_table(CURVES, data)
    finals = table.lookup.finals()
    rows = []

    class Watched(VARIANTS[variant]):
        def judge(self, generation: Generation, turn: Turn) -> Generation:
            after = super().judge(generation, turn)
            rivals, kept = (
                [self.history.candidates[index] for index in side.survivors]
                for side in (generation, after)
            )
            best, best_kept = (
                max(finals[table.space.row(c.key)] for c in side) for side in (rivals, kept)
            )
            rows.append(
                after.evidence
                | {"seed": seed, "generation": generation.number, "lost": best - best_kept}
                | {"to_full": after.rung == self.problem.full_epochs}
                | {"to_train_all": sum(self.problem.full_epochs - c.epoch for c in rivals)}
                | {"ordered": sum(max(0, after.rung - c.epoch) for c in kept)}
            )
            return after

    search = TableSearch(f"mpenas:population={POPULATION}", CURVES, seed)
    simulation(search, data, Watched, budget=BUDGET, rungs=list(PAPERS_RUNGS)).run()
    return pd.DataFrame(rows)


def _by_rung(cuts: pd.DataFrame) -> str:
    header = ["epoch", "visits", "MAE", "survivors", "range", "kept", "cut and climbed on"]
    header += ["cut and trained fully", "true best lost"]
    rows = []
    for epoch, visits in cuts.groupby("epoch"):
        cut = visits["kept"] < visits["rivals"]
        means = [f"{visits[name].mean():.1f}" for name in ("rivals", "range", "kept")]
        counts = [cut & ~visits["to_full"], cut & visits["to_full"], visits["lost"] > 0]
        rows.append([epoch, len(visits), f"{visits['mae'].mean():.2f}", *means, *map(sum, counts)])
    return markdown.table(header, rows)


def _by_generation(cuts: pd.DataFrame) -> list[object]:
    cuts = cuts.assign(on_curves=(cuts["epoch"] > 0) & (cuts["kept"] < cuts["rivals"]))
    generations = cuts.groupby(["seed", "generation"])
    saved = 1 - cuts["ordered"].sum() / generations["to_train_all"].first().sum()
    lost = generations["lost"].sum()
    on_curves = generations["on_curves"].any().mean()
    shares = [f"{share:.0%}" for share in (on_curves, saved, (lost > 0).mean())]
    return [len(generations), *shares, f"{lost.mean():.2f}"]
