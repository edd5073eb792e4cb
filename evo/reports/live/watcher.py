"""The live view's thread. It does all reading and writing, so the search never waits for it."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from logging.handlers import QueueHandler
from queue import Empty, SimpleQueue

from evaluators.errors import InputError
from evo.core.errors import SearchFailed
from evo.reports.live.progress import Tracker
from evo.reports.live.screens import Screen, open_screen
from evo.reports.wording import printable
from evo.store.directory import RunDirectory

SHORTEST_PAUSE_SECONDS = 0.5
CPU_SHARE = 0.02
"""A reading takes longer as the run grows, so the pause after it does too."""
PATIENCE_SECONDS = 3.0
"""For the first reading and the last line, where the output is stalled."""

logger = logging.getLogger("evoladder")

Mailbox = SimpleQueue[logging.LogRecord | None]
"""Warnings to show, and then None when the search has ended."""


@contextmanager
def live_view(directory: RunDirectory) -> Iterator[None]:
    """Show the search that is running in `directory`. No fault of the view reaches the search."""
    mailbox: Mailbox = SimpleQueue()
    has_begun = threading.Event()
    thread = threading.Thread(
        target=_watch, args=(directory, mailbox, has_begun), name="live view", daemon=True
    )
    thread.start()
    has_begun.wait(PATIENCE_SECONDS)  # or a quick search's first results would pass for old ones
    try:
        yield
    finally:
        mailbox.put(None)
        thread.join(PATIENCE_SECONDS)


def _watch(directory: RunDirectory, mailbox: Mailbox, has_begun: threading.Event) -> None:
    try:
        tracker = Tracker(directory)
        with open_screen() as screen, _warnings_to(mailbox):
            pause = _refresh(tracker, screen)
            has_begun.set()
            while _relay_warnings(mailbox, screen, pause):
                pause = _refresh(tracker, screen)
            screen.finish(replace(tracker.read(), seconds_left=None))
    except (OSError, SearchFailed, InputError):
        pass  # nobody is reading, or the search is about to say what is wrong with its disk
    except Exception as error:
        logger.warning(f"The live view has stopped, and the search goes on: {error!r}")
    finally:
        has_begun.set()


def _refresh(tracker: Tracker, screen: Screen) -> float:
    """Show a new reading, and give the pause that it has earned."""
    began = time.thread_time()
    with suppress(SearchFailed):  # the database may be readable again next time
        screen.show(tracker.read())
    return max(SHORTEST_PAUSE_SECONDS, (time.thread_time() - began) / CPU_SHARE)


def _relay_warnings(mailbox: Mailbox, screen: Screen, seconds: float) -> bool:
    """Do so for that long, and say whether the search is still running."""
    deadline = time.monotonic() + seconds
    try:
        while record := mailbox.get(timeout=max(deadline - time.monotonic(), 0)):
            screen.warn(printable(record.getMessage()))
    except Empty:
        return True
    return False


@contextmanager
def _warnings_to(mailbox: Mailbox) -> Iterator[None]:
    """Stand in for logging's last resort. A program that has set up logging keeps its own."""
    handler = QueueHandler(mailbox)
    if not logger.hasHandlers():
        logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
