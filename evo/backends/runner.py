"""Carry out assignments with a loaded evaluator. Every backend's workers run this."""

import asyncio
import errno
import inspect
import logging
import os
import sys
import threading
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from evaluators.errors import ContractError
from evaluators.files import flush_all
from evaluators.fingerprint import fingerprint
from evaluators.job import (
    Job,
    JobSpec,
    StopRequested,
    StudyNews,
    StudyQuery,
    Suggestions,
    conclude,
    finite_numbers,
)
from evaluators.settings import Context, EvaluatorSettings
from evo.backends.faults import ending_of, fault_of_the_disk
from evo.core.messages import (
    Assignment,
    AtRung,
    Attached,
    Cause,
    Checkpoint,
    Consulted,
    Converged,
    Ended,
    InPlace,
    JobUpdate,
    Measured,
    Noted,
    Question,
    Ready,
    Reply,
    Reported,
    Saved,
    Scored,
)
from evo.store.checkpoints import CheckpointFolders

_LATE = (
    "A job was used after its evaluator had returned, as from a thread that was left running. Such "
    "reports and checkpoints are dropped: wait for the thread before you return."
)

T = TypeVar("T")
logger = logging.getLogger("evoladder.job")


@dataclass(frozen=True)
class EvaluatorSpec:
    """This is all that a worker needs to load the evaluator."""

    settings: EvaluatorSettings
    context: Context


@dataclass
class JobChannel:
    """This channel puts a job's checkpoints in `folders` and passes its updates to `send`."""

    assignment: Assignment
    folders: CheckpointFolders
    send: Callable[[JobUpdate], None]
    stop_requested: Callable[[], bool]
    ask: Callable[[Question], Reply | None] = lambda question: None
    """This sends a question, and waits for the reply."""
    error: BaseException | None = None
    """This is what the evaluator raised."""
    _saves: Counter[int] = field(default_factory=Counter)
    _has_drafted: bool = False
    _is_closed: bool = False
    _in_use: threading.RLock = field(default_factory=threading.RLock)

    def reported(self, epoch: int, metrics: dict[str, float]) -> None:
        self.say(Reported(epoch, metrics))

    def converged(self) -> None:
        self.say(Converged())

    def in_place(self) -> None:
        self.say(InPlace())

    def at_rung(self, epoch: int) -> int | None:
        reply = None if self._is_closed else self.ask(AtRung(epoch))
        return reply.to_epoch if reply else None

    def consult(self, query: StudyQuery) -> StudyNews | None:
        reply = None if self._is_closed else self.ask(Consulted(self.assignment.owner, query))
        return reply.news if reply else None

    def noted(self, notes: dict[str, str]) -> None:
        self.say(Noted(self.assignment.owner, notes))

    def attached(self, folder: Path) -> None:
        flush_all(folder)
        self.say(Attached(str(folder.relative_to(self.folders.root))))

    def suggested(self, suggestions: Suggestions) -> None:
        self.say(suggestions)

    def say(self, update: JobUpdate) -> None:
        self._while_open(partial(self.send, update))

    def new_folder(self) -> Path:
        with self._in_use:
            if self._is_closed:
                _warn_of_lateness()
                raise ContractError(_LATE)
            draft = self.folders.new_draft(self.assignment.job, self.assignment.attempt)
            self._has_drafted = True
            return draft

    def saved(self, epoch: int, folder: Path) -> None:
        self._while_open(partial(self._publish, epoch, folder))

    async def is_intact(self, checkpoint: Checkpoint) -> bool:
        return self.folders.is_intact(checkpoint)

    def close(self) -> None:
        """The job is over. Nothing that it left behind can speak for it, or for the next."""
        with self._in_use:
            self._is_closed = True

    def ending_of(self, error: BaseException) -> Ended:
        self.error = error
        ended, assignment = ending_of(error, self.folders), self.assignment
        if ended.cause != Cause.ERROR:
            return ended
        if self._has_drafted and not self.folders.has_drafts(assignment.job, assignment.attempt):
            return Ended(Cause.DIRECTORY, f"{self.folders.root} was emptied while a job used it.")
        given = assignment.checkpoint
        if given and not self._saves and not (self.folders.root / given.name).exists():
            return Ended(Cause.CHECKPOINT, f"the checkpoint {given.name} was deleted while in use")
        return ended

    def _while_open(self, step: Callable[[], None]) -> None:
        with self._in_use:
            if self._is_closed:
                _warn_of_lateness()
            else:
                step()

    def _publish(self, epoch: int, folder: Path) -> None:
        fault = fault_of_the_disk(self.folders)
        if fault and fault.cause == Cause.DISK:  # not every writer notices that it was cut short
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(self.folders.root))
        job, attempt = self.assignment.job, self.assignment.attempt
        self.send(Saved(self.folders.publish(folder, job, attempt, epoch, self._saves[epoch])))
        self._saves[epoch] += 1


def _warn_of_lateness() -> None:
    logger.warning(_LATE)


class Runner:
    def __init__(self, source: EvaluatorSpec, device: str) -> None:
        """Load the evaluator, or raise InputError."""
        self._device = device
        self._evaluator = evaluator = source.settings.load(replace(source.context, device=device))
        functions = (evaluator.train, evaluator.scores, evaluator.attributes)
        # An attribute that is an objective or has a limit is worth knowing first, and scoring jobs
        # measure it.
        context = source.context
        looks_ahead = bool((context.objectives or context.wanted) and evaluator.attributes)
        self.ready = Ready(
            has_proxies=evaluator.scores is not None or looks_ahead,
            is_async=any(map(is_async, functions)),
            data=evaluator.data,
            pid=os.getpid(),
            made_of=fingerprint(source.settings.sources()),
            account=evaluator.account,
            left_out=evaluator.left_out,
            facts=evaluator.facts,
            settled=evaluator.settled,
        )
        self._loop = asyncio.Runner()

    def run_blocking(self, channel: JobChannel) -> Ended:
        try:
            return self._to_its_end(self.run(channel))
        except asyncio.CancelledError as error:
            return channel.ending_of(error)

    def begin(self, channel: JobChannel) -> Job | Ended:
        """Do all that comes before a training, for a caller that does the training itself."""
        try:
            return self._to_its_end(self._begin(channel))
        except Exception as error:
            return channel.ending_of(error)

    def _to_its_end(self, work: Coroutine[Any, Any, T]) -> T:
        """Plain functions run outside any event loop, since they may start their own."""
        if self.ready.is_async:
            return self._loop.run(work)
        try:
            work.send(None)
        except StopIteration as finished:
            outcome: T = finished.value
            return outcome
        raise AssertionError("with plain functions, nothing is awaited")

    async def run(self, channel: JobChannel) -> Ended:
        """A cancellation passes through, as only the caller knows whether it is its own."""
        try:
            return await (
                self._score(channel) if channel.assignment.scoring else self._train(channel)
            )
        except (StopRequested, Exception, SystemExit, BaseExceptionGroup) as error:
            return channel.ending_of(error)
        finally:
            channel.close()
            _release_gpu_memory()

    async def _train(self, channel: JobChannel) -> Ended:
        job = await self._begin(channel)
        if isinstance(job, Ended):
            return job
        conclude(job, await self._call(self._evaluator.train, job))
        return Ended()

    async def _begin(self, channel: JobChannel) -> Job | Ended:
        (spec,), checkpoint = channel.assignment.specs, channel.assignment.checkpoint
        if checkpoint and not await channel.is_intact(checkpoint):
            return fault_of_the_disk(channel.folders) or Ended(
                Cause.CHECKPOINT, f"the checkpoint {checkpoint.name} is damaged or missing"
            )
        folder = channel.folders.root / checkpoint.name if checkpoint else None
        attributes = await self._measure(channel, spec)
        if broken := channel.assignment.constraints.broken_by(attributes):
            return Ended(Cause.INFEASIBLE, broken)
        return Job(spec.given(attributes), channel, folder, self._device)

    async def _score(self, channel: JobChannel) -> Ended:
        """A candidate that cannot be scored has missing proxies, and may still be trained."""
        failures = []
        for spec in channel.assignment.specs:
            if channel.stop_requested():
                return Ended(Cause.STOPPED)
            try:
                broken = channel.assignment.constraints.broken_by(
                    await self._measure(channel, spec)
                )
                if self._evaluator.scores and not broken:
                    scores = await self._call(
                        self._evaluator.scores, Job(spec, channel, None, self._device)
                    )
                    channel.say(Scored(spec.key, finite_numbers(scores, "the proxies function")))
            except Exception as error:
                ended = channel.ending_of(error)
                if ended.cause not in (Cause.ERROR, Cause.MEMORY):
                    return ended  # the rest would fail alike
                failures.append(ended)
        return max(failures, key=lambda ended: ended.cause == Cause.MEMORY, default=Ended())

    async def _measure(self, channel: JobChannel, spec: JobSpec) -> dict[str, float]:
        """Find the candidate's attributes, unless the search has them."""
        if self._evaluator.attributes is None or not channel.assignment.measure:
            return {}
        given = await self._call(self._evaluator.attributes, dict(spec.config))
        attributes = finite_numbers(given, "the attributes function", spec.limits)
        channel.say(Measured(spec.key, attributes))
        return attributes

    async def _call(self, function: Callable[[Any], Any], argument: object) -> Any:
        result = function(argument)
        if not inspect.isawaitable(result):
            return result
        # A lambda or a decorator may hide an `async def`, for which no loop is running yet.
        return await result if self.ready.is_async else self._loop.run(_awaited(result))


def is_async(function: object) -> bool:
    call = type(function).__call__ if callable(function) else None
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(call)


async def _awaited(result: Awaitable[Any]) -> Any:
    return await result


def _release_gpu_memory() -> None:
    """An idle worker's cache would starve a neighbour on the same GPU."""
    cuda = sys.modules.get("torch.cuda")
    if cuda is not None and cuda.is_initialized():
        with suppress(RuntimeError):  # after an error on the GPU, every call to it fails
            cuda.empty_cache()
