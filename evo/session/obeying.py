"""Carry out the orders that wait for a search, and make the rows that record them.

An order and all that it changes are one transaction. Its file goes only after that, so a kill at
any moment neither loses an order nor has one obeyed twice.
"""

import logging
import math
import random
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from evaluators.errors import InputError
from evo.config.config import SearchConfig
from evo.config.stored import refuse_while_running
from evo.core.rows import Row, Setting
from evo.engine.protocol import NewLimits, Request, Stop, StopJob
from evo.engine.scheduler import Scheduler
from evo.session.invocation import Invocation
from evo.store.orders import Order, OrderQueue
from evo.strategies.breeding import Proposal

logger = logging.getLogger("evoladder")


class OrderTaker:
    """This takes one invocation's orders.

    Args:
        invocation: Its config is replaced as orders change it.
        scheduler: The one that the orders steer.
        recorded: The names of the orders that earlier invocations took.
        limit_rows: It makes the rows that store a config's limits.
    """

    def __init__(
        self,
        invocation: Invocation,
        scheduler: Scheduler,
        recorded: Iterable[str],
        limit_rows: Callable[[SearchConfig], list[Setting]],
    ) -> None:
        self.stop: Stop | None = None
        """This is set once the search has been told to stop."""
        self._invocation, self._scheduler, self._limit_rows = invocation, scheduler, limit_rows
        self._queue = OrderQueue(invocation.directory)
        self._recorded = set(recorded)
        self._seen: set[str] = set()
        self._taken: list[str] = []

    @property
    def are_uncommitted(self) -> bool:
        return bool(self._taken)

    def take(self, now: float) -> list[Row]:
        """Obey the new orders, and return the rows for the next transaction."""
        names = [name for name in self._queue.names() if name not in self._seen]
        self._seen.update(names)
        return [row for name in names for row in self._take(name, now)]

    def after_commit(self) -> Callable[[], None]:
        """Return what removes the files of the orders taken so far, once they are recorded."""
        taken, self._taken = self._taken, []

        def remove() -> None:
            for name in taken:
                self._queue.remove(name)

        return remove

    def request_for(self, name: str, given: Mapping[str, Any] | str) -> Request:
        """Make the request for a user's candidate. Genes that the user has left out are drawn."""
        space = self._scheduler.problem.space
        config = space.complete(given, random.Random(name))
        return Request(f"add {name}", Proposal.of(config, space))

    def _take(self, name: str, now: float) -> Iterator[Row]:
        try:
            order = self._queue.read(name)
        except (OSError, ValueError) as error:
            folder = self._invocation.directory.queue
            logger.warning(f"{folder / name}.json is left out of the search: {error}")
            return
        if self._invocation.confirmation and order.kind != "stop":
            return  # it waits for the search itself
        self._taken.append(name)
        if name in self._recorded:
            return
        try:
            yield from self._obey(order, now)
        except InputError as refusal:
            logger.warning(f"The order to {order} is not carried out: {refusal}")
            yield order.row(now, str(refusal))
        else:
            yield order.row(now)

    def _obey(self, order: Order, now: float) -> list[Setting]:
        scheduler, is_early = self._scheduler, order.name in self._invocation.earlier_orders
        if order.kind == "set":  # an early one is in the config already, unless a flag overruled it
            return [] if is_early else self._set(order.details, now)
        if order.kind == "add":
            scheduler.handle(self.request_for(order.name, order.details), now)
        elif order.details is not None:
            if (job := scheduler.open_job_after(order.details)) is None:
                raise InputError("the job had ended by then")
            scheduler.handle(StopJob(job), now)
        elif is_early:
            raise InputError("the search had stopped by then")
        else:
            self.stop = Stop("Stopped by an order.")
        return []

    def _set(self, changes: Mapping[str, Any], now: float) -> list[Setting]:
        invocation, scheduler = self._invocation, self._scheduler
        refuse_while_running(invocation.config.as_stored(), changes)
        invocation.config = invocation.config.with_order(changes)
        search = invocation.config.search
        if "time" in changes:
            invocation.control.limit_time(search.time)
        limits = NewLimits(
            search.budget or math.inf,
            math.inf if search.time is None else search.time,
            search.workers or scheduler.problem.workers,
            search.target,
            search.patience,
        )
        scheduler.handle(limits, now)
        return self._limit_rows(invocation.config)
