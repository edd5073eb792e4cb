"""One search as the page shows it: its parts, and what has changed since a browser last asked.

A part is HTML from a template, with data for its chart. The saved file has every part once. The
live page asks again and again, and a part that is slow to make is made the more seldom.
"""

import json
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import zip_longest
from typing import Any, NamedTuple

import evo.strategies.recommendation  # noqa: F401  Its import must not count as a part's cost.
from evaluators.redaction import redacted, secrets_in
from evaluators.trainer.review import read_review
from evo.core.candidate import Candidate
from evo.reports.advice import Advice, advice_on
from evo.reports.page import charts, findings
from evo.reports.page.diagrams import Drawing, ancestry, architecture_diagrams, arrange
from evo.reports.page.templating import render
from evo.reports.page.verdicts import Judge
from evo.reports.record import Adviser, Follower, Record, advisers
from evo.reports.wording import headline, one_line
from evo.store import queries
from evo.store.database import snapshot
from evo.store.directory import RunDirectory
from evo.store.orders import SETTABLE, OrderQueue, order_in, recorded_orders, settings_in
from evo.store.reading import read_status, read_trained
from evo.store.replay import no_garbage_collection
from evo.store.settings import StoredSettings, stored_settings

Json = dict[str, Any]

CPU_SHARE = 0.0005
"""While the search runs, each slow part may take this share of one core."""
SECONDS_A_REPLY = 0.3
"""After this long, the remaining slow parts wait for the next request."""


class Part(NamedTuple):
    html: str
    data: Any = None


@dataclass(frozen=True)
class Headline:
    """This is what the top of the page says. It can be had long before a large history is read."""

    settings: StoredSettings
    state: str
    best: float | None
    spent: float
    trainings: dict[str, int]
    limits: dict[str, Any]
    """These are the keys that an order can set, with the orders that still wait."""
    candidates: int | None = None
    seconds: float | None = None

    @property
    def ending(self) -> str:
        """A message that goes on to a traceback keeps only its headline."""
        is_over = self.state not in ("running", "waiting")
        sentence, _, error = (self.settings.message if is_over else "").partition("\n")
        return f"{one_line(sentence)} {headline(error) if error else ''}"

    @property
    def evaluator(self) -> str:
        return str(without_secrets(self.settings.identity.evaluator, self.settings))


def without_secrets(shown: Any, settings: StoredSettings) -> Any:
    """An earlier release stored a command's secrets."""
    return redacted(shown, secrets_in(settings.config.evaluator.get("command", [])))


def first_glance(name: str, directory: RunDirectory) -> Json:
    """Make the update that a page gets while its search's history is still being read."""
    status, settings = read_status(directory), stored_settings(directory)
    limits = _limits(settings) | {"budget": status.budget}
    best = status.best.value if status.best else None
    top = Headline(settings, status.state, best, status.spent, status.trainings, limits)
    return {"parts": {"head": _head(name, top)._asdict()}, "has_more": True}


def _limits(settings: StoredSettings) -> dict[str, Any]:
    return {key: settings.config.search.get(key) for key in SETTABLE}


def _head(name: str, top: Headline) -> Part:
    # Any other column is drawn on a logarithmic scale if its values span enough.
    ranges = {name: gene for name, gene in top.settings.genes.items() if "low" in gene}
    scales = [[f"gene:{name}", bool(gene.get("log"))] for name, gene in ranges.items()]
    data = {"state": top.state, "limits": top.limits, "epochs": top.settings.identity.epochs}
    return Part(render("head.html", name=name, top=top), data | {"scales": scales})


class RunView:
    """This follows one run directory. Only one thread may use it at a time."""

    def __init__(
        self, name: str, directory: RunDirectory, is_live: bool, has_samples: bool
    ) -> None:
        self.name, self.directory = name, directory
        self._is_live, self._has_samples = is_live, has_samples
        self._follower = Follower(directory)
        self._version = 0
        self._begin_anew()
        with no_garbage_collection():
            self._follow()

    def update(self, edition: str = "", since: int = 0) -> Json:
        """Read what is new, and return all that a page of that edition and version lacks."""
        began = time.monotonic()
        self._follow()
        has_more = self._make_parts(began + SECONDS_A_REPLY if self._is_live else None)
        is_whole, record = edition != self._edition, self.record
        since = 0 if is_whole else since
        ids = sorted(self._since(since))
        columns = {
            name: column.copy() if is_whole else [column[id_] for id_ in ids]
            for name, column in self._columns.items()
        }
        return {
            "edition": self._edition,
            "version": self._version,
            "is_whole": is_whole,
            "has_more": has_more,
            "columns": columns,
            "front": [member.id for member in record.history.front],
            "spent": self._spent,
            "parts": {n: p._asdict() for n, (p, made) in self._parts.items() if made > since},
        }

    @property
    def record(self) -> Record:
        return self._follower.record

    @property
    def headline(self) -> Headline:
        return self._reading.headline

    @property
    def found_at(self) -> float | None:
        """This much had been spent when the best was found."""
        return self._spent_at[best.id] if (best := self.record.best) else None

    def verdict(self, candidate: int) -> Json:
        return self._reading.judge.verdict(self.record.history.candidates[candidate])

    def _begin_anew(self) -> None:
        self._history, self._edition = self.record.history, uuid.uuid4().hex
        self._read = 0
        self._spent, self._spent_at, self._ended = 0.0, dict[int, float](), Counter[str]()
        self._columns: dict[str, list[Any]] = {}
        self._changed_at: dict[int, int] = {}  # each candidate's version, the latest last
        self._parts: dict[str, tuple[Part, int]] = {}
        self._stale, self._due = set(_SLOW_PARTS), dict.fromkeys(_SLOW_PARTS, 0.0)

    def _follow(self) -> None:
        changed = self._follower.refresh()
        if self.record.history is not self._history:
            self._begin_anew()
        self._version += 1
        if changed is not None:
            self._stale = set(_SLOW_PARTS)
        for job, row, _ in self._history.attempts[self._read :]:
            if job.is_charged:
                self._spent += row.cost
                self._ended[row.status] += job.candidate is not None
            if job.candidate is not None and not job.replicate:
                self._spent_at[job.candidate] = round(self._spent, 6)
        self._read = len(self._history.attempts)
        if not self._columns:
            self._columns = charts.columns(self.record, self._history.candidates, self._spent_at)
        elif changed:
            self._revise(changed)
        self._reading = _Reading(self, self._follower, self._spent, self._ended)

    def _revise(self, changed: Sequence[Candidate]) -> None:
        """The columns are kept, as making all of a large search's takes seconds."""
        news = charts.columns(self.record, changed, self._spent_at)
        count = len(self._history.candidates)
        for name in self._columns | news:
            column = self._columns.setdefault(name, [])
            column += [None] * (count - len(column))
            for candidate, value in zip_longest(changed, news.get(name, ())):
                column[candidate.id] = value
        for candidate in changed:
            self._changed_at.pop(candidate.id, None)
            self._changed_at[candidate.id] = self._version

    def _since(self, version: int) -> Iterator[int]:
        for candidate in reversed(self._changed_at):
            if self._changed_at[candidate] <= version:
                return
            yield candidate

    def _make_parts(self, deadline: float | None) -> bool:
        """Make the parts that are due, and say whether any had to wait for want of time."""
        reading = self._reading
        self._keep("head", _head(self.name, reading.headline))
        self._keep("orders", reading.part("orders"))
        self._keep("front", reading.part("front"))
        self._keep("winner", reading.part("winner"))
        self._keep("shrunk", reading.part("shrunk"))
        if self._is_live:
            self._keep("jobs", reading.part("jobs", reading.running_curves))
        for name in [name for name in _SLOW_PARTS if name in self._stale]:
            if self._follower.is_live and time.monotonic() < self._due[name]:
                continue
            if deadline is not None and time.monotonic() > deadline:
                return True
            began = time.thread_time()
            data = _SLOW_PARTS[name](reading)
            self._keep(name, reading.part(name, data, with_samples=self._has_samples))
            self._due[name] = time.monotonic() + (time.thread_time() - began) / CPU_SHARE
            self._stale.remove(name)
        return False

    def _keep(self, name: str, part: Part) -> None:
        if name not in self._parts or self._parts[name][0] != part:
            self._parts[name] = part, self._version


class _Reading:
    """The templates draw on this, as `run`. It is the search at one moment, worked out on use."""

    def __init__(
        self, view: RunView, follower: Follower, spent: float, ended: Counter[str]
    ) -> None:
        self.view, self.record, self._follower = view, follower.record, follower
        settings, history = self.record.settings, self.record.history
        with snapshot(view.directory) as db:
            self.orders = [(order_in(row), row) for row in recorded_orders(db)]
            self.waiting = OrderQueue(view.directory).waiting(db)
            self.activities = dict(queries.workers(db))
        running = sum(attempt.job.candidate is not None for attempt in self.record.running)
        self.headline = Headline(
            settings,
            settings.state_when(follower.is_live),
            history.best.value if history.best else None,
            spent,
            +(ended + Counter(running=running)),
            _limits(settings) | settings_in(self.waiting),
            len(history.candidates),
            settings.clock if follower.is_live else follower.record.seconds,
        )

    def part(self, name: str, data: Any = None, **more: Any) -> Part:
        record = self.record
        html = render(f"{name}.html", run=self, record=record, best=record.best, data=data, **more)
        return Part(html.strip(), data)

    @cached_property
    def jobs(self) -> list[Json]:
        """Describe the open jobs, for the user to choose one to stop."""
        metric, found = self.record.metric, []
        for job in self._follower.open_jobs:
            curve = job.whole_curves(job.reached).get(metric, {}) if not job.scoring else {}
            found.append(
                {"job": job, "curve": curve, "latest": curve[max(curve)] if curve else None}
            )
        return found

    @property
    def running_curves(self) -> list[Json]:
        own = (it for it in self.jobs if it["curve"] and not it["job"].row.replicate)
        return [charts.curve(it["job"].candidates[0], it["curve"]) for it in own]

    @cached_property
    def judge(self) -> Judge:
        return Judge(self.record, self.headline.state)

    @cached_property
    def genes(self) -> findings.Measured[findings.Effect]:
        return findings.gene_effects(self.record)

    @cached_property
    def mistakes(self) -> findings.Mistakes | None:
        if (best := self.record.best) is None:
            return None
        with snapshot(self.view.directory) as db:
            (trained,) = read_trained(db, [best.id], self.view.directory)
        review = read_review(trained.checkpoint)
        return findings.mistakes_in(review) if review else None

    @cached_property
    def shrunk(self) -> Json | None:
        file = self.view.directory.shrunk
        return json.loads(file.read_bytes()) if file.exists() else None

    @cached_property
    def advice(self) -> Advice:
        return advice_on(self.view.directory, self.record)

    @cached_property
    def funnel(self) -> list[findings.Rung]:
        return findings.funnel(self.record)

    @cached_property
    def proxies(self) -> findings.Measured[findings.Standing]:
        return findings.proxy_standings(self.record)

    @cached_property
    def advisers(self) -> list[Adviser]:
        return advisers(self.record)

    @cached_property
    def failures(self) -> list[findings.ErrorGroup]:
        return findings.error_groups(self.record, "failed")

    @cached_property
    def setbacks(self) -> list[findings.ErrorGroup]:
        return findings.error_groups(self.record, "rejected", "interrupted")

    @property
    def config(self) -> Any:
        return without_secrets(asdict(self.record.settings.config), self.record.settings)

    @property
    def cells(self) -> list[Drawing]:
        best = self.record.best
        return list(map(arrange, architecture_diagrams(self.record, best))) if best else []

    @property
    def ancestry(self) -> Drawing | None:
        best = self.record.best
        return arrange(ancestry(self.record, best)) if best and best.parents else None


_SLOW_PARTS: dict[str, Callable[[_Reading], Any]] = {
    "failures": lambda run: None,
    "curves": lambda run: charts.curves(run.view.directory, run.record),
    "genes": lambda run: [effect.gene for effect in run.genes.rows],
    "advice": lambda run: None,
    "timeline": lambda run: charts.timeline(run.record),
    "funnel": lambda run: None,
    "predictions": lambda run: charts.predicted_against_actual(run.record),
    "mistakes": lambda run: run.mistakes and list(run.mistakes.review.numbers.items()),
    "advisers": lambda run: None,
    "proxies": lambda run: None,
    "settings": lambda run: None,
}
"""Each has a template of its name, and gives the data that the scripts need for it."""
