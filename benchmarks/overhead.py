"""What the engine itself costs: time a job beside Optuna's, its growth, and how busy workers are.

The first and the last are wall times, so run it on a quiet machine.
"""

import argparse
import random
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

import evo
from benchmarks import markdown, ours, workload
from benchmarks.arguments import available, data_parser
from benchmarks.cache import ROOT, scratch_folder
from benchmarks.catalogue import CATALOGUE
from benchmarks.methods import NO_PEERS, PEERS_PYTHON
from benchmarks.protocol import Run
from evaluators.job import Job
from evo.store.directory import RunDirectory
from evo.store.reading import read_trainings

RIVALS = {"random": ("RandomSampler", 1 / 5), "ladder": ("TPESampler", 1 / 3)}
"""Each strategy's counterpart in Optuna, and the share of its time that ours may take."""
MOST_GROWTH = 2
LEAST_BUSY = 0.95
GROWTH_TABLE = CATALOGUE["nb201-cifar10"]


def instant(job: Job) -> float:
    return workload.loss(job.config)


def sleep_a_second(job: Job) -> None:
    began = time.time()
    time.sleep(random.Random(job.seed).uniform(0.8, 1.2))
    epoch = job.epochs[-1]
    job.report(epoch, value=workload.loss(job.config) + 1 / epoch, began=began, ended=time.time())


def _finished_jobs(evaluator: Callable[[Job], Any], **settings: Any) -> list[dict[str, Any]]:
    genes: dict[str, Any] = {name: {"low": 0.0, "high": 1.0} for name in workload.NUMBERS}
    genes |= {name: {"choices": choices} for name, choices in workload.CHOICES.items()}
    with scratch_folder() as folder:
        evo.search(genes, evaluator, direction="minimize", dir=folder, progress=False, **settings)
        return [job for job in read_trainings(RunDirectory.at(folder)) if job["status"] == "done"]


def _our_seconds(strategy: str, jobs: int, workers: int) -> float:
    done = _finished_jobs(instant, strategy=strategy, budget=jobs, workers=workers)
    span = max(job["finished_s"] for job in done) - min(job["started_s"] for job in done)
    return float(span / len(done))


def _optuna_seconds(sampler: str, jobs: int, workers: int) -> float:
    with scratch_folder() as folder:
        arguments = [sampler, str(jobs), str(workers), f"{folder}/study.db"]
        command = [str(PEERS_PYTHON), "-m", "benchmarks.peers.optuna_overhead", *arguments]
        return float(subprocess.check_output(command, cwd=ROOT))


def time_a_job(args: argparse.Namespace) -> str:
    if not PEERS_PYTHON.exists():
        return f"Skipped: {NO_PEERS}."
    rows = []
    for strategy, (sampler, most) in RIVALS.items():
        for workers in (1, 4):
            own = _our_seconds(strategy, args.jobs, workers)
            rival = _optuna_seconds(sampler, args.jobs, workers)
            figures = [f"{1e3 * own:.2f}", f"{1e3 * rival:.2f}", f"{own / rival:.2f}"]
            verdict = [f"at most {most:.2f}", markdown.verdict(own / rival <= most)]
            rows.append([f"{strategy} / {sampler}", workers, *figures, *verdict])
    header = ["ours / Optuna's", "workers", "our ms", "Optuna's ms", "ratio", "target", "holds"]
    return (
        f"Wall time over {args.jobs:,} instant jobs, both on SQLite, from the first job's start. "
        "Our workers are processes; Optuna's are threads.\n\n" + markdown.table(header, rows)
    )


def _decision_seconds(strategy: str, marks: list[int], data: Path) -> list[float]:
    """CPU time a job, fits included, over the jobs within a tenth of each mark."""
    run = Run(strategy, GROWTH_TABLE, seed=0, horizon=2 * max(marks))
    simulation = ours.start(run, data)
    scheduler = simulation.scheduler

    def advance_to(jobs: int) -> float:
        while scheduler.jobs < jobs:
            if not simulation.step():
                raise SystemExit(f"{GROWTH_TABLE.name} is used up after {jobs} jobs: lower --jobs")
            scheduler.take_rows()
        return time.process_time()

    seconds = []
    with threadpool_limits(1):
        for mark in marks:
            first, last = mark - mark // 10, mark + mark // 10
            started = advance_to(first)
            seconds.append((advance_to(last) - started) / (last - first))
    return seconds


def decision_growth(args: argparse.Namespace) -> str:
    if not available([GROWTH_TABLE], args.data):
        return f"Skipped: it needs {GROWTH_TABLE.file}."
    marks = [args.jobs, 10 * args.jobs]
    rows = []
    for strategy in RIVALS:
        early, late = _decision_seconds(strategy, marks, args.data)
        figures = [f"{1e3 * early:.2f}", f"{1e3 * late:.2f}", f"{late / early:.2f}"]
        verdict = [f"at most {MOST_GROWTH}", markdown.verdict(late / early <= MOST_GROWTH)]
        rows.append([strategy, *figures, *verdict])
    header = ["strategy", *(f"ms at {mark:,} jobs" for mark in marks), "ratio", "target", "holds"]
    return f"CPU time a job on {GROWTH_TABLE.name}, fits included.\n\n" + markdown.table(
        header, rows
    )


def busy_share(spells: list[list[tuple[float, float]]]) -> tuple[float, float]:
    """From each worker's (began, ended) spells: the share, and the seconds that it covers.

    These run from when the last worker first began to when the first one last ended.
    """
    start = max(min(began for began, _ in worker) for worker in spells)
    end = min(max(ended for _, ended in worker) for worker in spells)
    busy = sum(max(min(ended, end) - max(began, start), 0) for w in spells for began, ended in w)
    return busy / (len(spells) * (end - start)), end - start


def busy_workers(args: argparse.Namespace) -> str:
    by_worker = defaultdict(list)
    for job in _finished_jobs(sleep_a_second, epochs=27, time=args.seconds, workers=args.workers):
        by_worker[job["worker"]].append((job["began"], job["ended"]))
    if len(by_worker) < args.workers or min(map(len, by_worker.values())) < 3:
        return "Not measured: some workers had hardly started by the end. Raise --seconds."
    share, seconds = busy_share(list(by_worker.values()))
    verdict = [f"at least {LEAST_BUSY:.0%}", markdown.verdict(share >= LEAST_BUSY)]
    row = [args.workers, f"{seconds:.0f}", f"{share:.1%}", *verdict]
    return (
        "`ladder` with jobs that sleep for about a second, timed inside the evaluator once every "
        "worker has started.\n\n"
        + markdown.table(["workers", "seconds", "busy", "target", "holds"], [row])
    )


PARTS = {
    "job": ("Time a job", time_a_job),
    "growth": ("Decisions as the search grows", decision_growth),
    "busy": ("Busy workers", busy_workers),
}


def main() -> None:
    parser = data_parser(__doc__)
    add = parser.add_argument
    add("--parts", nargs="+", choices=PARTS, default=PARTS)
    add("--jobs", type=int, default=1000, help="growth is measured here and at ten times as many")
    add("--workers", type=int, default=32, help="of the busy part")
    add("--seconds", type=float, default=60, help="of the busy part")
    args = parser.parse_args()
    if args.jobs < 10:
        parser.error("--jobs must be at least 10")
    for part in args.parts:
        title, measure = PARTS[part]
        print(f"## {title}", measure(args), sep="\n\n", end="\n\n", flush=True)


if __name__ == "__main__":
    main()
