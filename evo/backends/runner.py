"""Carry out assignments with a loaded evaluator. Every backend's workers run this."""

import asyncio
import errno
import inspect
import os
import shutil
import sys
import traceback
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from evaluators.errors import ContractError
from evaluators.job import Job, JobSpec, StopRequested, conclude, finite_numbers
from evaluators.settings import Context, EvaluatorSettings
from evo.core.messages import (
    Assignment,
    Cause,
    Converged,
    Ended,
    JobUpdate,
    Measured,
    Ready,
    Reported,
    Saved,
    Scored,
)
from evo.store.checkpoints import CheckpointFolders

# Libraries report a full disk in their own ways, so any failure with less room counts as one.
FULL_DISK_BYTES = 1 << 16
LONGEST_ERROR = 20_000


@dataclass(frozen=True)
class EvaluatorSpec:
    """All that a worker needs to load the evaluator."""

    settings: EvaluatorSettings
    context: Context


@dataclass
class JobChannel:
    """A job's channel: its checkpoints go to `folders`, and its words to `send`."""

    assignment: Assignment
    folders: CheckpointFolders
    send: Callable[[JobUpdate], None]
    stop_requested: Callable[[], bool]
    _saves: Counter[int] = field(default_factory=Counter)

    def reported(self, epoch: int, metrics: dict[str, float]) -> None:
        self.send(Reported(epoch, metrics))

    def converged(self) -> None:
        self.send(Converged())

    def new_folder(self) -> Path:
        return self.folders.new_draft(self.assignment.job, self.assignment.attempt)

    def saved(self, epoch: int, folder: Path) -> None:
        job, attempt = self.assignment.job, self.assignment.attempt
        self.send(Saved(self.folders.publish(folder, job, attempt, epoch, self._saves[epoch])))
        self._saves[epoch] += 1


class Runner:
    def __init__(self, source: EvaluatorSpec, device: str) -> None:
        """Load the evaluator, or raise InputError."""
        self._device = device
        self._evaluator = evaluator = source.settings.load(replace(source.context, device=device))
        functions = (evaluator.train, evaluator.scores, evaluator.attributes)
        self.ready = Ready(
            has_proxies=evaluator.scores is not None,
            is_async=any(map(is_async, functions)),
            data=evaluator.data,
            pid=os.getpid(),
            account=evaluator.account,
        )
        self._loop = asyncio.Runner()

    def run_blocking(self, channel: JobChannel) -> Ended:
        """Plain functions run outside any event loop, since they may start their own."""
        if self.ready.is_async:
            return self._loop.run(self.run(channel))
        try:
            self.run(channel).send(None)
        except StopIteration as finished:
            ended: Ended = finished.value
            return ended
        raise AssertionError("with plain functions, nothing is awaited")

    async def run(self, channel: JobChannel) -> Ended:
        try:
            return await (
                self._score(channel) if channel.assignment.scoring else self._train(channel)
            )
        except (StopRequested, Exception, SystemExit, BaseExceptionGroup) as error:
            return _ending_of(error, channel.folders.root)
        finally:
            _release_gpu_memory()

    async def _train(self, channel: JobChannel) -> Ended:
        (spec,), checkpoint = channel.assignment.specs, channel.assignment.checkpoint
        if checkpoint and not channel.folders.is_intact(checkpoint):
            return Ended(
                Cause.CHECKPOINT, f"the checkpoint {checkpoint.name} is damaged or missing"
            )
        folder = channel.folders.root / checkpoint.name if checkpoint else None
        job = Job(spec, channel, folder, self._device)
        if broken := await self._measure(channel, spec):
            return Ended(Cause.INFEASIBLE, broken)
        conclude(job, await self._call(self._evaluator.train, job))
        return Ended()

    async def _score(self, channel: JobChannel) -> Ended:
        """A candidate that cannot be scored has missing proxies, and may still be trained."""
        assert self._evaluator.scores is not None
        failures = []
        for spec in channel.assignment.specs:
            if channel.stop_requested():
                return Ended(Cause.STOPPED)
            try:
                if not await self._measure(channel, spec):
                    scores = await self._call(
                        self._evaluator.scores, Job(spec, channel, None, self._device)
                    )
                    channel.send(Scored(spec.key, finite_numbers(scores, "the proxies function")))
            except Exception as error:
                failures.append(describe(error))
        return Ended(Cause.ERROR, failures[0]) if failures else Ended()

    async def _measure(self, channel: JobChannel, spec: JobSpec) -> str | None:
        """Find the candidate's attributes, and name any limit that they break."""
        if self._evaluator.attributes is None or not channel.assignment.measure:
            return None
        given = await self._call(self._evaluator.attributes, dict(spec.config))
        attributes = finite_numbers(given, "the attributes function")
        channel.send(Measured(spec.key, attributes))
        return channel.assignment.constraints.broken_by(attributes)

    async def _call(self, function: Callable[[Any], Any], argument: object) -> Any:
        result = function(argument)
        if not inspect.isawaitable(result):
            return result
        # A lambda or a decorator may hide an `async def`, for which no loop is running yet.
        return await result if self.ready.is_async else self._loop.run(_awaited(result))


def is_async(function: object) -> bool:
    call = type(function).__call__ if callable(function) else None
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(call)


def describe(error: BaseException) -> str:
    """The traceback, from the evaluator's own frames on."""
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if frame.filename != __file__]
    is_plain = isinstance(error, ContractError)
    text = str(error) if is_plain else "".join(report.format()).strip()
    return text[-LONGEST_ERROR:].encode(errors="backslashreplace").decode()


async def _awaited(result: Awaitable[Any]) -> Any:
    return await result


def _ending_of(error: BaseException, checkpoints: Path) -> Ended:
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    if isinstance(error, StopRequested):
        return Ended(Cause.STOPPED)
    over_quota = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
    if over_quota or shutil.disk_usage(checkpoints).free < FULL_DISK_BYTES:
        return Ended(Cause.DISK, f"The disk is full ({type(error).__name__}: {error}).")
    out_of_memory = isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"
    return Ended(Cause.MEMORY if out_of_memory else Cause.ERROR, describe(error))


def _release_gpu_memory() -> None:
    """An idle worker's cache would starve a neighbour on the same GPU."""
    cuda = sys.modules.get("torch.cuda")
    if cuda is not None and cuda.is_initialized():
        cuda.empty_cache()
