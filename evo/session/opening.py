"""The scheduler's tests restore through this name."""

from typing import Any

from evo.session.session import restore_scheduler
from evo.store.settings import read_scheduler_state


def take_up(scheduler: Any, db: Any, _: Any) -> Any:
    return restore_scheduler(scheduler, db, read_scheduler_state(db))
