"""The trial that a job runs: its values, its record, and its line to the search."""

import json
import logging
import random
import threading
from contextlib import suppress
from datetime import datetime
from pickle import PicklingError
from typing import Any
from urllib.parse import quote

import cloudpickle

from evaluators.errors import ContractError
from evaluators.integrations.optuna.climb import Climb
from evaluators.integrations.optuna.distributions import Categories, Range
from evaluators.integrations.optuna.records import KnownTrial, KnownTrials, Record
from evaluators.integrations.optuna.tried import Counts, Fork
from evaluators.job import Job, as_note, scratch_folder, send_notes, spec_of
from evaluators.settings import Context
from evaluators.study_messages import ARTIFACT, RECORD, TrialState

_NOT_PROPOSED = object()

logger = logging.getLogger("evoladder.job")


class LiveTrial:
    """The objective's `Trial` and its study's storage both act through this."""

    def __init__(self, job: Job, known: KnownTrials, context: Context) -> None:
        self.job, self.known, self.context = job, known, context
        self.number = spec_of(job).number
        self.record = Record(start=datetime.now().isoformat())
        self.own = KnownTrial(self.number, "RUNNING", None, self.record, {})
        self.climb = Climb(job, self.record, known, may_prune=not context.any_epoch_counts)
        self.asked: dict[str, tuple[Range | Categories, Any]] = {}
        self.stop: str | None = None
        """Why the search is to end with this trial."""
        self.lock = threading.RLock()
        """The job's channel takes one question at a time, and an objective may have threads."""
        self._fork: Fork | None = known.paths
        self._steps: set[int] = set()
        self._published = 0  # how many reports the search has in the record

    def suggest(self, name: str, asked: Range | Categories) -> Any:
        """What the search did not foresee is drawn here, alike in every attempt."""
        if not isinstance(name, str):
            raise ContractError(f"a parameter's name must be text, not {name!r:.80}")
        with self.lock:
            if name not in self.asked:
                value, stored = self._settle(name, asked)
                self.asked[name] = asked, value
                self.record.genes[name], self.record.config[name] = asked.gene, stored
                self._fork = self._fork and self._fork.follow([(name, asked, stored)])
                if isinstance(asked, Categories):
                    self.known.meet(name, asked)
                self.publish()
            return self.asked[name][1]

    def report(self, step: int, value: float) -> None:
        with self.lock:
            if step not in self._steps:  # Optuna, too, keeps the first report of a step
                self._steps.add(step)
                self.record.steps.append((step, value))
                if len(self._steps) > 1.1 * self._published:  # or a long curve takes its square
                    self.publish()

    def set_user_attr(self, key: str, value: Any) -> None:
        self.own.user_attrs[key] = value
        send_notes(self.job, {str(key): self.as_json(key, value)})

    def set_system_attr(self, key: str, value: Any) -> None:
        with self.lock:
            self.record.system[key] = json.loads(self.as_json(key, value))
            if key.startswith(ARTIFACT):
                send_notes(self.job, {key: value})  # Optuna describes an artifact in JSON
            self.publish()

    def as_json(self, key: str, value: Any) -> str:
        """A value that no note can hold is kept as a file, and the note describes it."""
        with suppress(ContractError):
            return as_note(key, value)
        file = scratch_folder(self.job) / f"{quote(str(key), safe=''):.200}.pkl"
        try:
            file.write_bytes(cloudpickle.dumps(value))
        except (TypeError, ValueError, RuntimeError, PicklingError) as error:
            logger.warning(f"The attribute {key!r} is kept only as a short text: {error}.")
        else:
            self.job.attach(file)
        return json.dumps(f"{value!r:.1000}")

    def publish(self) -> None:
        self._published = len(self._steps)
        send_notes(self.job, {RECORD: json.dumps(vars(self.record))})

    def ask(self, **requests: Any) -> None:
        """Bring the known trials up to date, unless this one is over and so has no line."""
        with self.lock:
            if self.own.state == "RUNNING":
                self.known.update(self.job, **requests)

    def close(self, state: TrialState, outcome: tuple[int, dict[str, float]] | None = None) -> None:
        self.record.end = datetime.now().isoformat()
        self.publish()
        if state != "FAIL" and self._was_the_last_untried():
            self.stop = self.stop or "Every configuration of the objective has been tried."
        if self.stop or outcome:
            self.ask(stop=self.stop, outcome=outcome)
        self.own.state = state
        self.own.values = self.record.returned if state == "COMPLETE" else None

    def _settle(self, name: str, asked: Range | Categories) -> tuple[Any, Any]:
        """Give the value for the objective, and the one for the config."""
        unit = random.Random(f"{self.job.seed}/{name}").random()
        if self.number == 0 and isinstance(asked, Range):
            unit = 0.5  # it is never pruned, and ranges are set around what is likely to work
        proposed = self.job.config.get(name, _NOT_PROPOSED)
        _, stored = asked.settle(proposed, unit)
        if isinstance(asked, Range) and type(proposed) in (int, float) and stored != proposed:
            self.ask()
            if self.known.is_fixed:  # Optuna, too, runs an enqueued value outside its range
                return (type(stored)(proposed),) * 2
        return asked.settle(self._untried(name, asked, stored), unit)

    def _untried(self, name: str, asked: Range | Categories, value: Any) -> Any:
        """The value, or the nearest other if every trial that could follow from it has been run."""
        fork = self._fork
        if fork is None or not asked.is_discrete:
            return value
        if not self.asked:
            self.ask()
        # A failure may have come before its last parameter, so it turns no proposal away.
        taken = self._others_in("WAITING", "RUNNING", "COMPLETE", "PRUNED")
        if self.known.is_fixed or not fork.leads_to_nothing_new(name, asked, value, taken):
            return value
        others = (
            other
            for other in asked.around(value)
            if not fork.leads_to_nothing_new(name, asked, other, lambda n: n != self.number)
        )
        return next(others, value)

    def _others_in(self, *states: TrialState) -> Counts:
        trials = self.known.by_number
        return lambda number: number != self.number and trials[number].state in states

    def _was_the_last_untried(self) -> bool:
        if self._fork is None or not self.asked:
            return False
        self.ask()
        has_ended = self._others_in("COMPLETE", "PRUNED")
        return self.known.paths.is_used_up(lambda n: n == self.number or has_ended(n))
