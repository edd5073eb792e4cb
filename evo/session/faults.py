"""Turn the machine's faults in the search's own process into a message and an exit status."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from evo.backends.faults import shortage_in
from evo.core.faults import MachineFault, with_remedy
from evo.core.messages import Cause
from evo.store.directory import RunDirectory
from evo.store.presence import Presence


@contextmanager
def explaining_shortages() -> Iterator[None]:
    try:
        yield
    except (OSError, ImportError, sqlite3.Error) as error:
        if not (ended := shortage_in(error)) or not ended.cause:
            raise
        raise MachineFault(with_remedy(ended.error, ended.cause), ended.cause) from None


@contextmanager
def in_its_place(directory: RunDirectory) -> Iterator[Presence]:
    """However the block ends, it is the directory's loss that counts."""
    with Presence(directory) as presence:
        try:
            yield presence
        except Exception:
            if not presence.loss():
                raise
        if loss := presence.loss():
            raise MachineFault(with_remedy(loss, Cause.DIRECTORY), Cause.DIRECTORY)
