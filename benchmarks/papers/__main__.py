"""The papers' experiments: python -m benchmarks.papers [NAME ...]."""

import argparse
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks.arguments import seed_range
from benchmarks.papers import algorithm1, hotnas, mpenas, predictors

EXPERIMENT_SEEDS, TEN_SEEDS = range(20), range(10)
EXPERIMENTS = {
    "nb201": (mpenas.nb201, TEN_SEEDS),
    "transnas": (mpenas.transnas, TEN_SEEDS),
    "algorithm1": (algorithm1.report, TEN_SEEDS),
    "proxies": (predictors.proxies_alone, EXPERIMENT_SEEDS),
    "surrogates": (predictors.surrogates, TEN_SEEDS),
    "hotnas": (hotnas.against_baselines, EXPERIMENT_SEEDS),
    "ablation": (hotnas.ablation, EXPERIMENT_SEEDS),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help=f"by default all of {', '.join(EXPERIMENTS)}")
    add("--data", type=Path, default=Path("../shared"), help="the folder that holds tables/")
    add("--seeds", type=seed_range, help="such as 0-9; by default the reporting seeds")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in EXPERIMENTS]:
        parser.error(f"{unknown[0]!r} is not one of {', '.join(EXPERIMENTS)}")
    for name in args.names or EXPERIMENTS:
        experiment, seeds = EXPERIMENTS[name]
        seeds = args.seeds or seeds
        print(f"## {name}, seeds {seeds[0]}-{seeds[-1]}\n", flush=True)
        with threadpool_limits(1):
            for text in experiment(args.data, seeds):
                print(text, end="\n\n", flush=True)


if __name__ == "__main__":
    main()
