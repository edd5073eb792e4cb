"""What an Optuna study of 10,000 trials adds to a search's start, and to each decision."""

import argparse
import math
import multiprocessing
import random
import sqlite3
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

GENES, EPOCHS, DECISIONS = "abcd", 9, 100


def loss(config: dict[str, Any], epoch: int) -> float:
    return math.dist(list(config.values()), [0.2] * len(GENES)) + 1 / epoch


def write_study(path: Path, trials: int) -> None:
    """Random trials, of which most are pruned at their first report."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    storage = optuna.storages.RDBStorage("sqlite://")  # commits to disk would take far longer
    study, in_memory, rng = (
        optuna.create_study(storage=storage),
        optuna.create_study(),
        random.Random(0),
    )
    for _ in range(trials):
        params = {gene: rng.random() for gene in GENES}
        epochs = [1, 3, EPOCHS] if loss(params, 1) < 1.6 else [1]
        trial = optuna.trial.create_trial(
            state=optuna.trial.TrialState.COMPLETE
            if epochs[1:]
            else optuna.trial.TrialState.PRUNED,
            value=loss(params, epochs[-1]),
            params=params,
            distributions=dict.fromkeys(GENES, optuna.distributions.FloatDistribution(0, 1)),
            intermediate_values={epoch: loss(params, epoch) for epoch in epochs},
        )
        study.add_trial(trial)
        in_memory.add_trial(trial)
    attrs = ("number", "value", "params", "state", "intermediate_values")
    in_memory.trials_dataframe(attrs).to_csv(path.with_suffix(".csv"))
    with closing(sqlite3.connect(path)) as file:
        storage.engine.raw_connection().backup(file)


def timed(sources: list[Path], scratch: Path) -> list[tuple[float, float]]:
    """CPU and wall seconds: from the first import to the first job, and for each job after it."""
    marks = [(time.process_time(), time.perf_counter())]
    import evo

    space = {gene: {"low": 0.0, "high": 1.0} for gene in GENES}
    given = [{"path": path, "direction": "minimize"} for path in sources]
    keys: dict[str, Any] = {"direction": "minimize", "epochs": EPOCHS, "budget": DECISIONS}
    with (
        TemporaryDirectory(dir=scratch) as folder,
        evo.Study(space, dir=folder, warm_start=given, **keys) as study,
    ):
        for number in range(DECISIONS + 1):
            job = study.ask()
            assert job
            if number in (0, DECISIONS):
                marks.append((time.process_time(), time.perf_counter()))
            study.tell(job, loss(job.config, job.epochs[-1]))
    (cpu_0, wall_0), (cpu_1, wall_1), (cpu_2, wall_2) = marks
    each = ((cpu_2 - cpu_1) / DECISIONS, (wall_2 - wall_1) / DECISIONS)
    return [(cpu_1 - cpu_0, wall_1 - wall_0), each]


def main() -> None:
    # They load scipy, which the timed processes must pay for themselves.
    from benchmarks import markdown
    from benchmarks.cache import RESULTS

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=10_000)
    trials = parser.parse_args().trials
    RESULTS.mkdir(exist_ok=True)
    path, rows = RESULTS / f"optuna-{trials}.db", []
    if not path.exists():
        write_study(path, trials)
    anew = multiprocessing.get_context("spawn")
    for name, sources in {"none": [], "SQLite": [path], "CSV": [path.with_suffix(".csv")]}.items():
        with ProcessPoolExecutor(1, anew) as pool:
            start, each = pool.submit(timed, sources, RESULTS).result()
        rows.append([name, *(f"{s:.1f}" for s in start), *(f"{1000 * s:.0f}" for s in each)])
    print(markdown.table(["source", "start, CPU s", "wall s", "a job, CPU ms", "wall ms"], rows))


if __name__ == "__main__":
    main()
