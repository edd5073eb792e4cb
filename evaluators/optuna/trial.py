"""The `trial` that an Optuna objective is given: Optuna's interface, over a stop-or-go job."""

import json
import logging
import math
import random
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from pickle import PicklingError
from typing import Any, Self
from urllib.parse import quote

import cloudpickle

from evaluators.errors import ContractError
from evaluators.job import Job, as_note, as_number, scratch_folder, send_notes, spec_of
from evaluators.optuna.climb import Climb
from evaluators.optuna.distributions import Categories, Range
from evaluators.optuna.messages import ARTIFACT, RECORD, TrialState
from evaluators.optuna.records import KnownTrial, KnownTrials, Record
from evaluators.optuna.tried import Counts, Fork
from evaluators.settings import Context

_CONSTRAINT = "constraints:"
_NOT_PROPOSED = object()

logger = logging.getLogger("evoladder.job")


class LiveTrial:
    """The trial that a job runs: what it has done, and its line to the search."""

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


class Trial:
    """It needs no Optuna until the objective asks for its study, which is Optuna's own."""

    def __init__(self, live: LiveTrial) -> None:
        self.number = self._trial_id = live.number
        self.datetime_start = datetime.fromisoformat(live.record.start or "")
        self.relative_params: dict[str, Any] = {}
        self._live = live

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # type: ignore[override]
        """`isinstance` reads this, and Optuna's own functions ask whether it is their `Trial`."""
        return getattr(sys.modules.get("optuna.trial"), "Trial", Trial)

    def __deepcopy__(self, memo: object) -> Self:
        """scikit-learn copies an estimator's callbacks, and they must still reach the search."""
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process gets Optuna's own trial, in a copy of the study."""
        study = self.study
        return self.__class__, (study, self.number)

    @cached_property
    def study(self) -> Any:
        from evaluators.optuna.study import LiveStudy

        return LiveStudy(self._live)

    @property
    def storage(self) -> Any:
        return self.study._storage

    def suggest_float(
        self, name: str, low: float, high: float, *, step: float | None = None, log: bool = False
    ) -> Any:
        return self._live.suggest(name, Range.of(float, low, high, step, log))

    def suggest_int(self, name: str, low: int, high: int, step: int = 1, log: bool = False) -> Any:
        return self._live.suggest(name, Range.of(int, low, high, step, log))

    def suggest_categorical(self, name: str, choices: Sequence[Any]) -> Any:
        return self._live.suggest(name, Categories(choices))

    def suggest_uniform(self, name: str, low: float, high: float) -> Any:
        return self.suggest_float(name, low, high)

    def suggest_loguniform(self, name: str, low: float, high: float) -> Any:
        return self.suggest_float(name, low, high, log=True)

    def suggest_discrete_uniform(self, name: str, low: float, high: float, q: float) -> Any:
        return self.suggest_float(name, low, high, step=q)

    def report(self, value: float, step: int) -> None:
        self._need_one_objective("report")
        if int(step) < 0:
            raise ValueError(f"a report's step cannot be negative, as {step} is")
        self._live.report(int(step), as_number("the value of trial.report", value))

    def should_prune(self) -> bool:
        self._need_one_objective("should_prune")
        with self._live.lock:
            return self._live.climb.is_over()

    def set_user_attr(self, key: str, value: Any) -> None:
        self._live.set_user_attr(key, value)

    def set_system_attr(self, key: str, value: Any) -> None:
        self._live.set_system_attr(key, value)

    def set_constraint(self, key: str, value: float) -> None:
        if math.isnan(number := as_number(key, value)):
            raise ValueError(f"the constraint {key!r} cannot be NaN")
        if key not in self.constraints:
            self.set_system_attr(f"{_CONSTRAINT}{key}", number)

    @property
    def params(self) -> dict[str, Any]:
        return {name: value for name, (_, value) in self._live.asked.items()}

    @property
    def distributions(self) -> dict[str, Any]:
        return {name: asked.for_optuna() for name, (asked, _) in self._live.asked.items()}

    @property
    def user_attrs(self) -> dict[str, Any]:
        return dict(self._live.own.user_attrs)

    @property
    def system_attrs(self) -> dict[str, Any]:
        return dict(self._live.record.system)

    @property
    def constraints(self) -> dict[str, float]:
        attrs = self.system_attrs.items()
        return {k.removeprefix(_CONSTRAINT): v for k, v in attrs if k.startswith(_CONSTRAINT)}

    def _need_one_objective(self, call: str) -> None:
        if len(self._live.context.directions) > 1:
            raise NotImplementedError(f"trial.{call} cannot go with several objectives")
