"""Drive a backend's slots, or a whole search, with the evaluators in project/."""

import inspect
import itertools
import json
import subprocess
import sys
from contextlib import asynccontextmanager, chdir, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

import anyio
import psutil
import pytest

import evo
from benchmarks.loopback import LoopbackCluster
from evaluators.errors import InputError
from evaluators.job import JobSpec
from evaluators.settings import Context, FunctionSettings
from evo.backends import backend_class
from evo.backends.base import WorkerSetup
from evo.backends.runner import EvaluatorSpec
from evo.core.constraints import Constraints
from evo.core.messages import Assignment, AtRung, Attached, Ended, Reply, Reported, Saved
from evo.store.checkpoints import CheckpointFolders
from evo.store.directory import RunDirectory
from evo.store.reading import read_status

ON_RAY = [pytest.mark.ray, pytest.mark.xdist_group("ray")]
PATIENCE_SECONDS = 90
EPOCHS = 6

_job_numbers = itertools.count(1)


def call_test(test, arguments):
    if inspect.iscoroutinefunction(test):
        anyio.run(partial(test, **arguments))
    else:
        test(**arguments)


@cache
def _cluster():
    return LoopbackCluster()


def two_nodes():
    """The shared cluster, with two nodes of one CPU each, whatever the last test did to it."""
    cluster = _cluster()
    while len(cluster.nodes) < 2:
        cluster.add_node(cpus=1)
    cluster.settle()
    return cluster


async def until(condition):
    with anyio.fail_after(PATIENCE_SECONDS):
        while not (result := condition()):
            await anyio.sleep(0.1)
    return result


def is_running(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@dataclass
class Attempt:
    """One job on a slot, and all that it said."""

    slot: object
    assignment: Assignment
    checkpoints: CheckpointFolders
    said: list = field(default_factory=list)
    ended: Ended | None = None
    stopping: anyio.Event = field(default_factory=anyio.Event)
    verdicts: list = field(default_factory=list)

    async def run(self):
        with anyio.fail_after(PATIENCE_SECONDS):
            await self.slot.prepare(lambda activity: None)
            if self.slot.is_lost:  # a slow cluster had the first slot try the evaluator elsewhere
                await self.slot.prepare(lambda activity: None)
            self.ended = await self.slot.run(self.assignment, self._hear, self.stopping)
        return self

    @asynccontextmanager
    async def running(self):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self.run)
            yield tasks.cancel_scope

    def _hear(self, message):
        if isinstance(message, Saved):
            assert self.checkpoints.is_intact(message.checkpoint), "announced before it arrived"
        elif isinstance(message, AtRung):
            self.slot.answer(Reply(self.assignment.job, 1, self.verdicts.pop(0)))
        elif isinstance(message, Attached):
            self.checkpoints.attach(message.draft, self.assignment.owner)
        self.said.append(message)

    @property
    def reports(self):
        return {m.epoch: m.metrics for m in self.said if isinstance(m, Reported)}

    @property
    def checkpoint(self):
        return next((m.checkpoint for m in reversed(self.said) if isinstance(m, Saved)), None)

    def saved(self, name):
        return self.checkpoints.root / self.checkpoint.name / name


@dataclass(frozen=True)
class Rig:
    backend: str
    root: Path

    @property
    def project(self):
        return self.root / "project"

    @property
    def directory(self):
        return RunDirectory(self.project / "runs" / "search")

    @property
    def checkpoints(self):
        return CheckpointFolders(self.root / "checkpoints")

    def allow(self, epoch):
        """Let gated jobs train up to this epoch, and give the gate."""
        draft = self.root / "next-gate"
        draft.write_text(str(epoch))
        return str(draft.replace(self.root / "gate"))

    @asynccontextmanager
    async def slots(self, count=1, function="train", recycle_jobs=None, **options):
        self.checkpoints.root.mkdir(exist_ok=True)
        evaluator = FunctionSettings(
            function=f"scripted.py:{function}",
            proxies="scripted.py:scores",
            attributes="scripted.py:attributes",
        )
        evaluator_spec = EvaluatorSpec(
            evaluator, Context(None, frozenset(), "value", EPOCHS, frozenset())
        )
        kind = backend_class(self.backend)
        options = kind.Options(**self._options(self.backend, options))
        setup = WorkerSetup(
            evaluator_spec, self.project, self.checkpoints, count, recycle_jobs, None, options
        )
        backend = kind(setup)
        async with backend.opened():
            slots = [backend.new_slot(number) for number in range(count)]
            try:
                yield slots
            finally:
                for slot in slots:
                    await slot.aclose()

    def attempt(
        self, slot, *configs, to_epoch=2, checkpoint=None, scoring=False, limits=None, verdicts=()
    ):
        start = checkpoint.epoch if checkpoint else 0
        specs = tuple(
            JobSpec(
                f"key{n}", config, 7, "value", start, to_epoch, EPOCHS, stop_or_go=bool(verdicts)
            )
            for n, config in enumerate(configs or [{}])
        )
        measure = limits is not None
        assignment = Assignment(
            next(_job_numbers), 1, specs, scoring, checkpoint, measure, Constraints(limits or {})
        )
        return Attempt(slot, assignment, self.checkpoints, verdicts=list(verdicts))

    async def search(self, backend=None, budget=1, options=None, **settings):
        """Random search, whose jobs are full trainings that wait at the gate."""
        backend = backend or self.backend
        gate = self.root / "gate"
        with chdir(self.project):
            return await evo.search_async(
                {"gate": {"choices": [str(gate)]}, "x": {"low": 0.0, "high": 1.0}},
                "scripted.py:train",
                direction="maximize",
                strategy="random",
                epochs=EPOCHS,
                budget=budget,
                backend=backend,
                options={backend: self._options(backend, options or {})},
                progress=False,
                **settings,
            )

    @contextmanager
    def command(self, function, genes, **options):
        """`evoladder run` on Ray with one worker, as a process group of its own."""
        lines = [
            *("[search]", 'direction = "maximize"', 'strategy = "random"', 'backend = "ray"'),
            *(f"epochs = {EPOCHS}", "budget = 1", "workers = 1", "grace = 600"),
            *("[evaluator]", f'function = "scripted.py:{function}"', "[space.genes]"),
            *(f"{name}.choices = {json.dumps([value])}" for name, value in genes.items()),
            "[options.ray]",
            *(f"{name} = {json.dumps(value)}" for name, value in options.items()),
        ]
        (self.project / "search.toml").write_text("\n".join(lines))
        with subprocess.Popen(
            [sys.executable, "-P", "-m", "evo", "run", "search.toml"],
            cwd=self.project,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as process:
            try:
                yield process
            finally:
                process.kill()

    def activities(self):
        with suppress(InputError):
            return sorted(read_status(self.directory).workers.values())
        return []

    def _options(self, backend, options):
        return {"address": two_nodes().address, **options} if backend == "ray" else {}
