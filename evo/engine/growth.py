"""All that the engine does for an Optuna objective, which names its own genes as it runs.

The space and the rungs grow with what its trials suggest, and each trial sees the search as
a study.
"""

import json
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from evaluators.job import (
    RECORD,
    STUDY_NAME,
    STUDY_SYSTEM_ATTR,
    STUDY_USER_ATTR,
    UNKNOWN_EPOCHS,
    Cursor,
    SharedTrial,
    StudyNews,
    Suggestions,
    TrialState,
)
from evo.core.candidate import Candidate
from evo.core.events import Warned
from evo.core.messages import Cause
from evo.core.objectives import Objectives
from evo.core.rows import CandidateAmendment, NoteRow, Setting
from evo.engine.journal import Journal
from evo.engine.protocol import Request
from evo.spaces import Space
from evo.spaces.genes.kinds import as_json
from evo.spaces.growing import SuggestedGenes
from evo.strategies.base import Action, Strategy, Train, Turn
from evo.strategies.breeding import Proposal


class Trials:
    """Every candidate is a trial.

    Its state and values are the history's, and the rest is in notes.
    """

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


class Scout(Strategy):
    """This stands in for the strategy until trials have shown their genes and their length."""

    def decide(self, turn: Turn) -> Action:
        name = f"trial {len(self.history.candidates)}"
        why = "to meet the objective's genes, and see how many steps it has"
        return Train(turn.enrol(Proposal(name, name, {})), self.problem.full_epochs, {"why": why})


@dataclass
class Growth:
    genes: SuggestedGenes
    epochs: int
    strategy_for: Callable[[Space, int], Strategy]
    """This makes a new strategy, for a space and the length of a full training."""
    identity: dict[str, Any] = field(default_factory=dict)
    """This is the search's identity as it is stored. Its epochs and rungs follow the length."""
    trials: Trials = field(default_factory=Trials)

    def news(self, owner: tuple[int, int], since: Cursor, journal: Journal) -> StudyNews:
        return self.trials.news(owner, since, self.genes.genes, journal)

    def request(self, config: dict[str, Any], asking: Candidate) -> Request:
        """Enqueue a config, named so that a trial which is run again does not repeat it."""
        key = as_json(config)
        return Request(f"trial {asking.id} enqueued {key}", Proposal.of(config, self.genes.space()))

    def hear(
        self, suggestions: Suggestions, candidate: Candidate, journal: Journal
    ) -> Strategy | None:
        """Take a trial's suggestions, and return a new strategy if one is needed.

        Raises InputError if the genes do not make a space.
        """
        tried = (other.config for other in journal.history.candidates if other.epoch)
        genes = self.genes.after(suggestions, lambda: tried)
        epochs = (
            suggestions.epochs
            if suggestions.epochs and self.epochs == UNKNOWN_EPOCHS
            else self.epochs
        )
        self._amend(candidate, suggestions, journal)
        if (genes, epochs) == (self.genes, self.epochs):
            return None
        strategy = self.strategy_for(genes.space(), epochs)
        self.genes, self.epochs = genes, epochs
        self.identity |= {"epochs": epochs, "rungs": strategy.problem.rungs}
        settings = {
            "met": asdict(genes),
            "identity": self.identity,
            "strategy_version": strategy.version,
            "strategy_state": {},
            "fits_since": journal.step,
        }
        for name, value in settings.items():
            journal.write(Setting(name, json.dumps(value)))
        return strategy

    def _amend(self, candidate: Candidate, suggestions: Suggestions, journal: Journal) -> None:
        """A candidate's config becomes what its trial really used."""
        given, config = candidate.config, suggestions.config
        if suggestions.stage != "returned":  # it may yet come to these
            config = {name: given[name] for name in self.genes.free if name in given} | config
        if (key := as_json(config)) == as_json(given) and given:
            return
        unused = sorted(name for name in given if given[name] != config.get(name))
        if (
            unused
            and suggestions.stage != "failed"
            and candidate in journal.builder.requests.values()
        ):
            message = f"Your candidate {candidate.key} was trained as {key}"
            journal.events.append(
                Warned(f"{message}: the objective does not take its {unused[0]}.")
            )
        if journal.history.by_key.get(key, candidate) is not candidate:
            key = f"{key} #{candidate.id}"
        journal.write(CandidateAmendment(key, json.dumps(config), candidate.id))
