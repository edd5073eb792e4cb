"""A run's stored settings: the rows of its `search` table, as typed records.

Each field has the name of its row. A default stands for a row that the search has not written yet.
What an earlier format lacks is added by its migration.
"""

import json
import sqlite3
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from evo.core.constraints import Constraints
from evo.core.history_builder import HistoryBuilder
from evo.core.objectives import Direction, Objectives
from evo.store.database import snapshot
from evo.store.directory import RunDirectory


@dataclass(frozen=True)
class StoredConfig:
    """The config's tables, with only the keys that the user gave.

    They are not validated, as that would import pydantic and the user's strategy into `status`.
    """

    search: dict[str, Any] = field(default_factory=dict)
    space: dict[str, Any] = field(default_factory=dict)
    evaluator: dict[str, Any] = field(default_factory=dict)
    constraints: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Identity:
    """What the results so far rest on, beside the user's code and the files that it names."""

    metric: str
    direction: Direction
    epochs: int
    rungs: list[int]
    evaluator: str
    data: str
    strategy: str
    seed: int
    score: Literal["last", "best"]
    objectives: dict[str, Direction] | None


@dataclass(frozen=True)
class ProjectFolder:
    """The folder that the config's paths start from, also as seen from the run directory."""

    absolute: str
    relative: str


@dataclass(frozen=True)
class StoredProgram:
    """The record of the user's program that the results came from."""

    parts: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The digests of code and variables, for each function or command that the config names."""
    contents: dict[str, str] = field(default_factory=dict)
    """The digest of each file that the program names."""
    outputs: list[str] = field(default_factory=list)
    """The files that the program writes. They may change."""
    edited: dict[str, str] = field(default_factory=dict)
    """The files whose change stopped the last invocation, with their digests from before."""
    facts: dict[str, str] = field(default_factory=dict)
    """What the evaluator said of itself as it loaded."""
    settled: dict[str, float] = field(default_factory=dict)
    """What the evaluator measured when the search began."""
    changing: dict[str, list[str]] = field(default_factory=dict)
    """The variables that the program itself changes as it runs."""


@dataclass(frozen=True)
class SchedulerState:
    """What a scheduler needs, beside the other tables' rows, to go on where it stopped."""

    step: int = 0
    clock: float = 0.0
    retry_failures: bool = False
    """Whether the next invocation should run the latest failed jobs again."""
    strategy_version: int | None = None
    strategy_state: dict[str, Any] = field(default_factory=dict)
    fits_since: int = 0
    """Models that were fitted up to this step belong to an earlier state of the strategy."""
    patience_since: float = 0.0
    """This much had been spent when the space last changed. Patience counts from there."""


@dataclass(frozen=True)
class StoredSettings:
    """What was searched, by which program, and how the last invocation ended."""

    config: StoredConfig
    identity: Identity
    folder: ProjectFolder
    config_file: str | None
    """The TOML file that the config came from, relative to `folder`."""
    budget: float | None
    own_time: float | None
    """The time limit in the config itself, before any `--time` flag."""
    sources: dict[str, list[dict[str, Any]]]
    """What was read of each entry of `search.warm_start`, by the entry's key."""
    overruled: dict[str, Any] = field(default_factory=dict)
    """What the user's own config has for each key of [search] that an order has changed."""
    program: StoredProgram | None = None
    earlier_programs: list[dict[str, Any]] = field(default_factory=list)
    """Format 3's records of the program."""
    evaluator_outputs: list[str] = field(default_factory=list)
    """Format 3's list of the files that the program writes."""
    met: dict[str, Any] | None = None
    """The genes that an Optuna objective has suggested so far."""
    state: str = "running"
    message: str = ""
    clock: float = 0.0
    waiting_since: float | None = None
    """The time of the last `evoladder ask` or `tell`, while their jobs stay out."""
    best: int | None = None
    front: list[tuple[int, dict[str, float]]] = field(default_factory=list)
    recommended: dict[str, Any] | None = None
    front_is_stale: bool = False
    """Whether `best`, `front` and `recommended` must be worked out again from the rows."""

    @property
    def objectives(self) -> Objectives:
        identity = self.identity
        others = tuple((identity.objectives or {}).items())[1:]
        return Objectives(identity.metric, identity.direction, identity.score, others)

    @property
    def settled(self) -> dict[str, float]:
        """What the evaluator measured when the search began."""
        return self.program.settled if self.program else {}

    @property
    def genes(self) -> dict[str, dict[str, Any]]:
        """The keys of each of the user's own genes, from the config or an Optuna objective."""
        given = self.met["genes"] if self.met else self.config.space.get("genes", {})
        return {n: {k: v for k, v in gene.items() if v is not None} for n, gene in given.items()}

    @property
    def is_table(self) -> bool:
        return "table" in self.config.evaluator

    @property
    def is_waiting(self) -> bool:
        """Whether its jobs are out with `evoladder ask`, and so run on with no lock held."""
        return bool(self.waiting_since) and self.state == "running"

    def state_when(self, is_live: bool) -> str:
        """Return the search's state, given whether its directory is in use or its jobs are out."""
        ended = self.state.replace("running", "interrupted")
        return "waiting" if self.is_waiting else "running" if is_live else ended

    def history_builder(self) -> HistoryBuilder:
        """Make an empty builder for reading this search. It keeps test metrics too."""
        constraints, rungs = Constraints.of(self.config.constraints), tuple(self.identity.rungs)
        return HistoryBuilder(self.objectives, constraints, rungs, identity=None)


_RECORDS = {
    "config": StoredConfig,
    "identity": Identity,
    "folder": ProjectFolder,
    "program": StoredProgram,
}


def stored_settings(directory: RunDirectory) -> StoredSettings:
    """Read a run directory's settings. Raises InputError if it holds no search."""
    with snapshot(directory) as db:
        return read_stored(db)


def read_stored(db: sqlite3.Connection) -> StoredSettings:
    """Read the settings from a snapshot, so that they agree with what else is read from it."""
    values = _rows_for(db, StoredSettings)
    records = {name: kind(**values[name]) for name, kind in _RECORDS.items() if name in values}
    return StoredSettings(**values | records)


def read_scheduler_state(db: sqlite3.Connection) -> SchedulerState:
    return SchedulerState(**_rows_for(db, SchedulerState))


def _rows_for(db: sqlite3.Connection, record: Any) -> dict[str, Any]:
    names = {it.name for it in fields(record)}
    rows = db.execute("SELECT name, value FROM search")
    return {name: json.loads(value) for name, value in rows if name in names}
