"""Requests to stop, from signals and from the time limit."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from evo.backends.guardian import STOP_SIGNALS

# A job scheduler, or `timeout`, may deliver one request twice: to the process and to its group.
ECHO_SECONDS = 0.1


class Control:
    """Written from signal handlers and polled by the search, so it works in any thread."""

    def __init__(self) -> None:
        self.signal: int | None = None
        self.is_urgent = False
        self._began = self._signalled = time.monotonic()
        self._deadline = math.inf

    def limit_time(self, seconds: float | None) -> None:
        self._deadline = math.inf if seconds is None else self._began + seconds

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def reason_to_stop(self) -> str | None:
        if self.signal is not None:
            return f"Stopped by {signal.Signals(self.signal).name}."
        return "The time is up." if self.seconds_left <= 0 else None

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        is_main = threading.current_thread() is threading.main_thread()
        numbers = [n for n in STOP_SIGNALS if is_main and not _is_nohup(n)]
        before = {number: signal.signal(number, self._on_signal) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler or signal.SIG_DFL)

    def _on_signal(self, number: int, frame: object) -> None:
        if self.signal is None:
            self.signal, self._signalled = number, time.monotonic()
        elif time.monotonic() - self._signalled > ECHO_SECONDS:
            self.is_urgent = True


def _is_nohup(number: int) -> bool:
    return number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN
