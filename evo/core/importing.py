"""Make imports quick."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_OBJECTS_BETWEEN_COLLECTIONS = 200_000


@contextmanager
def collecting_seldom() -> Iterator[None]:
    """Imports make no garbage, yet looking for it can take half of their time."""
    usual = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        if gc.get_threshold()[0] == _OBJECTS_BETWEEN_COLLECTIONS:
            gc.set_threshold(*usual)


@contextmanager
def importing_for_good() -> Iterator[None]:
    """Import quickly, and then hide every existing object from the garbage collector for good.

    Later collections and the exit are quicker, but hidden objects that form a cycle are never
    finalised. So this is only for our own processes, before the user's code has run.
    """
    with collecting_seldom():
        yield
        gc.freeze()
