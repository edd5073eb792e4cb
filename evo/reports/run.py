"""A run directory, for Python."""

import html
import importlib.util
import operator
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evaluators.errors import InputError
from evaluators.job import PREDICTIONS
from evo.reports.advice import Recommended, advice_on
from evo.reports.record import read_record
from evo.store import queries
from evo.store.database import snapshot
from evo.store.directory import RunDirectory
from evo.store.reading import Best, read_status, read_trained

if TYPE_CHECKING:
    import optuna
    import pandas as pd

    from evo.reports.ensemble import Ensemble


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

    @cached_property
    def orders(self) -> "pd.DataFrame":
        """A row for each order that the search has taken, with its `refusal` if there was one."""
        from evo.reports.frames import orders_frame

        return orders_frame(RunDirectory(self.dir))

    def top(self, n: int = 5) -> list[Best]:
        """Return the best feasible, fully trained candidates, with their checkpoints.

        Args:
            n: how many at most. With several objectives, they are the best by the first.
        """
        if type(n) is not int or n < 1:
            raise InputError(f"top takes a number from 1, not {n!r:.60}")
        directory = RunDirectory(self.dir)
        history = read_record(directory).history
        ranked = sorted(history.ranking(), key=lambda candidate: candidate is not history.best)
        with snapshot(directory) as db:
            return read_trained(db, [candidate.id for candidate in ranked[:n]], directory)

    def ensemble(self, loss: Callable[[Any], float], groups: Any = None) -> "Ensemble":
        """Choose weighted members among the candidates that called `job.predictions`.

        Args:
            loss: a function of an array of predictions, for which lower is better. With folds,
                the array has each fold's rows in turn.
            groups: a label for each row, where rows belong together as one patient's do. The
                estimate then holds out whole groups.
        """
        from evo.reports.ensemble import choose_ensemble

        return choose_ensemble(RunDirectory(self.dir), loss, groups)

    def to_optuna(self, storage: Any = None) -> "optuna.Study":
        """Copy the search into a study, with a trial for each candidate that was started.

        Args:
            storage: Optuna's storage or its URL. By default the study is kept in memory.
        """
        refuse_without_optuna()
        from evo.reports.optuna_study import as_study

        return as_study(RunDirectory(self.dir), storage)

    def set(self, **settings: Any) -> None:
        """Change the search's limits, at once if it runs and otherwise when it goes on.

        Args:
            **settings: `budget`, `time`, `workers`, `target` or `patience`. None removes a limit.
        """
        from evo.session import orders

        orders.set_limits(RunDirectory(self.dir), settings)

    def stop(self, job: int | None = None) -> None:
        """Have the search stop as on Ctrl-C, or give up one job. It does not wait for that.

        Args:
            job: the job's number. It is no failure, and its candidate is not trained further.
        """
        from evo.session import orders

        orders.stop(RunDirectory(self.dir), None if job is None else operator.index(job))

    def add(self, config: Mapping[str, Any] | str) -> None:
        """Have a candidate of your own trained fully, next or when the search goes on.

        Args:
            config: its genes, or its architecture. Genes that you leave out are drawn.
        """
        from evo.session import orders

        orders.add(RunDirectory(self.dir), config)

    def _repr_html_(self) -> str:
        """A notebook shows the report, in a frame that keeps it apart from the notebook."""
        from evo.reports.page.render import saved_page

        page = html.escape(saved_page([RunDirectory(self.dir)]))
        style = "width: 100%; height: 720px; border: 0"
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'

    def notes(self, key: str | None = None, replicate: int = 0) -> dict[str, Any]:
        """What a candidate's jobs gave to `job.note`. By default, the best's."""
        with snapshot(RunDirectory(self.dir)) as db:
            return queries.notes_of(db, self._id_of(key), replicate)

    def files(self, key: str | None = None, replicate: int = 0) -> dict[str, Path]:
        """What a candidate's jobs gave to `job.attach`, by name. By default, the best's."""
        folder = RunDirectory(self.dir).files_of(self._id_of(key), replicate)
        paths = sorted(folder.glob("*"))
        return {path.name: path for path in paths if not path.name.startswith(PREDICTIONS)}

    def _id_of(self, key: str | None) -> int:
        if key is None and self.best is None:
            raise InputError(f"{self.dir} has no best candidate yet: name one by its key")
        with snapshot(RunDirectory(self.dir)) as db:
            found = queries.candidate_id(db, self.best.key if self.best and key is None else key)
        if found is None:
            raise InputError(f"{self.dir} has no candidate with the key {key!r:.200}")
        return found


def refuse_without_optuna() -> None:
    if importlib.util.find_spec("optuna") is None:
        raise InputError("this needs Optuna 5.1 or later: run `pip install optuna`")


def load(dir: str | os.PathLike[str]) -> Run:
    """Open a run directory, finished or not."""
    directory = RunDirectory.at(dir)
    status = read_status(directory)
    return Run(directory.path, status.state, status.spent, status.budget, status.best, status.front)
