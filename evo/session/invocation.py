"""One request to run a search: what to run, where, and how the caller can stop it."""

import logging
import math
import signal
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from evaluators.errors import InputError
from evaluators.settings import resolve
from evo.backends.guardian import STOP_SIGNALS
from evo.backends.runner import is_async
from evo.config.config import Carryover, SearchConfig
from evo.config.doubts import refuse_doubts
from evo.config.stored import carryover_of, with_orders, with_stored_defaults
from evo.core.errors import SearchFailed
from evo.core.events import Event
from evo.spaces import Space
from evo.store.database import snapshot
from evo.store.directory import RunDirectory
from evo.store.orders import OrderQueue, settings_in
from evo.store.settings import StoredSettings, read_stored
from evo.warm_start import read_warm_start

# A job scheduler, or `timeout`, may deliver one request twice: to the process and to its group.
ECHO_SECONDS = 0.1

logger = logging.getLogger("evoladder")

Callback = Callable[[Event], object]
View = Callable[[RunDirectory], AbstractContextManager[object]]


class Confirmation(NamedTuple):
    """A request to retrain the `top` best candidates, with `seeds` fresh seeds each."""

    top: int | None
    seeds: int


class Control:
    """Requests to stop, from signals and the time limit. A search in any thread polls it."""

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


@dataclass
class Invocation:
    """What one command or call asks of a run directory. `run_blocking` carries it out."""

    config: SearchConfig
    directory: RunDirectory
    view: View = nullcontext
    """A display of progress. It is entered while the search runs, once its database exists."""
    confirmation: Confirmation | None = None
    """If it is given, its retrainings are run in place of the search."""
    callbacks: Sequence[Callback] = ()
    """Functions that get each event once it is on disk."""
    fresh: bool = False
    """Whether to set aside the search that the directory holds."""
    keep_results: bool = False
    """Whether the stored results still hold, though the evaluator or its data has changed."""
    control: Control = field(default_factory=Control, init=False)
    carryover: Carryover = field(default_factory=Carryover, init=False)
    earlier_orders: frozenset[str] = field(default=frozenset(), init=False)
    """The names of the orders that were waiting when it began."""
    last_failure: BaseException | None = field(default=None, init=False)
    """What the evaluator last raised, if it runs inline."""
    callback_error: BaseException | None = field(default=None, init=False)
    """What a callback raised, for the caller to raise again once the search has stopped."""

    def __post_init__(self) -> None:
        if self.fresh and self.keep_results:
            raise InputError("a fresh search has no results to keep: give one of the two")
        callbacks = self.callbacks
        if not isinstance(callbacks, list | tuple) or not all(map(callable, callbacks)):
            raise InputError(f"callbacks must be a list of functions, not {callbacks!r:.60}")
        if self.confirmation is None:
            named, folder = self.config.search.callbacks, self.config.folder
            self.callbacks = [*(resolve(name, "callback", folder) for name in named), *callbacks]
        if any(map(is_async, self.callbacks)):
            raise InputError("a callback must be a plain function, not an `async def`")

    def check_limits(self) -> None:
        """Refuse a search that nothing would ever end. Call it after `begin`."""
        search = self.config.search
        limits = (search.budget, search.time, search.target, search.patience)
        if self.confirmation is None and limits == (None,) * 4 and not self.callbacks:
            raise InputError("give a budget, a time, or both (search.budget, --budget, --time)")

    def begin(self) -> None:
        """Start the time limit, and read what the search takes over. Nothing is written yet."""
        is_resumed = self.directory.database.exists() and not self.fresh
        stored = self._take_up() if is_resumed else None
        if self.confirmation is None:
            self.control.limit_time(self.config.search.time)
        carryover = carryover_of(stored) if stored else Carryover()
        refuse_doubts(self.config, stored.config if stored else None)
        kept, resumed = (stored.sources, self.directory) if stored else ({}, None)
        sources = read_warm_start(self.config, kept, resumed)
        self.carryover = replace(carryover, sources=sources)

    def report_callback_error(self) -> None:
        """Raise SearchFailed with the traceback of a callback that raised, for a shell's user."""
        if self.callback_error:
            raised = "".join(traceback.format_exception(self.callback_error, limit=-3)).strip()
            raise SearchFailed(f"A callback raised. Mend it, then resume.\n{raised}")

    def _take_up(self) -> StoredSettings:
        """Read the stored settings, and complete the config by them and by the orders."""
        with snapshot(self.directory) as db:
            stored, orders = read_stored(db), OrderQueue(self.directory).waiting(db)
        self.earlier_orders = frozenset(order.name for order in orders)
        given = with_stored_defaults(self.config, stored)
        self.config = with_orders(given, stored, settings_in(orders))
        for key in self.config.overruled.keys() - given.overruled.keys():
            if (value := getattr(self.config.search, key)) != getattr(given.search, key):
                shown = "removed" if value is None else f"{value:g}"
                logger.warning(f"search.{key} is {shown}, as an order has set it.")
        return stored

    def live_space(self) -> Space:
        """Build the space. A confirmation breeds nothing, so it needs no `space.valid`."""
        return self.config.live_space(self.carryover, is_filtered=not self.confirmation)
