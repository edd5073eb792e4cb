"""All that a search did, by candidate, as read in one snapshot."""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from evo.config.sections import Bound
from evo.constraints import Limits, broken_limit
from evo.store.database import read_settings, snapshot
from evo.store.directory import RunDirectory
from evo.store.rows import AttemptRow, JobRow


@dataclass(frozen=True, slots=True)
class Attempt:
    job: JobRow
    row: AttemptRow

    @property
    def reasons(self) -> dict[str, Any]:
        return json.loads(self.job.reasons) if self.job.reasons else {}


@dataclass(eq=False, slots=True)
class Entry:
    """A candidate, with what became of it."""

    id: int
    key: str
    config: dict[str, Any]
    parents: list[int]
    attempts: list[Attempt] = field(default_factory=list)
    """Its trainings in the search, in order."""
    results: dict[int, float] = field(default_factory=dict)
    """The metric at each rung that it completed."""
    epoch: int = 0
    """That of its last result."""
    is_full: bool = False
    replicates: list[float] = field(default_factory=list)
    """The results of `confirm`, which count nowhere else."""
    proxies: dict[str, float] = field(default_factory=dict)
    attributes: dict[str, float] = field(default_factory=dict)
    predictions: dict[int, float] = field(default_factory=dict)
    """The last final value expected of it at each rung."""
    broken_limit: str | None = None

    @property
    def value(self) -> float | None:
        return next(reversed(self.results.values()), None)

    @property
    def cost(self) -> float:
        return sum((attempt.row.cost for attempt in self.attempts), 0.0)

    @property
    def state(self) -> str:
        last = self.attempts[-1].row.status if self.attempts else None
        if last in ("running", "interrupted", "failed"):
            return last
        if self.broken_limit:
            return "infeasible"
        return "full" if self.is_full else "stopped" if self.results else "untrained"


@dataclass(frozen=True)
class Record:
    settings: dict[str, Any]
    """The `search` table."""
    entries: list[Entry]
    """By id."""
    attempts: list[Attempt]
    """Of trainings and of proxies, in order, without replicates."""
    fits: dict[str, dict[str, Any]]
    """The last summary of each model, oldest first."""

    @property
    def metric(self) -> str:
        return str(self.settings["identity"]["metric"])

    @property
    def sign(self) -> int:
        return 1 if self.settings["identity"]["direction"] == "maximize" else -1

    @property
    def rungs(self) -> list[int]:
        return list(self.settings["identity"]["rungs"])

    @property
    def space(self) -> str | None:
        name: str | None = self.settings["config"]["space"].get("name")
        return name

    @property
    def best(self) -> Entry | None:
        id_: int | None = self.settings.get("best")
        return None if id_ is None else self.entries[id_]

    @cached_property
    def seconds(self) -> float:
        """On the search's clock, up to its last job: `confirm` moves the clock on."""
        now = self.settings.get("clock", 0.0)
        ends = (now if a.row.finished_s is None else a.row.finished_s for a in self.attempts)
        return max(ends, default=0.0)

    @cached_property
    def by_rung(self) -> dict[int, list[Entry]]:
        """Those with a result at each rung, best first."""
        rungs: dict[int, list[Entry]] = {rung: [] for rung in self.rungs}
        for entry in self.entries:
            for rung in entry.results:
                rungs.setdefault(rung, []).append(entry)
        return {
            rung: sorted(entries, key=lambda entry: -self.sign * entry.results[rung])
            for rung, entries in sorted(rungs.items())
        }


def read_record(directory: RunDirectory) -> Record:
    is_live = directory.is_in_use()
    with snapshot(directory) as db:
        settings = read_settings(db)
        entries = _entries(db)
        attempts = _attempts(db, is_live)
        limits = {n: Bound(**b).interval for n, b in settings["config"]["constraints"].items()}
        reported = _last_reports(db, limits)
        fits = db.execute("SELECT name, summary, max(step) FROM fits GROUP BY name ORDER BY 3")
        summaries = {name: json.loads(summary) for name, summary, _ in fits}
    for attempt in attempts:
        if attempt.job.candidate is not None:
            _credit(entries[attempt.job.candidate], attempt, settings["identity"]["epochs"])
    for entry in entries:
        entry.broken_limit = _breach(entry, limits, reported[entry.id])
    return Record(settings, entries, [a for a in attempts if not a.job.replicate], summaries)


def _entries(db: sqlite3.Connection) -> list[Entry]:
    rows = db.execute("SELECT id, key, config, parents FROM candidates ORDER BY id")
    entries = [Entry(id_, key, json.loads(c), json.loads(p)) for id_, key, c, p in rows]
    for id_, name, value in db.execute("SELECT candidate, name, value FROM proxies"):
        entries[id_].proxies[name] = value
    for id_, name, value in db.execute("SELECT candidate, name, value FROM attributes"):
        entries[id_].attributes[name] = value
    for id_, rung, value in db.execute(
        "SELECT candidate, rung, value FROM predictions ORDER BY step"
    ):
        entries[id_].predictions[rung] = value
    return entries


def _last_reports(db: sqlite3.Connection, names: Iterable[str]) -> dict[int, dict[str, float]]:
    reported: dict[int, dict[str, float]] = defaultdict(dict)
    for name in names:
        for id_, value in db.execute(
            """SELECT candidate, value FROM metrics JOIN jobs ON id = job
            WHERE name = ? AND NOT replicate ORDER BY job, attempt, epoch""",
            (name,),
        ):
            reported[id_][name] = value
    return reported


def _breach(entry: Entry, limits: Limits, reported: dict[str, float]) -> str | None:
    """A constraint that came with a resume may bound what an earlier training never gave."""
    known = entry.attributes | reported
    unknown = [
        f"{name} was never reported" for name in limits if entry.is_full and name not in known
    ]
    return broken_limit(limits, known) or next(iter(unknown), None)


def _attempts(db: sqlite3.Connection, is_live: bool) -> list[Attempt]:
    jobs = {row[0]: JobRow(*row) for row in db.execute("SELECT * FROM jobs")}
    attempts = []
    for row in map(AttemptRow._make, db.execute("SELECT * FROM attempts ORDER BY job, attempt")):
        if row.status == "running" and not is_live:
            row = row._replace(status="interrupted", error="the search was killed")
        attempts.append(Attempt(jobs[row.job], row))
    return attempts


def _credit(entry: Entry, attempt: Attempt, full_epochs: int) -> None:
    job, row = attempt.job, attempt.row
    if not job.replicate:
        entry.attempts.append(attempt)
    if row.value is None:
        return
    if job.replicate:
        entry.replicates.append(row.value)
        return
    entry.epoch = row.to_epoch
    entry.is_full = bool(row.converged) or row.to_epoch == full_epochs
    entry.results[full_epochs if entry.is_full else job.to_epoch] = row.value
