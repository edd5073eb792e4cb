"""Choose Optuna's pruner for each live task, on recorded trainings of it.

Live searches are too slow and too noisy to tell pruners apart. So this trains random configurations
once, and replays Optuna on them for the CPU time that a live search has.
"""

import statistics
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import optuna

from benchmarks import markdown
from benchmarks.arguments import data_parser
from benchmarks.continuous import suggest
from benchmarks.live.data import write_arrays
from benchmarks.live.optuna_search import PRUNERS
from benchmarks.live.tasks import TASKS, WORKERS, Task
from benchmarks.runs import SCRATCH, Trace, scratch_folder

ROWS = 120
SEEDS = range(100, 112)
START_UP_SECONDS = 3


@dataclass(frozen=True)
class Recording:
    points: np.ndarray
    losses: np.ndarray
    """By row and epoch, as are the seconds."""
    seconds: np.ndarray


def _point(task: Task, config: Mapping[str, Any]) -> list[float]:
    """In the unit cube."""
    point = []
    for name, gene in task.genes.items():
        if "choices" in gene:
            point += [0.5 * (choice == config[name]) for choice in gene["choices"]]
        else:
            scale = np.log if gene["log"] else np.asarray
            low, value, high = scale([gene["low"], config[name], gene["high"]])
            point.append((value - low) / (high - low))
    return point


def _record(name: str, data: Path) -> Recording:
    task = TASKS[name]
    path = SCRATCH / f"live-{name}.npz"
    if not path.exists():
        study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
        configs = [suggest(study.ask(), task.genes) for _ in range(ROWS)]
        losses, seconds = np.zeros((2, ROWS, task.epochs))
        with scratch_folder() as folder:
            write_arrays(name, data, arrays := Path(folder, "arrays.npz"))
            task.load()(arrays, configs[0], 0, task.epochs, None).epoch(1)  # For its imports.
            for row, config in enumerate(configs):
                began = time.process_time()
                training = task.load()(arrays, config, row, task.epochs, None)
                for epoch in range(task.epochs):
                    losses[row, epoch] = training.epoch(epoch + 1)
                    seconds[row, epoch] = time.process_time() - began
        np.savez(path, points=[_point(task, c) for c in configs], losses=losses, seconds=seconds)
    return Recording(**np.load(path))


def _rank(task: Task, recording: Recording, pruner: str, seed: int) -> float:
    """Of the best fully trained row, halfway and at the end, as a geometric mean.

    A proposal moves to the nearest untried row.
    """
    study = optuna.create_study(
        study_name=f"seed {seed}",
        sampler=optuna.samplers.TPESampler(seed=seed),
        pruner=PRUNERS[pruner](task.epochs),
    )
    finals = np.nan_to_num(recording.losses[:, -1], nan=np.inf)
    untried, spent, results = list(range(ROWS)), 0.0, []
    allowed = WORKERS * (task.seconds - START_UP_SECONDS)
    while untried and spent < allowed:
        trial = study.ask()
        gaps = recording.points[untried] - _point(task, suggest(trial, task.genes))
        row = untried.pop(int(np.argmin((gaps**2).sum(axis=1))))
        for epoch, loss in enumerate(recording.losses[row], 1):
            trial.report(loss, epoch)
            if epoch < task.epochs and trial.should_prune():
                break
        spent += recording.seconds[row, epoch - 1]
        if epoch < task.epochs:
            study.tell(trial, state=optuna.trial.TrialState.PRUNED)
        else:
            study.tell(trial, finals[row])
            results.append((spent, finals[row]))
    trace = Trace([at for at, _ in results], [loss for _, loss in results])
    bests = [trace.best_at(allowed / 2), trace.best_at(allowed)]
    return statistics.geometric_mean(int((finals < best).sum()) + 1 for best in bests)


def main() -> None:
    parser = data_parser(__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    args = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    rows = []
    for name in args.tasks:
        task, recording = TASKS[name], _record(name, args.data)
        ranks = ([_rank(task, recording, pruner, seed) for seed in SEEDS] for pruner in PRUNERS)
        means = [f"{statistics.geometric_mean(by_seed):.1f}" for by_seed in ranks]
        rows.append([name, f"{recording.seconds[:, -1].mean():.2f}", *means])
    print(f"The rank among {ROWS} recorded trainings, as a geometric mean of {len(SEEDS)} seeds.\n")
    print(markdown.table(["task", "seconds a training", *PRUNERS], rows))


if __name__ == "__main__":
    main()
