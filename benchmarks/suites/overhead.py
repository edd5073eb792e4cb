"""What the engine itself costs, with an evaluator that takes no time. Both sides use SQLite."""

import time
from collections.abc import Iterator, Mapping
from statistics import median
from typing import Any

import evo
from benchmarks import markdown
from benchmarks.continuous import suggest
from benchmarks.runs import Run, Suite, Trace, Traces, methods_in, scratch_folder, tasks_in
from evaluators import Job

JOBS = 1000
SAMPLERS = {"optuna-tpe": "TPESampler", "optuna-random": "RandomSampler"}
NUMBERS = [f"number{index}" for index in range(4)]
CHOICES = {f"choice{index}": ["a", "b", "c", "d", "e"] for index in range(2)}
GENES = {name: {"low": 0.0, "high": 1.0} for name in NUMBERS}
GENES |= {name: {"choices": choices} for name, choices in CHOICES.items()}


def loss(config: Mapping[str, Any]) -> float:
    distance = sum((config[name] - 0.3) ** 2 for name in NUMBERS)
    return float(distance + 0.1 * sum(config[name] != "c" for name in CHOICES))


def instant(job: Job) -> float:
    return loss(job.config)


def _our_seconds(strategy: str, workers: int, seed: int, folder: str) -> float:
    run = evo.search(
        GENES,
        instant,
        direction="minimize",
        strategy=strategy,
        budget=JOBS,
        workers=workers,
        seed=seed,
        dir=folder,
        progress=False,
    )
    return float(run.jobs["finished_s"].max() - run.jobs["started_s"].min())


def _optuna_seconds(sampler: str, workers: int, seed: int, folder: str) -> float:
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    storage = f"sqlite:///{folder}/study.db"
    study = optuna.create_study(
        storage=storage, sampler=getattr(optuna.samplers, sampler)(seed=seed)
    )
    started = time.perf_counter()
    study.optimize(lambda trial: loss(suggest(trial, GENES)), n_trials=JOBS, n_jobs=workers)
    return time.perf_counter() - started


class Overhead(Suite):
    tasks = ("1 worker", "4 workers")
    methods = ("ladder", "optuna-tpe", "random", "optuna-random")
    seeds = range(1)
    is_timed = True

    def search(self, run: Run) -> Trace:
        workers = int(run.task.split()[0])
        with scratch_folder() as folder:
            if sampler := SAMPLERS.get(run.method):
                return Trace([], [], _optuna_seconds(sampler, workers, run.seed, folder), JOBS)
            return Trace([], [], _our_seconds(run.method, workers, run.seed, folder), JOBS)

    def report(self, traces: Traces) -> Iterator[str]:
        def cell(method: str, task: str) -> str:
            runs = traces.get((method, task), {}).values()
            return f"{median(1e3 * run.seconds / run.jobs for run in runs):.1f}" if runs else ""

        tasks = tasks_in(traces)
        rows = [[method, *(cell(method, task) for task in tasks)] for method in methods_in(traces)]
        yield f"Milliseconds of wall time a job, over {JOBS:,} jobs:"
        yield markdown.table(["method", *tasks], rows)
