"""`ladder` beside `random` on examples/fashion_mnist, at equal wall time, by test accuracy.

A seed's two searches run at the same time, with one worker each, so both see the same load.
"""

import argparse
import json
import os
import tempfile
import tomllib
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import pandas as pd

import evo
from benchmarks.runs import ROOT, SCRATCH
from evo.cli.model import export_best
from evo.store.directory import RunDirectory

EXAMPLE = tomllib.loads((ROOT / "examples" / "fashion_mnist" / "search.toml").read_text("utf-8"))
STRATEGIES = ("ladder", "random")


def search(strategy: str, seed: int, seconds: float) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as folder:
        run = evo.search(
            EXAMPLE["space"],
            EXAMPLE["evaluator"],
            **EXAMPLE["search"] | {"budget": None, "time": seconds},
            strategy=strategy,
            seed=seed,
            workers=1,
            dir=Path(folder, "run"),
            progress=False,
        )
        result = {"strategy": strategy, "seed": seed, "spent": run.spent}
        if run.best is None:
            return result
        card = export_best(RunDirectory(run.dir), Path(folder, "model"))
        return result | {split: scores["acc"] for split, scores in card.scores.items()}


def race(seed: int, seconds: float) -> list[dict[str, object]]:
    """It is kept in build/benchmarks/fashion_mnist. Delete that after changing the code."""
    path = SCRATCH / "fashion_mnist" / f"{seed}-{seconds:g}.json"
    if not path.exists():
        with ProcessPoolExecutor(len(STRATEGIES), get_context("spawn")) as processes:
            results = list(processes.map(partial(search, seed=seed, seconds=seconds), STRATEGIES))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(results))
    return json.loads(path.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=150)
    args = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"  # or each worker would take every core
    try:
        runs = pd.DataFrame(run for seed in range(args.seeds) for run in race(seed, args.seconds))
    except evo.InputError as error:
        print(f"Skipped: {error}")
        return
    table = runs.pivot(index="seed", columns="strategy")
    print(pd.concat([table, table.agg(["mean", "std"])]).round(2).to_string())


if __name__ == "__main__":
    main()
