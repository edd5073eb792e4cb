"""Let plain code inside a coroutine wait, as `job.report` must, without stalling the event loop."""

import types
from collections.abc import Awaitable, Generator
from typing import Any, TypeVar

from greenlet import getcurrent, greenlet

T = TypeVar("T")


class _OwnStack(greenlet):
    """It hands whatever it waits for to the task that it belongs to."""


def can_wait() -> bool:
    return isinstance(getcurrent(), _OwnStack)


def wait_for(awaitable: Awaitable[T]) -> T:
    """`await`, for plain code that runs within `able_to_wait`."""
    steps, task = awaitable.__await__(), getcurrent().parent
    assert task is not None
    try:
        awaited = steps.send(None)
        while True:
            try:
                sent = task.switch(awaited)
            except BaseException as error:
                thrown: BaseException | None = error
            else:
                thrown = None
            awaited = steps.throw(thrown) if thrown else steps.send(sent)
    except StopIteration as finished:
        outcome: T = finished.value
        return outcome


@types.coroutine
def able_to_wait(awaitable: Awaitable[T]) -> Generator[Any, Any, T]:
    stack = _OwnStack(wait_for)
    stack.gr_context = getcurrent().gr_context
    given = stack.switch(awaitable)
    while not stack.dead:
        try:
            sent = yield given
        except BaseException as error:
            thrown: BaseException | None = error
        else:
            thrown = None
        given = stack.throw(type(thrown), thrown) if thrown else stack.switch(sent)
    outcome: T = given
    return outcome
