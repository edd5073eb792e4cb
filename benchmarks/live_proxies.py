"""What a proxy gains on real workers: a perfect one, a useless one, and none.

The workers sleep in place of training, and answer from a table of NAS-Bench-201. A score takes a
tenth of a training's time.
"""

import math
import random
import time
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import evo
from benchmarks import markdown
from benchmarks.arguments import available, data_parser, seed_range
from benchmarks.cache import scratch_folder
from benchmarks.catalogue import CATALOGUE, read_finals, read_frame
from benchmarks.protocol import REPORTING_SEEDS
from evaluators.job import Job

TABLE = CATALOGUE["nb201-cifar100"]
BUDGET, WORKERS = 25, 2
TRAINING_SECONDS, SCORE_SHARE = 0.3, 0.1
PROXIES = ("none", "perfect", "useless")


class Outcome(NamedTuple):
    rank: int
    trained: int
    scored: int
    trained_after_scoring: int


def _sleep_and_note(seconds: float, notes: Path, job: Job) -> None:
    time.sleep(seconds)
    with notes.open("a", encoding="utf-8") as file:
        file.write(f"{job.key}\n")


def train(finals: Mapping[str, float], folder: Path, job: Job) -> float:
    _sleep_and_note(TRAINING_SECONDS, folder / "trained", job)
    return finals[job.config["arch"]]


def score(scores: Mapping[str, float], folder: Path, job: Job) -> dict[str, float]:
    _sleep_and_note(SCORE_SHARE * TRAINING_SECONDS, folder / "scored", job)
    return {"proxy": scores[job.config["arch"]]}


def search(data: Path, proxy: str, seed: int) -> Outcome:
    values = read_finals(TABLE, data)
    finals = dict(zip(read_frame(TABLE, data)["arch"], values.tolist(), strict=True))
    rng = random.Random(seed)
    scores = finals if proxy == "perfect" else {arch: rng.random() for arch in finals}
    with scratch_folder() as name:
        folder = Path(name)
        notes = folder / "trained", folder / "scored"
        for path in notes:
            path.touch()
        best = evo.search(
            TABLE.space,
            partial(train, finals, folder),
            proxies=None if proxy == "none" else partial(score, scores, folder),
            direction=TABLE.direction,
            budget=BUDGET,
            workers=WORKERS,
            seed=seed,
            dir=folder / "run",
            progress=False,
        ).best
        trained, scored = (set(path.read_text(encoding="utf-8").split()) for path in notes)
    rank = int((values > best.value).sum()) + 1
    return Outcome(rank, len(trained), len(scored), len(trained & scored))


def _row(proxy: str, outcomes: Mapping[str, list[Outcome]]) -> list[str]:
    logs, without = (np.log([o.rank for o in outcomes[name]]) for name in (proxy, "none"))
    ratio = "" if proxy == "none" else markdown.ratio(logs - without)
    _, trained, scored, both = np.mean(outcomes[proxy], axis=0)
    share = SCORE_SHARE * scored / (SCORE_SHARE * scored + trained)
    counts = [f"{trained:.1f}", f"{both:.1f}", f"{share:.0%}"]
    return [proxy, f"{math.exp(logs.mean()):.1f}", ratio, *counts]


def main() -> None:
    parser = data_parser(__doc__)
    parser.add_argument("--seeds", type=seed_range, default=REPORTING_SEEDS, help="such as 0-9")
    parser.add_argument("--at-once", type=int, default=2, help="searches that run side by side")
    args = parser.parse_args()
    if not available([TABLE], args.data):
        return
    with ProcessPoolExecutor(args.at_once) as pool:
        outcomes = {p: list(pool.map(partial(search, args.data, p), args.seeds)) for p in PROXIES}
    print(f"{TABLE.name}, a budget of {BUDGET}, {WORKERS} workers and {len(args.seeds)} seeds.\n")
    header = ["proxy", "rank", "over that with none (95%)", "trained", "of them scored"]
    print(markdown.table([*header, "time in scores"], [_row(p, outcomes) for p in PROXIES]))


if __name__ == "__main__":
    main()
