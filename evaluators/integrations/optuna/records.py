"""A worker's copy of the study's trials, which the search brings up to date when it is asked."""

import json
import math
from dataclasses import dataclass, field
from typing import Any, Self

from evaluators.integrations.optuna.distributions import Categories, Range, distribution_of
from evaluators.integrations.optuna.tried import Fork
from evaluators.job import Job, consult
from evaluators.study_messages import (
    ARTIFACT,
    RECORD,
    Cursor,
    SharedTrial,
    StudyQuery,
    TrialState,
)


@dataclass
class Record:
    """What a trial has done. It is kept in a note, as JSON."""

    genes: dict[str, dict[str, Any]] = field(default_factory=dict)
    """In order, each with the bounds that this trial gave it."""
    config: dict[str, Any] = field(default_factory=dict)
    steps: list[tuple[int, float]] = field(default_factory=list)
    """Its reports, in the order in which it made them."""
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
    record: Record
    user_attrs: dict[str, Any]
    frozen: Any = None
    """Optuna's `FrozenTrial`, once an objective has asked for it."""

    @classmethod
    def of(cls, shared: SharedTrial) -> Self:
        notes = {name: json.loads(text) for name, text in shared.notes.items()}
        record, state, values = Record(**notes.pop(RECORD)), shared.state, shared.values
        if state in ("FAIL", "PRUNED") and record.returned:
            # The search counts an infinite value or a broken constraint as no result; Optuna does.
            is_nan = any(map(math.isnan, record.returned))
            state, values = ("FAIL", None) if is_nan else ("COMPLETE", record.returned)
        elif state == "PRUNED" and record.steps and not math.isnan(last := max(record.steps)[1]):
            values = [last]
        user_attrs = {name: value for name, value in notes.items() if not name.startswith(ARTIFACT)}
        return cls(shared.number, state, values, record, user_attrs)


class KnownTrials:
    """It lasts as long as the worker, so that each query is answered with the changes alone."""

    def __init__(self) -> None:
        self.by_number: dict[int, KnownTrial] = {}
        self.study_notes: dict[str, str] = {}
        self.is_fixed = False
        """Whether the trial that asked last must take its config as it is."""
        self.paths = Fork()
        self.reference: dict[int, float] = {}
        """The finite reports of the first complete trial that made any."""
        self.are_shuffled = False
        """Whether a complete trial reported its steps out of order."""
        self.choices: dict[str, Categories] = {}
        """The objects that this worker's trials listed, for which configs hold labels."""
        self._cursor: Cursor = (0, 0, 0)
        self._ends: dict[int, Fork] = {}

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

    def meet(self, name: str, choices: Categories) -> None:
        if name not in self.choices:
            for trial in self.by_number.values():
                trial.frozen = None
        self.choices[name] = choices
