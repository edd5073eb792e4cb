"""What a user has to say to a running search: through callbacks, and by queueing candidates."""

import logging
import math
import random
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from evaluators.errors import InputError
from evo.backends.runner import is_async
from evo.core.errors import StopSearch
from evo.core.events import Event, Warned
from evo.core.rows import Row
from evo.engine.protocol import Request, State, Stop
from evo.engine.scheduler import Scheduler
from evo.spaces import Space
from evo.store.queue import CandidateQueue
from evo.strategies.breeding import Proposal

QUEUE_SECONDS = 0.25

logger = logging.getLogger("evoladder")

Callback = Callable[[Event], object]


@dataclass(frozen=True)
class Transaction:
    rows: list[Row]
    on_commit: Callable[[], None]


def request_for(name: str, given: Mapping[str, Any] | str, space: Space) -> Request:
    """Genes that the user has left out are drawn."""
    return Request(f"add {name}", Proposal.of(space.complete(given, random.Random(name)), space))


class Steering:
    def __init__(self, queue: CandidateQueue, callbacks: Sequence[Callback] = ()) -> None:
        if not isinstance(callbacks, list | tuple) or not all(map(callable, callbacks)):
            raise InputError(f"callbacks must be a list of functions, not {callbacks!r:.60}")
        if any(map(is_async, callbacks)):
            raise InputError("a callback must be a plain function, not an `async def`")
        self.callbacks = list(callbacks)
        self.error: BaseException | None = None
        """What a callback raised, for the caller to raise again once the search has stopped."""
        self._queue = queue
        self._stop: Stop | None = None
        self._seen: set[str] = set()
        self._uncommitted: list[str] = []
        self._looked = -math.inf

    def steer(self, scheduler: Scheduler, now: float, at_once: bool = False) -> None:
        """Call it before each round of decisions."""
        scheduler.announces_jobs = bool(self.callbacks)
        if self._stop:
            scheduler.handle(replace(self._stop, at_once=at_once), now)
        elif time.monotonic() - self._looked > QUEUE_SECONDS:
            self._looked = time.monotonic()
            for name in self._queue.names():
                if name not in self._seen:
                    self._admit(name, scheduler, now)

    def transaction(self, scheduler: Scheduler) -> Transaction:
        """Take the scheduler's rows, with all that must wait until they are on disk."""
        rows, events = scheduler.take_rows(), scheduler.take_events()
        admitted, self._uncommitted = self._uncommitted, []

        def on_commit() -> None:
            for name in admitted:
                self._queue.remove(name)
            for event in events:
                self._announce(event)

        return Transaction(rows, on_commit)

    def _admit(self, name: str, scheduler: Scheduler, now: float) -> None:
        self._seen.add(name)
        try:
            request = request_for(name, self._queue.read(name), scheduler.problem.space)
        except (OSError, ValueError) as error:
            logger.warning(f"{self._queue.folder / name}.json is left out of the search: {error}")
            return
        scheduler.handle(request, now)
        self._uncommitted.append(name)

    def _announce(self, event: Event) -> None:
        if isinstance(event, Warned):
            logger.warning(event.message)
        for callback in list(self.callbacks):
            try:
                callback(event)
            except StopSearch as stop:
                reason = str(stop) or "A callback ended the search."
                self._stop = self._stop or Stop(reason, State.FINISHED)
            except (Exception, SystemExit, KeyboardInterrupt) as error:
                self.callbacks.remove(callback)  # the others still hear how the search ends
                self.error = self.error or error
                self._stop = self._stop or Stop(f"A callback raised {error!r:.200}.")
