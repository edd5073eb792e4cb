"""The main loop of a worker process."""

import os
import pickle
import signal
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection

from evaluators.errors import InputError
from evo.backends.guardian import STOP_SIGNALS
from evo.backends.runner import JobChannel, Runner, describe
from evo.core.messages import Assignment


class Worker:
    """It is sent its setup, then assignments, and None as a request to stop the running one."""

    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self._channel = Connection(descriptor)
        self._sending = threading.Lock()
        self._signalled = False
        for number in STOP_SIGNALS:
            signal.signal(number, self._on_signal)
        self._forking = threading.local()
        os.register_at_fork(
            before=self._hold_signals,
            after_in_parent=self._release_signals,
            after_in_child=self._leave_forked_child_alone,
        )

    def serve(self) -> None:
        with suppress(EOFError, ConnectionError):
            sys.path[:], spec, folders, device = self._channel.recv()
            try:
                runner = Runner(pickle.loads(spec), device)
            except InputError as error:
                return self._send(InputError(str(error)))
            except Exception as error:
                return self._send(InputError(f"the evaluator does not load:\n{describe(error)}"))
            self._send(runner.ready)
            while True:
                assignment: Assignment | None = self._channel.recv()
                if assignment is not None:
                    self._signalled = False
                    channel = JobChannel(assignment, folders, self._send, self._stop_requested)
                    self._send(runner.run_blocking(channel))

    def _send(self, message: object) -> None:
        with self._sending:
            self._channel.send(message)

    def _stop_requested(self) -> bool:
        return self._signalled or self._channel.poll()

    def _on_signal(self, number: int, frame: object) -> None:
        self._signalled = True

    def _hold_signals(self) -> None:
        """One that reached a new child while it still had our handler would be lost."""
        self._forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)

    def _release_signals(self) -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, self._forking.mask)

    def _leave_forked_child_alone(self) -> None:
        """A DataLoader's or a pool's processes must neither hold the channel nor resist SIGTERM."""
        self._channel.close()
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        self._release_signals()
