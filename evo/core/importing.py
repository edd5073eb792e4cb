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
