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
    """Also keep later collections, and the exit, from looking through what exists by the end.

    None of that is finalised, so this is for our own processes, before the user's code has run.
    """
    with collecting_seldom():
        yield
        gc.freeze()
