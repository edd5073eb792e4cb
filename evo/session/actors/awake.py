"""A clock that stands still while the search is suspended, so that no job is charged for that."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import anyio

BEAT_SECONDS = 0.1
LONGEST_BEAT_SECONDS = 0.7


class AwakeClock:
    """The monotonic clock runs on through SIGSTOP, a frozen container and a paused machine.

    A thread reads this one all the time, so a long gap in which the process did not run is a pause.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._last = _readings()
        self._now = self._paused = 0.0

    @contextmanager
    def running(self) -> Iterator[None]:
        stopped = threading.Event()

        def beat() -> None:
            while not stopped.wait(BEAT_SECONDS):
                self.now()

        self._last = _readings()
        thread = threading.Thread(target=beat, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stopped.set()
            thread.join()

    def now(self) -> float:
        """Seconds since it began to run."""
        with self._lock:
            before, self._last = self._last, _readings()
            gap, worked, by_the_calendar = (b - a for a, b in zip(before, self._last, strict=True))
            is_pause = gap - worked > LONGEST_BEAT_SECONDS and worked < gap / 4
            self._now += worked if is_pause else gap
            if is_pause or by_the_calendar - gap > LONGEST_BEAT_SECONDS:  # as when a lid is closed
                self._paused += max(gap, by_the_calendar)
            return self._now

    def take_pause(self) -> float:
        """How long it has stood still since the last call."""
        with self._lock:
            paused, self._paused = self._paused, 0.0
        return paused

    async def sleep(self, seconds: float) -> None:
        end = self.now() + seconds
        while (left := end - self.now()) > 0:
            await anyio.sleep(left)


def _readings() -> tuple[float, float, float]:
    return time.monotonic(), time.process_time(), time.time()
