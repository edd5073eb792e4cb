"""A run directory, for Python."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from evo.reports.advice import Recommended, advice_on
from evo.reports.record import read_record
from evo.store.directory import RunDirectory
from evo.store.reading import Best, read_status

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Run:
    """A search as it stood when it was loaded. Each frame is read when it is first used."""

    dir: Path
    state: str
    spent: float
    budget: float | None
    best: Best | None
    front: list[Best] = field(default_factory=list)
    """Those whom no other matches in every objective, `best` first."""

    @cached_property
    def recommended(self) -> Recommended | None:
        """The candidate to choose where trainings are noisy, with how sure that is."""
        directory = RunDirectory(self.dir)
        return advice_on(directory, read_record(directory)).recommended

    @cached_property
    def candidates(self) -> "pd.DataFrame":
        """A row for each candidate: how far it got, with its genes, attributes and proxies."""
        from evo.reports.frames import candidates_frame

        return candidates_frame(RunDirectory(self.dir))

    @cached_property
    def jobs(self) -> "pd.DataFrame":
        """A row for each training attempt, as `evoladder export` gives it."""
        from evo.reports.frames import jobs_frame

        return jobs_frame(RunDirectory(self.dir))

    @cached_property
    def curves(self) -> "pd.DataFrame":
        """A row for each candidate, replicate and epoch, with a column for each metric."""
        from evo.reports.frames import curves_frame

        return curves_frame(RunDirectory(self.dir))


def load(dir: str | os.PathLike[str]) -> Run:
    """Open a run directory, finished or not."""
    directory = RunDirectory.at(dir)
    status = read_status(directory)
    return Run(directory.path, status.state, status.spent, status.budget, status.best, status.front)
