"""The main loop of a worker process."""

import os
import signal
import socket
import sys
import threading
import traceback
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection

from evaluators.errors import InputError
from evo.backends.devices import UnusableGpu, try_gpus_with_torch
from evo.backends.faults import describe, shortage_in
from evo.backends.guardian import STOP_SIGNALS
from evo.backends.head_start import import_libraries
from evo.backends.packing import PackedEvaluator
from evo.backends.runner import JobChannel, Runner
from evo.backends.script import ScriptState
from evo.core.importing import collecting_seldom, importing_for_good
from evo.core.messages import Assignment, Cause, Ended, Logged, Question, Reply
from evo.store.checkpoints import CheckpointFolders

MOST_RECORDS_BETWEEN_JOBS = 1000
_ARGPARSE_REFUSAL = 2
_BLAMING = (Cause.ERROR, Cause.PRUNED, Cause.SETUP)


@dataclass(frozen=True)
class WorkerEnvironment:
    """This is a worker's first message."""

    import_path: list[str]
    script: ScriptState
    head_start: tuple[str, ...]
    """The worker may import the libraries of these modules and files while it waits."""


@dataclass(frozen=True)
class LoadRequest:
    evaluator: PackedEvaluator
    checkpoints: CheckpointFolders
    device: str
    settled: Mapping[str, float]


class Worker:
    """A worker is sent its environment, a load request, assignments, replies, and None to stop."""

    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self._channel = Connection(descriptor)
        self._sending = threading.RLock()
        self._is_heard = False
        self._unsent: deque[Logged] = deque(maxlen=MOST_RECORDS_BETWEEN_JOBS)
        self._signalled = False
        for number in STOP_SIGNALS:
            signal.signal(number, self._on_signal)
        # Python writes each signal's number here, whichever handler the evaluator has put in.
        self._arrivals, notify = socket.socketpair()
        for end in (self._arrivals, notify):
            end.setblocking(False)
        signal.set_wakeup_fd(notify.detach(), warn_on_full_buffer=False)
        self._has_handled_a_signal = False
        self._forking = threading.local()
        os.register_at_fork(
            before=self._hold_signals,
            after_in_parent=self._release_signals,
            after_in_child=self._leave_forked_child_alone,
        )

    def serve(self) -> None:
        with suppress(EOFError, ConnectionError):
            environment: WorkerEnvironment = self._channel.recv()
            sys.path[:], script = environment.import_path, environment.script
            script.adopt(self._log)
            with importing_for_good():
                import_libraries(environment.head_start)
            with collecting_seldom():
                request: LoadRequest = self._channel.recv()
                runner, folders = _runner_or_why_not(request), request.checkpoints
            del request  # it holds a second copy of the evaluator's data
            if not isinstance(runner, Runner):
                return self._send(runner)
            script.adopt_for_jobs()
            home = os.open(".", os.O_RDONLY)
            self._send(runner.ready)
            while True:
                assignment: Assignment | None = self._channel.recv()
                if assignment is not None:
                    os.fchdir(home)
                    talk = (self._send, self._stop_requested, self._ask)
                    self._run(runner, JobChannel(assignment, folders, *talk))

    def _run(self, runner: Runner, channel: JobChannel) -> None:
        with self._sending:
            self._signalled, self._is_heard = False, True
            while self._unsent:
                self._send(self._unsent.popleft())
        self._take_signals()
        ended = runner.run_blocking(channel)
        was_signalled, was_handled_here = self._take_signals()
        # A signal may reach the evaluator, or its children, before the search hears of it. Its
        # failure then says nothing of the candidate, nor does a result that its own handler forced.
        if was_signalled and (ended.cause in _BLAMING or not (ended.cause or was_handled_here)):
            why = "a stop signal reached the evaluator"
            ended = Ended(Cause.DIED, f"{why}:\n{ended.error}" if ended.error else why)
        with self._sending:
            self._is_heard = False
            self._send(ended)

    def _take_signals(self) -> tuple[bool, bool]:
        """Say whether a stop signal has come since the last call, and if our handler got one."""
        numbers = b""
        with suppress(BlockingIOError):
            while more := self._arrivals.recv(4096):
                numbers += more
        was_handled, self._has_handled_a_signal = self._has_handled_a_signal, False
        return was_handled or any(number in numbers for number in STOP_SIGNALS), was_handled

    def _send(self, message: object) -> None:
        with self._sending:
            self._channel.send(message)

    def _ask(self, question: Question) -> Reply | None:
        if self._channel.closed:  # in a forked child
            return None
        self._send(question)
        while (reply := self._channel.recv()) is None:
            self._signalled = True
        answer: Reply = reply
        return answer

    def _log(self, logged: Logged) -> None:
        """The coordinator listens during a job only, and never to a forked child."""
        if not self._channel.closed:
            with self._sending, suppress(ConnectionError):
                (self._send if self._is_heard else self._unsent.append)(logged)

    def _stop_requested(self) -> bool:
        return self._signalled or self._channel.poll()

    def _on_signal(self, number: int, frame: object) -> None:
        self._signalled = self._has_handled_a_signal = True

    def _hold_signals(self) -> None:
        """Block stop signals during a fork, as a child with our handler would lose them."""
        self._forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)

    def _release_signals(self) -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, self._forking.mask)

    def _leave_forked_child_alone(self) -> None:
        """A DataLoader's or a pool's processes must neither hold the channel nor resist SIGTERM."""
        self._channel.close()
        signal.set_wakeup_fd(-1)
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        self._release_signals()


def _runner_or_why_not(request: LoadRequest) -> Runner | UnusableGpu | Ended | InputError:
    outcome: Runner | Ended | InputError
    try:
        outcome = _load(request)
    except InputError as error:
        outcome = shortage_in(error) or InputError(str(error))
    except (Exception, SystemExit) as error:
        why = f"the evaluator does not load:\n{describe(error)}"
        outcome = shortage_in(error) or InputError(why)
    try:
        if request.device == "cuda":
            try_gpus_with_torch()
    except UnusableGpu as unusable:
        return unusable
    return outcome


def _load(request: LoadRequest) -> Runner:
    spec = request.evaluator.unpack_in_worker()
    spec = replace(spec, context=replace(spec.context, settled=request.settled))
    try:
        return Runner(spec, request.device)
    except InputError as error:
        if not sys.argv[1:] or getattr(error.__cause__, "code", None) != _ARGPARSE_REFUSAL:
            raise
        if _unrecognised_arguments(error.__cause__) != sys.argv[1:]:
            raise InputError(
                f"{error}\nSome of this program's arguments are meant for the evaluator's file, "
                "which refuses the others. Call parse_known_args() there."
            ) from None
    del sys.argv[1:]  # none was meant for it
    return Runner(spec, request.device)


def _unrecognised_arguments(refusal: BaseException | None) -> object:
    """Find the arguments that argparse refused, which it keeps only in `parse_args`'s frame."""
    frames = [frame for frame, _ in traceback.walk_tb(refusal.__traceback__ if refusal else None)]
    return next((f.f_locals.get("argv") for f in frames if f.f_code.co_name == "parse_args"), None)
