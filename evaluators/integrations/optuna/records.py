"""A worker keeps a copy of the study's trials, which the search brings up to date when asked."""

import json
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Self

from evaluators.integrations.optuna.distributions import Categories, Range, distribution_of, token
from evaluators.job import (
    ARTIFACT,
    RECORD,
    Cursor,
    Job,
    SharedTrial,
    StudyQuery,
    TrialState,
    consult,
)

TrialFilter = Callable[[int], bool]
"""This says whether the trial of that number is to count."""


@dataclass
class TrialRecord:
    """This records what a trial has done. It is stored in a note, as JSON."""

    genes: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The genes are in the order of their use, each with the bounds that this trial gave it."""
    config: dict[str, Any] = field(default_factory=dict)
    steps: list[tuple[int, float]] = field(default_factory=list)
    """The reports are in the order in which the trial made them."""
    system: dict[str, Any] = field(default_factory=dict)
    start: str | None = None
    end: str | None = None
    returned: list[float] | None = None

    @property
    def path(self) -> list[tuple[str, Range | Categories, Any]]:
        return [(n, distribution_of(gene), self.config[n]) for n, gene in self.genes.items()]

    @property
    def is_shuffled(self) -> bool:
        steps = [step for step, _ in self.steps]
        return steps != sorted(steps)


@dataclass
class KnownTrial:
    number: int
    state: TrialState
    values: list[float] | None
    record: TrialRecord
    user_attrs: dict[str, Any]
    frozen: Any = None
    """This is Optuna's `FrozenTrial`, once an objective has asked for it."""

    @classmethod
    def of(cls, shared: SharedTrial) -> Self:
        notes = {name: json.loads(text) for name, text in shared.notes.items()}
        record, state, values = TrialRecord(**notes.pop(RECORD)), shared.state, shared.values
        if state in ("FAIL", "PRUNED") and record.returned:
            # The search counts an infinite value or a broken constraint as no result; Optuna does.
            is_nan = any(map(math.isnan, record.returned))
            state, values = ("FAIL", None) if is_nan else ("COMPLETE", record.returned)
        elif state == "PRUNED" and record.steps and not math.isnan(last := max(record.steps)[1]):
            values = [last]
        user_attrs = {name: value for name, value in notes.items() if not name.startswith(ARTIFACT)}
        return cls(shared.number, state, values, record, user_attrs)


class KnownTrials:
    """This copy lasts as long as the worker, so that a query needs only the changes."""

    def __init__(self) -> None:
        self.by_number: dict[int, KnownTrial] = {}
        self.study_notes: dict[str, str] = {}
        self.is_fixed = False
        """If true, the trial that asked last must take its config as it is."""
        self.paths = PathNode()
        self.reference: dict[int, float] = {}
        """These are the finite reports of the first complete trial that made any."""
        self.are_shuffled = False
        """If true, a complete trial reported its steps out of order."""
        self.choices: dict[str, Categories] = {}
        """These are the objects that this worker's trials listed, for which configs hold labels."""
        self._cursor: Cursor = (0, 0, 0)
        self._ends: dict[int, PathNode] = {}

    def update(self, job: Job, **requests: Any) -> None:
        news = consult(job, StudyQuery(self._cursor, **requests))
        if news is None:
            return
        self._cursor, self.is_fixed = news.cursor, news.is_fixed
        self.study_notes |= news.notes
        for shared in sorted(news.trials, key=lambda shared: shared.number):
            self.add(KnownTrial.of(shared))

    def add(self, trial: KnownTrial) -> None:
        number, record = trial.number, trial.record
        self.by_number[number] = trial
        if earlier := self._ends.pop(number, None):
            earlier.ends.discard(number)
        if record.genes and (end := self.paths.follow(record.path)):
            end.ends.add(number)
            self._ends[number] = end
        if trial.state == "COMPLETE":
            self.are_shuffled |= record.is_shuffled
            self.reference = self.reference or {s: v for s, v in record.steps if math.isfinite(v)}

    def note_choices(self, name: str, choices: Categories) -> None:
        if name not in self.choices:
            for trial in self.by_number.values():
                trial.frozen = None
        self.choices[name] = choices


@dataclass
class PathNode:
    """This is a node in the tree of the discrete values that trials took, which prevents repeats.

    The search knows only the union of each parameter's ranges. Where one bounds another, many of
    its proposals therefore come to the same trial, and only the trial can see that.
    """

    children: dict[tuple[str, str], dict[str, "PathNode"]] = field(default_factory=dict)
    """The keys are the name and range that were asked for next, and then the value."""
    size: float = 0
    """The range that was asked for next has so many values."""
    ends: set[int] = field(default_factory=set)
    """These trials have come no further."""

    def follow(self, path: Iterable[tuple[str, Range | Categories, Any]]) -> "PathNode | None":
        """Give None once the path has a continuous value, or one outside its range."""
        node = self
        for name, asked, value in path:
            values = node.children.setdefault((name, repr(asked.gene)), {})
            node.size = asked.size
            if not asked.is_discrete or asked.settle(value, 0)[1] != value:
                return None
            node = values.setdefault(token(value), PathNode())
        return node

    def is_used_up(self, counts: TrialFilter) -> bool:
        if not self.children:
            return any(map(counts, self.ends))
        values, *others = self.children.values()
        if others or len(values) < self.size:
            return False
        return all(node.is_used_up(counts) for node in values.values())

    def leads_to_nothing_new(
        self, name: str, asked: Range | Categories, value: Any, counts: TrialFilter
    ) -> bool:
        node = self.children.get((name, repr(asked.gene)), {}).get(token(value))
        return node is not None and node.is_used_up(counts)
