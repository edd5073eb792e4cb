"""A run directory, for Python."""

import os
from dataclasses import dataclass
from pathlib import Path

from evo.store.directory import RunDirectory
from evo.store.reading import Best, read_status


@dataclass(frozen=True)
class Run:
    """A search as it stood when it was loaded."""

    dir: Path
    state: str
    spent: float
    budget: float | None
    best: Best | None


def load(dir: str | os.PathLike[str]) -> Run:
    """Open a run directory, finished or not."""
    directory = RunDirectory.at(dir)
    status = read_status(directory)
    return Run(directory.path, status.state, status.spent, status.budget, status.best)
