"""A search as the study that an Optuna objective sees: every candidate is a trial."""

import json
import uuid
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from evaluators.study_messages import (
    RECORD,
    STUDY_NAME,
    STUDY_SYSTEM_ATTR,
    STUDY_USER_ATTR,
    Cursor,
    SharedTrial,
    StudyNews,
    TrialState,
)
from evo.core.candidate import Candidate
from evo.core.messages import Cause
from evo.core.objectives import Objectives
from evo.core.rows import NoteRow
from evo.engine.journal import Journal


class Trials:
    """States and values are the history's. The rest is in the trials' notes, which it lacks."""

    def __init__(self) -> None:
        self._notes: dict[int, dict[str, str]] = defaultdict(dict)
        self._study_notes: dict[str, str] = {}
        self._noted: list[int] = []  # the candidate of each note, in order

    def hear(self, notes: Iterable[NoteRow]) -> None:
        for candidate, replicate, name, value in notes:
            if replicate:
                continue
            if name.startswith((STUDY_NAME, STUDY_SYSTEM_ATTR, STUDY_USER_ATTR)):
                self._study_notes[name] = value
            else:
                self._notes[candidate][name] = value
                self._noted.append(candidate)

    def news(
        self, owner: tuple[int, int], since: Cursor, genes: Mapping[str, Any], journal: Journal
    ) -> StudyNews:
        if STUDY_NAME not in self._study_notes:
            name = NoteRow(owner[0], 0, STUDY_NAME, json.dumps(f"no-name-{uuid.uuid4()}"))
            journal.write(name)
            self.hear([name])
        history, (notes, attempts, candidates) = journal.history, since
        changed = {*self._noted[notes:], *history.in_flight}
        changed.update(range(candidates, len(history.candidates)))
        ended = (attempt.job.candidate for attempt in history.attempts[attempts:])
        changed.update(number for number in ended if number is not None)
        is_requested = history.candidates[owner[0]] in journal.builder.requests.values()
        return StudyNews(
            (len(self._noted), len(history.attempts), len(history.candidates)),
            [self._shared(history.candidates[n], genes, history.objectives) for n in changed],
            dict(self._study_notes),
            is_fixed=is_requested or owner[1] > 0,
        )

    def _shared(
        self, candidate: Candidate, genes: Mapping[str, Any], objectives: Objectives
    ) -> SharedTrial:
        notes, state = dict(self._notes.get(candidate.id, {})), _state(candidate)
        if RECORD not in notes:
            notes[RECORD] = json.dumps(_record(candidate, genes, objectives.metric))
        values = objectives.values_of(candidate)
        listed = [values[name] for name in objectives.names] if state == "COMPLETE" else None
        return SharedTrial(candidate.id, state, listed, notes)


def _state(candidate: Candidate) -> TrialState:
    last = candidate.attempts[-1].row if candidate.attempts else None
    if last is None or candidate.target is not None:
        return "RUNNING" if last and last.status == "running" else "WAITING"
    if candidate.full:
        return "COMPLETE"
    return "FAIL" if candidate.failed and last.cause != Cause.PRUNED else "PRUNED"


def _record(candidate: Candidate, genes: Mapping[str, Any], metric: str) -> dict[str, Any]:
    """Stand in for the record of a trial that has not begun, or was run before they were kept."""
    if candidate.target is not None or not candidate.attempts:
        return {"system": {"fixed_params": candidate.config}}
    config = {name: value for name, value in candidate.config.items() if name in genes}
    curve = candidate.curves.get(metric, {})
    returned_at = candidate.epoch if candidate.full else None
    return {
        "genes": {name: genes[name] for name in config},
        "config": config,
        "steps": [(epoch - 1, value) for epoch, value in curve.items() if epoch != returned_at],
    }
