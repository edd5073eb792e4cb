"""What an Optuna trial asks the search about its study, and what it is told."""

from dataclasses import dataclass
from typing import Any, Literal

HIDDEN = "__optuna__/"
"""The start of the names of the notes that are kept for the study, and not shown to the user."""
RECORD = f"{HIDDEN}trial"
"""The note that holds a trial's genes, config, steps, system attributes, times and values."""
STUDY_NAME = f"{HIDDEN}study name"
STUDY_SYSTEM_ATTR = f"{HIDDEN}study:"
STUDY_USER_ATTR = "study:"
ARTIFACT = "artifacts:"

TrialState = Literal["WAITING", "RUNNING", "COMPLETE", "PRUNED", "FAIL"]
Cursor = tuple[int, int, int]
"""How many notes, ended attempts and candidates a worker has heard of."""


@dataclass(frozen=True)
class StudyQuery:
    since: Cursor
    enqueue: dict[str, Any] | None = None
    """A config to be trained next."""
    stop: str | None = None
    """Why the search is to end with this trial."""
    outcome: tuple[int, dict[str, float]] | None = None
    """The last epoch and the results of a trial that was told to stop, and went on to its end."""


@dataclass(frozen=True)
class SharedTrial:
    number: int
    state: TrialState
    values: list[float] | None
    notes: dict[str, str]
    """Each as JSON. The record is among them."""


@dataclass(frozen=True)
class StudyNews:
    cursor: Cursor
    trials: list[SharedTrial]
    """Those that may have changed since the query's cursor."""
    notes: dict[str, str]
    """The study's own, each as JSON."""
    is_fixed: bool
    """Whether the asking trial must take its config as it is, even if another trial had it."""
