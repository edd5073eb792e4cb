"""A run directory, for Python."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evaluators.errors import InputError
from evo.reports.advice import Recommended, advice_on
from evo.reports.record import read_record
from evo.store import queries
from evo.store.database import snapshot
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

    def notes(self, key: str | None = None, replicate: int = 0) -> dict[str, Any]:
        """What a candidate's jobs gave to `job.note`. By default, the best's."""
        with snapshot(RunDirectory(self.dir)) as db:
            return queries.notes_of(db, self._id_of(key), replicate)

    def files(self, key: str | None = None, replicate: int = 0) -> dict[str, Path]:
        """What a candidate's jobs gave to `job.attach`, by name. By default, the best's."""
        folder = RunDirectory(self.dir).files_of(self._id_of(key), replicate)
        return {path.name: path for path in sorted(folder.glob("*"))}

    def _id_of(self, key: str | None) -> int:
        if key is None and self.best is None:
            raise InputError(f"{self.dir} has no best candidate yet: name one by its key")
        with snapshot(RunDirectory(self.dir)) as db:
            found = queries.candidate_id(db, self.best.key if self.best and key is None else key)
        if found is None:
            raise InputError(f"{self.dir} has no candidate with the key {key!r:.200}")
        return found


def load(dir: str | os.PathLike[str]) -> Run:
    """Open a run directory, finished or not."""
    directory = RunDirectory.at(dir)
    status = read_status(directory)
    return Run(directory.path, status.state, status.spent, status.budget, status.best, status.front)
