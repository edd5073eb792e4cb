"""How often a search says that its leaders press on a bound, where it should and where not.

Each problem is made up from its seed: two to six genes of mixed kinds and weights, of which some
interact and some do nothing, with or without noise and rungs. Each is searched twice, with the
optimum of its first gene outside the range, and with every optimum in the range's middle half.
"""

import argparse
import math
import random
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import evo
from benchmarks import markdown
from benchmarks.arguments import seed_range
from evaluators import Job
from evo.reports.genes import GeneAdvice, gene_advice
from evo.store.database import snapshot
from evo.store.directory import RunDirectory
from evo.store.settings import read_stored

KINDS = (
    {"low": 1e-4, "high": 1e-1, "log": True},
    {"low": 2.0, "high": 6.0},
    {"low": 16, "high": 128},
)


@dataclass
class Problem:
    seed: int
    is_outside: bool

    def __post_init__(self) -> None:
        rng = random.Random(self.seed)
        self.genes = {f"gene{n}": rng.choice(KINDS) for n in range(rng.randint(2, 6))}
        self.optima = [rng.uniform(0.25, 0.75) for _ in self.genes]
        self.weights = [rng.choice([0, 1, 1]) * rng.uniform(0.3, 1) for _ in self.genes]
        self.weights[0] = rng.uniform(0.3, 1)
        self.side, beyond = rng.choice(["low", "high"]), rng.uniform(0.1, 0.6)
        if self.is_outside:
            self.optima[0] = -beyond if self.side == "low" else 1 + beyond
        self.coupling, self.power = rng.choice([0, 0.3]), rng.choice([0.5, 1])
        self.noise, self.epochs = rng.choice([0, 0.003, 0.01]), rng.choice([1, 9])
        self.budget = rng.choice([20, 40]) * (2 if self.epochs == 1 else 1)

    def __call__(self, job: Job) -> None:
        gaps = []
        for (name, gene), optimum, weight in zip(
            self.genes.items(), self.optima, self.weights, strict=True
        ):
            scale = math.log if gene.get("log") else float
            low, high, here = map(scale, (gene["low"], gene["high"], job.config[name]))
            gaps.append(math.sqrt(weight) * ((here - low) / (high - low) - optimum))
        final = (sum(gap**2 for gap in gaps) + self.coupling * gaps[0] * gaps[1]) ** self.power
        quirk = random.Random(job.key).gauss(0, 0.03)  # early epochs rank candidates imperfectly
        for epoch in job.epochs:
            luck = random.Random(f"{job.seed}/{epoch}").gauss(0, self.noise)
            job.report(epoch, loss=final + (1 + quirk) * (1 / epoch - 1 / self.epochs) + luck)

    def search(self, folder: Path, strategy: str) -> GeneAdvice:
        directory = RunDirectory(folder / f"{strategy}-{self.seed}-{self.is_outside}")
        if not directory.database.exists():
            settings = {"epochs": self.epochs, "budget": self.budget, "strategy": strategy}
            settings |= {"metric": "loss", "direction": "minimize", "seed": self.seed}
            evo.search(
                self.genes, self, dir=directory.path, backend="inline", progress=False, **settings
            )
        with snapshot(directory) as db:
            return gene_advice(db, read_stored(db), directory)


def count(folder: Path, strategy: str, seeds: range) -> list[str]:
    seen = Counter[str]()
    for seed in seeds:
        outside, inside = Problem(seed, is_outside=True), Problem(seed, is_outside=False)
        pressures = outside.search(folder, strategy).pressures
        seen["found"] += ("gene0", outside.side) in {(it.gene, it.side) for it in pressures}
        advice = inside.search(folder, strategy)
        seen["false"] += bool(advice.pressures)
        for name, weight in zip(inside.genes, inside.weights, strict=True):
            seen["matter" if weight else "idle"] += 1
            seen["matter, named" if weight else "idle, named"] += name in advice.idle
    return [
        strategy,
        *(f"{seen[name]} of {len(seeds)}" for name in ("found", "false")),
        *(f"{seen[f'{name}, named']} of {seen[name]}" for name in ("idle", "matter")),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=seed_range, default=range(40), help="such as 0-39")
    parser.add_argument("--strategies", nargs="+", default=["ladder", "random"])
    parser.add_argument("--keep", type=Path, help="a folder to keep the searches in, and reuse")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        rows = [count(args.keep or Path(scratch), name, args.seeds) for name in args.strategies]
    header = ["strategy", "advised, optimum outside", "advised, optimum inside"]
    print(markdown.table([*header, "idle genes named", "other genes named as idle"], rows))


if __name__ == "__main__":
    main()
