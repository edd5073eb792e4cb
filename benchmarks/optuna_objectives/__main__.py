"""Optuna objectives under both tools, for equal wall time. Each search has a core to itself.

A seed's two searches run at the same moment, since a shared machine's speed drifts.
"""

import argparse
import itertools
import json
import math
import os
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from benchmarks import markdown
from benchmarks.arguments import seed_range
from benchmarks.cache import RESULTS, ROOT, scratch_folder, source_digest
from benchmarks.live.__main__ import Results, best_by, median_by, seconds_to
from benchmarks.optuna_objectives.data import FOLDER
from benchmarks.optuna_objectives.tasks import TASKS

HERE = Path(__file__).parent
OURS = ("inline", "process")


class Search(NamedTuple):
    side: str
    name: str
    seed: int

    @property
    def kept(self) -> Path:
        """For `--cached`, until the objective changes."""
        version = source_digest([HERE / f"{TASKS[self.name].module}.py", HERE / "data.py"])
        return RESULTS / HERE.name / self.side / f"{self.name}-{self.seed}-{version}.json"

    def run(self, core: int) -> None:
        task = TASKS[self.name]
        with scratch_folder() as folder:
            began = time.time()
            arguments = map(str, (*self, folder, began + task.seconds))
            program = [sys.executable, "-m", f"{__package__}.search", *arguments]
            command = ["taskset", "--cpu-list", str(core), *program]
            with subprocess.Popen(command, cwd=ROOT, start_new_session=True) as process:
                try:
                    with suppress(subprocess.TimeoutExpired):
                        if process.wait(task.seconds):
                            raise SystemExit(f"{self} failed")
                finally:
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)
            time.sleep(0.1)  # Our workers' guardians end them.
            Path(folder, "results.txt").touch()
            lines = Path(folder, "results.txt").read_text(encoding="utf-8").splitlines()
        results = [(float(at) - began, task.sign * float(v)) for at, v in map(str.split, lines)]
        results = [(at, loss) for at, loss in results if at <= task.seconds]
        self.kept.parent.mkdir(parents=True, exist_ok=True)
        self.kept.write_text(json.dumps({"trials": len(results), "gains": [*_gains(results)]}))

    def read(self) -> dict:
        return json.loads(self.kept.read_bytes())


def _gains(results: Results) -> Iterator[tuple[float, float]]:
    best = math.inf
    for at, loss in results:
        if loss < best:
            yield at, (best := loss)


def run_side_by_side(pair: Sequence[Search]) -> None:
    """The sides swap cores from seed to seed."""
    cores = sorted(os.sched_getaffinity(0))[:2]
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(Search.run, pair, cores[::-1] if pair[0].seed % 2 else cores))


def _row(side: str, name: str, seeds: Sequence[int]) -> list[object]:
    task = TASKS[name]
    own, rival = ([Search(s, name, seed).read() for seed in seeds] for s in (side, "optuna"))

    def summary(runs: Sequence[dict]) -> str:
        finals = [task.sign * best_by(run["gains"], task.seconds) for run in runs]
        trials = statistics.median(run["trials"] for run in runs)
        figures = (statistics.median(finals), min(finals), max(finals))
        return "{:.4g} ({:.4g} to {:.4g})".format(*figures) + f"; {trials:.0f}"

    target = median_by([run["gains"] for run in rival], task.seconds)
    reached = seconds_to([run["gains"] for run in own], target)
    return [
        f"{name} ({task.direction})",
        task.seconds,
        summary(own),
        summary(rival),
        f"{reached:.1f}" if math.isfinite(reached) else "never",
        markdown.verdict(reached <= task.seconds),
        markdown.verdict(reached <= task.seconds / 2),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", type=seed_range, default=range(10))
    parser.add_argument("--backend", choices=OURS, default=OURS[0])
    parser.add_argument("--cached", action="store_true", help="keep the pairs that have finished")
    args = parser.parse_args()
    if not FOLDER.is_dir():
        print(f"Skipped: there is no {FOLDER}; install dataset-fashion-mnist.", file=sys.stderr)
        return
    if len(os.sched_getaffinity(0)) < 2:
        raise SystemExit("It needs two cores that do nothing else.")
    for seed, name in itertools.product(args.seeds, args.tasks):
        pair = [Search(side, name, seed) for side in (args.backend, "optuna")]
        if not (args.cached and all(search.kept.exists() for search in pair)):
            run_side_by_side(pair)
    header = ["objective", "seconds", "ours", "Optuna's", "we reach Optuna's at"]
    rows = [_row(args.backend, name, args.seeds) for name in args.tasks]
    print("The best finished trial: median (range); and the median number of such trials.\n")
    print(markdown.table([*header, "as good", "in half the time"], rows))


if __name__ == "__main__":
    main()
