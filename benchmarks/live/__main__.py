"""Live searches beside Optuna's, for equal wall time. It needs two cores that do nothing else."""

import compileall
import itertools
import json
import math
import os
import signal
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from benchmarks import markdown
from benchmarks.arguments import data_parser, seed_range
from benchmarks.cache import RESULTS, ROOT, digest, scratch_folder
from benchmarks.live.data import IMAGES, write_arrays
from benchmarks.live.tasks import TASKS, Search
from benchmarks.protocol import REPORTING_SEEDS

SIDES = ("our", "optuna")
PACKAGES = ("evo", "evaluators", "fidelity", "benchmarks/live")

Results = Sequence[tuple[float, float]]
"""A search's full trainings: the seconds after its launch at which each ended, and its loss."""


def launch(side: str, name: str, seed: int, arrays: Path) -> Results:
    seconds = TASKS[name].seconds
    with scratch_folder() as folder:
        began = time.time()
        arguments = [name, str(seed), str(arrays), folder, str(began + seconds)]
        command = [sys.executable, "-m", f"benchmarks.live.{side}_search", *arguments]
        with subprocess.Popen(command, cwd=ROOT, start_new_session=True) as process:
            try:
                if process.wait(seconds):
                    raise SystemExit(f"{side}_search failed on {name}, with seed {seed}")
            except subprocess.TimeoutExpired:
                pass
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        time.sleep(0.2)  # Our workers' guardians end them.
        path = Search.from_arguments(arguments).results
        lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    results = [(float(ended) - began, float(loss)) for ended, loss in map(str.split, lines)]
    return [(ended, loss) for ended, loss in results if ended <= seconds and math.isfinite(loss)]


def _both_sides(name: str, seed: int, arrays: Path, version: str) -> dict[str, Results]:
    """They are run and kept as a pair, so that a slow spell of the machine falls on both."""
    kept = RESULTS / "live" / f"{name}-{seed}-{version}.json"
    if not kept.exists():
        order = SIDES[:: -1 if seed % 2 else 1]
        pair = {side: launch(side, name, seed, arrays) for side in order}
        kept.parent.mkdir(exist_ok=True)
        kept.write_text(json.dumps(pair), encoding="utf-8")
    return json.loads(kept.read_bytes())


def best_by(results: Results, seconds: float) -> float:
    return min((loss for ended, loss in results if ended <= seconds), default=math.inf)


def median_by(searches: Sequence[Results], seconds: float) -> float:
    return statistics.median(best_by(results, seconds) for results in searches)


def seconds_to(searches: Sequence[Results], loss: float) -> float:
    """When the median over the searches first is that good."""
    moments = sorted(ended for results in searches for ended, _ in results)
    return next((moment for moment in moments if median_by(searches, moment) <= loss), math.inf)


def _row(name: str, own: Sequence[Results], rival: Sequence[Results]) -> list[object]:
    seconds = TASKS[name].seconds

    def summary(searches: Sequence[Results]) -> str:
        finals = [best_by(results, seconds) for results in searches]
        return f"{statistics.median(finals):.4f} ({min(finals):.4f} to {max(finals):.4f})"

    reached = seconds_to(own, median_by(rival, seconds))
    return [
        f"{name} ({TASKS[name].pruner})",
        seconds,
        len(own),
        summary(own),
        summary(rival),
        " / ".join(f"{seconds_to(side, sys.float_info.max):.1f}" for side in (own, rival)),
        f"{reached:.1f}" if math.isfinite(reached) else "never",
        markdown.verdict(reached <= seconds),
        markdown.verdict(reached <= seconds / 2),
    ]


def main() -> None:
    parser = data_parser(__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", type=seed_range, default=REPORTING_SEEDS[:10])
    args = parser.parse_args()
    if "cnn" in args.tasks and not (args.data / IMAGES).exists():
        print(f"Skipped cnn: there is no {args.data / IMAGES}; see --data.", file=sys.stderr)
        args.tasks.remove("cnn")
    for package in PACKAGES:  # as pip has done for Optuna
        compileall.compile_dir(ROOT / package, quiet=1)
    version = digest(*(f.read_bytes() for p in PACKAGES for f in sorted((ROOT / p).rglob("*.py"))))
    searches: dict[tuple[str, str], list[Results]] = defaultdict(list)
    with scratch_folder() as folder:
        arrays = {name: Path(folder, f"{name}.npz") for name in args.tasks}
        for name, path in arrays.items():
            write_arrays(name, args.data, path)
        for seed, name in itertools.product(args.seeds, args.tasks):
            for side, results in _both_sides(name, seed, arrays[name], version).items():
                searches[name, side].append(results)
    rows = [_row(name, *(searches[name, side] for side in SIDES)) for name in args.tasks]
    header = ["task (pruner)", "seconds", "seeds", "our loss", "Optuna's"]
    header += ["first result at, ours / Optuna's", "we reach Optuna's at"]
    print("The best fully trained validation loss: median (range).\n")
    print(markdown.table([*header, "as good", "in half the time"], rows))


if __name__ == "__main__":
    main()
