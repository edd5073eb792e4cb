"""Run one job in this process, as a worker would, and keep all that it did.

This module does not import torch, and watches its optimisers only where the evaluator has.
"""

import inspect
import math
import sys
import tempfile
import time
import traceback
import weakref
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import anyio
from anyio.abc import TaskStatus
from anyio.from_thread import BlockingPortal

from evaluators.errors import ContractError
from evaluators.job import Job, StopRequested, StudyQuery, Suggestions, conclude


class FirstStep(NamedTuple):
    has_state: bool
    """This says whether the optimiser holds state, such as momentum."""
    rates: tuple[float, ...]


@contextmanager
def watching_first_steps(is_due: Callable[[], bool], steps: list[FirstStep]) -> Iterator[None]:
    """Add each optimiser's first step to `steps` once it is due, if torch is loaded already."""
    if "torch" not in sys.modules:
        yield
        return
    seen: weakref.WeakSet[Any] = weakref.WeakSet()

    def look(optimiser: Any, *_: object) -> None:
        if is_due() and optimiser not in seen:
            seen.add(optimiser)
            held = (value for state in optimiser.state.values() for value in _values(state))
            rates = tuple(float(group.get("lr") or 0) for group in optimiser.param_groups)
            steps.append(FirstStep(any(value is not None for value in held), rates))

    with sys.modules["torch.optim.optimizer"].register_optimizer_step_pre_hook(look):
        yield


def _values(state: object) -> list[object]:
    return list(state.values()) if isinstance(state, dict) else [state]


_HEARTBEAT_SECONDS = 0.02


@dataclass
class Rehearsal:
    """This is the channel of one job, and afterwards its record."""

    folder: Path
    stopping: bool = False
    every: int = 1
    """This says how many of the job's epochs count as one here."""
    reports: dict[int, dict[str, float]] = field(default_factory=dict)
    checkpoints: dict[int, Path] = field(default_factory=dict)
    finished_early: bool = False
    was_told_to_stop: bool = False
    goes_on_in_place: bool = False
    stopped: bool = False
    longest_block: float = 0.0
    """This is the longest that an async evaluator kept the event loop to itself, in seconds."""
    second_epoch: list[FirstStep] = field(default_factory=list)
    """This says how each of torch's optimisers began that epoch."""

    def reported(self, epoch: int, metrics: dict[str, float]) -> None:
        finite = {name: value for name, value in metrics.items() if math.isfinite(value)}
        self.reports.setdefault(self._counted(epoch), {}).update(finite)

    def in_place(self) -> None:
        self.goes_on_in_place = True

    def converged(self) -> None:
        self.finished_early = True

    def at_rung(self, epoch: int) -> int | None:
        self.was_told_to_stop = True
        return None

    def noted(self, notes: dict[str, str]) -> None:
        """Notes and files are checked by the job, and not kept."""

    def attached(self, folder: Path) -> None:
        pass

    def suggested(self, suggestions: Suggestions) -> None:
        pass

    def consult(self, query: StudyQuery) -> None:
        pass

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder))

    def saved(self, epoch: int, folder: Path) -> None:
        # In a search, too, a checkpoint is read from another place than it was written to.
        self.checkpoints[self._counted(epoch)] = folder.rename(folder.with_suffix(".saved"))

    def stop_requested(self) -> bool:
        return self.stopping

    @property
    def last_report(self) -> dict[str, float]:
        return self.reports[max(self.reports)]

    def curve(self, name: str) -> list[float | None]:
        return [metrics.get(name) for metrics in self.reports.values()]

    def run(self, train: Callable[[Job], Any], job: Job, portal: BlockingPortal) -> None:
        """Run the job, and raise ContractError for whatever would have failed it in a search."""

        def is_second_epoch() -> bool:
            return max(self.reports, default=self._counted(job.epochs[0] - 1)) == 1

        try:
            with watching_first_steps(is_second_epoch, self.second_epoch):
                returned = call(train, job, lambda result: portal.call(self._watched, result))
            if not self.stopped:
                conclude(job, returned)
        except StopRequested:
            self.stopped = True

    def _counted(self, epoch: int) -> int:
        return -(-epoch // self.every)

    async def _watched(self, training: Awaitable[Any]) -> Any:
        returned = error = None
        async with anyio.create_task_group() as tasks:
            await tasks.start(self._heartbeat)
            try:
                returned = await training
            except* StopRequested:
                self.stopped = True
            except* Exception as errors:
                error = errors.exceptions[0]
            await anyio.sleep(2 * _HEARTBEAT_SECONDS)  # lets it measure a block at the very end
            tasks.cancel_scope.cancel()
        if error is not None:
            raise error
        return returned

    async def _heartbeat(self, task_status: TaskStatus[None]) -> None:
        task_status.started()
        while True:
            before = time.monotonic()
            await anyio.sleep(_HEARTBEAT_SECONDS)
            self.longest_block = max(self.longest_block, time.monotonic() - before)


def call(function: Callable[[Any], Any], argument: object, wait: Callable[[Any], Any]) -> Any:
    """Call the user's function, plain or async, and turn its failure into a ContractError."""
    try:
        result = function(argument)
        return wait(result) if inspect.isawaitable(result) else result
    except ContractError:
        raise
    except (Exception, SystemExit) as error:
        raise ContractError(f"it raised\n{_users_traceback(error)}") from error


def _users_traceback(error: BaseException) -> str:
    """Return the traceback from where our code hands over to the user's."""
    frames = traceback.extract_tb(error.__traceback__)
    last_own = max(index for index, frame in enumerate(frames) if frame.filename == __file__)
    lines = traceback.format_list(frames[last_own + 1 :]) + traceback.format_exception_only(error)
    return "".join(lines).rstrip()
