"""The rows and events that a search has made since they were last taken."""

from evo.core.events import Event
from evo.core.history_builder import HistoryBuilder
from evo.core.rows import Row


class Journal:
    """Every change is a row written here, so the history and the database cannot part."""

    def __init__(self, builder: HistoryBuilder) -> None:
        self.builder = builder
        self.history = builder.history
        self.open_jobs = builder.open_jobs
        self.rows: list[Row] = []
        self.events: list[Event] = []
        self.step = 0
        """Counts decisions and the ends of attempts, and so orders them."""

    def write(self, row: Row) -> None:
        self.rows.append(row)
        self.builder.add(row)
