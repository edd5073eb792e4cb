"""The ray backend beside the process backend: scaling, time a job, and moving a checkpoint.

Ray runs as two nodes on loopback. All figures are wall times, so run it on a quiet machine.
"""

import os
import random
import statistics
import time
from contextlib import chdir
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import anyio

import evo
from benchmarks import markdown
from benchmarks.loopback import LoopbackCluster, Unavailable, isolated
from benchmarks.runs import scratch_folder
from evaluators.job import Job, JobSpec
from evaluators.settings import Context, FunctionSettings
from evo.backends import backend_class
from evo.backends.base import Slot, WorkerSetup
from evo.backends.runner import EvaluatorSpec
from evo.core.messages import Assignment, Checkpoint, JobUpdate, Reported, Saved
from evo.store.checkpoints import CheckpointFolders
from evo.store.directory import RunDirectory
from evo.store.reading import read_trainings

SLOTS = 16
LEAST_SPEED_UP = 12
JOBS_A_SLOT = 15
INSTANT_JOBS = 300
CHECKPOINT_MB = 100
MOVES = 5


def sleep_about_two_seconds(arrivals: Path, slots: int, job: Job) -> dict[str, float]:
    """No job begins until every slot has started, so that start-up is timed apart."""
    (arrivals / str(os.getpid())).touch()
    while len(os.listdir(arrivals)) < slots:
        time.sleep(0.05)
    began, seconds = time.time(), random.Random(job.seed).uniform(1.8, 2.2)
    time.sleep(seconds)
    return {"value": seconds, "began": began}


def instant(job: Job) -> float:
    return time.time()


def save_a_big_checkpoint(job: Job) -> None:
    job.report(job.epochs[0], value=0, began=time.time())
    weights = os.urandom(CHECKPOINT_MB * 10**6)
    with job.save() as folder:
        (folder / "weights").write_bytes(weights)
        written = time.time()
    job.report(job.epochs[0], written=written)


class Bench:
    def __init__(self, backend: str, options: dict[str, Any], folder: Path) -> None:
        self._backend = backend
        self._options = options
        self._folder = folder

    def figures(self) -> dict[str, float]:
        (one, _), (many, start) = self._work_a_second(1), self._work_a_second(SLOTS)
        times = [job["value"] for job in self._search(instant, 1, INSTANT_JOBS)]
        saving, loading = anyio.run(self._move_checkpoints)
        return {
            f"work of {SLOTS} slots, in that of one": many / one,
            f"seconds until all {SLOTS} have started": start,
            "ms a job, on one slot": 1000 * (max(times) - min(times)) / (len(times) - 1),
            f"seconds to save {CHECKPOINT_MB} MB on the coordinator's disk": saving,
            f"seconds to hand {CHECKPOINT_MB} MB to a job": loading,
        }

    def _work_a_second(self, slots: int) -> tuple[float, float]:
        """Seconds slept a second, from the first job's start to the last's end; and start-up."""
        with TemporaryDirectory() as arrivals:
            called = time.time()
            evaluator = partial(sleep_about_two_seconds, Path(arrivals), slots)
            jobs = self._search(evaluator, slots, JOBS_A_SLOT * slots)
        began = min(job["began"] for job in jobs)
        ended = max(job["began"] + job["value"] for job in jobs)
        return sum(job["value"] for job in jobs) / (ended - began), began - called

    def _search(self, evaluator: Any, workers: int, jobs: int) -> list[dict[str, Any]]:
        with TemporaryDirectory(dir=self._folder) as run:
            evo.search(
                {"x": {"low": 0.0, "high": 1.0}},
                evaluator,
                direction="maximize",
                strategy="random",
                budget=jobs,
                workers=workers,
                backend=self._backend,
                options={self._backend: self._options},
                dir=run,
                progress=False,
            )
            return list(read_trainings(RunDirectory.at(run)))

    async def _move_checkpoints(self) -> tuple[float, float]:
        """The medians, with hashing and flushing included."""
        context = Context(None, frozenset(), "value", MOVES + 1, frozenset())
        evaluator_spec = EvaluatorSpec(FunctionSettings(function=save_a_big_checkpoint), context)
        kind, checkpoints = backend_class(self._backend), CheckpointFolders(self._folder)
        options = kind.Options(**self._options)
        backend = kind(WorkerSetup(evaluator_spec, Path.cwd(), checkpoints, 1, None, None, options))
        async with backend.opened():
            slot, checkpoint, timings = backend.new_slot(0), None, []
            for epoch in range(1, MOVES + 2):
                checkpoint, *seconds = await _timed_epoch(slot, epoch, checkpoint)
                timings.append(seconds)
            await slot.aclose()
        saving, loading = map(statistics.median, zip(*timings[1:], strict=True))
        return saving, loading


async def _timed_epoch(
    slot: Slot, epoch: int, checkpoint: Checkpoint | None
) -> tuple[Checkpoint, float, float]:
    heard: dict[str, Any] = {}

    def hear(message: JobUpdate) -> None:
        if isinstance(message, Saved):
            heard.update(checkpoint=message.checkpoint, arrived=time.time())
        elif isinstance(message, Reported):
            heard.update(message.metrics)

    await slot.prepare(lambda activity: None)
    spec = JobSpec("big", {}, 0, "value", epoch - 1, epoch, MOVES + 1)
    sent = time.time()
    await slot.run(Assignment(epoch, 1, (spec,), False, checkpoint, False, {}), hear, anyio.Event())
    return heard["checkpoint"], heard["arrived"] - heard["written"], heard["began"] - sent


def measure(backend: str) -> dict[str, float]:
    options = {}
    if backend == "ray":
        cluster = LoopbackCluster()
        for _ in range(2):
            cluster.add_node(cpus=SLOTS // 2)
        options = {"address": cluster.address}
    # Not the system's temporary folder: that may be in memory, where flushes cost nothing.
    with scratch_folder() as folder, TemporaryDirectory() as empty, chdir(empty):
        return Bench(backend, options, Path(folder)).figures()


def main() -> None:
    try:
        with isolated() as call:
            process, ray = (call(measure, backend) for backend in ("process", "ray"))
    except Unavailable as reason:
        print(f"Skipped: {reason}")
        return
    rows = [(name, f"{process[name]:.3g}", f"{ray[name]:.3g}") for name in ray]
    print(markdown.table(["", "process", "ray"], rows))
    holds = markdown.verdict(next(iter(ray.values())) >= LEAST_SPEED_UP)
    print(f"\n{SLOTS} Ray slots do at least {LEAST_SPEED_UP} times the work of one: {holds}")
    print(f"Load over the last 5 minutes: {os.getloadavg()[1]:.1f}, on {os.cpu_count()} cores")


if __name__ == "__main__":
    main()
