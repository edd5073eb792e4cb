"""Run one trial: choose its values, keep its record, and pass its reports to the search."""

import json
import logging
import math
import random
import threading
from contextlib import suppress
from datetime import datetime
from itertools import pairwise
from pickle import PicklingError
from statistics import fmean
from typing import Any, Literal
from urllib.parse import quote

import cloudpickle

from evaluators.errors import ContractError, Pruned
from evaluators.integrations.optuna.distributions import Categories, Range
from evaluators.integrations.optuna.records import (
    KnownTrial,
    KnownTrials,
    PathNode,
    TrialFilter,
    TrialRecord,
)
from evaluators.job import (
    ARTIFACT,
    RECORD,
    UNKNOWN_EPOCHS,
    Job,
    Stopped,
    Suggestions,
    TrialState,
    announce,
    as_note,
    scratch_folder,
    send_notes,
    spec_of,
)
from evaluators.settings import Context

_NOT_PROPOSED = object()

logger = logging.getLogger("evoladder.job")


class LiveTrial:
    """The objective's `Trial` and its study's storage both act through this."""

    def __init__(self, job: Job, known: KnownTrials, context: Context) -> None:
        self.job, self.known, self.context = job, known, context
        self.number = spec_of(job).number
        self.record = TrialRecord(start=datetime.now().isoformat())
        self.own = KnownTrial(self.number, "RUNNING", None, self.record, {})
        self.reporter = Reporter(job, self.record, known, may_prune=not context.any_epoch_counts)
        self.asked: dict[str, tuple[Range | Categories, Any]] = {}
        self.stop: str | None = None
        """This is the reason why the search is to end with this trial, if it is."""
        self.lock = threading.RLock()
        """The job's channel takes one question at a time, and an objective may have threads."""
        self._node: PathNode | None = known.paths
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
                self._node = self._node and self._node.follow([(name, asked, stored)])
                if isinstance(asked, Categories):
                    self.known.note_choices(name, asked)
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
        """Return the value, or the nearest other if every trial that can follow from it has run."""
        node = self._node
        if node is None or not asked.is_discrete:
            return value
        if not self.asked:
            self.ask()
        # A failure may have come before its last parameter, so it turns no proposal away.
        taken = self._others_in("WAITING", "RUNNING", "COMPLETE", "PRUNED")
        if self.known.is_fixed or not node.leads_to_nothing_new(name, asked, value, taken):
            return value
        others = (
            other
            for other in asked.around(value)
            if not node.leads_to_nothing_new(name, asked, other, lambda n: n != self.number)
        )
        return next(others, value)

    def _others_in(self, *states: TrialState) -> TrialFilter:
        trials = self.known.by_number
        return lambda number: number != self.number and trials[number].state in states

    def _was_the_last_untried(self) -> bool:
        if self._node is None or not self.asked:
            return False
        self.ask()
        has_ended = self._others_in("COMPLETE", "PRUNED")
        return self.known.paths.is_used_up(lambda n: n == self.number or has_ended(n))


class Reporter:
    """This tells the search of a trial's genes, its steps and its result.

    Step s is epoch s + 1, and the returned value is the last epoch's. Steps that come in no order
    are test problems, as for Optuna's Wilcoxon pruner. An epoch is then a count of problems, and
    its value an estimate of the mean over all of them.

    Reports are passed on only when the objective asks whether to prune, as one that never asks must
    never be stopped.
    """

    def __init__(self, job: Job, record: TrialRecord, known: KnownTrials, may_prune: bool) -> None:
        self.ending: Stopped | Pruned | None = None
        """This is what ended the trial at a rung, if anything did."""
        self._job, self._record, self._known, self._may_prune = job, record, known, may_prune
        self._genes_before_training: int | None = (
            None  # how many genes it had met when it first asked
        )
        self._asked = 0  # how many reports it had made when it last asked
        self._passed_on = 0  # how many of them have been passed on, or passed over
        self._epoch = 0  # the last that was passed on
        self._steps_rise = True

    def is_over(self) -> bool:
        steps = self._record.steps
        if len(steps) > self._asked and self._may_prune:
            is_first = self._genes_before_training is None
            if is_first:
                self._genes_before_training = len(self._record.genes)
                self.announce("training")
            self._steps_rise &= all(
                a < b for (a, _), (b, _) in pairwise(steps[max(self._asked, 1) - 1 :])
            )
            self._asked = len(steps)
            if is_first or not (self._known.reference or self._is_regular() or self._is_measuring):
                self._known.update(self._job)
            # Until a whole trial has been seen, irregular steps may be either kind.
            if self._known.reference or self._is_regular():
                self._pass_on()
        return self.ending is not None

    def conclude(self, results: dict[str, float], is_finite: bool) -> None:
        job, has_steps = self._job, self._genes_before_training is not None
        if self._is_measuring and has_steps:
            self._pass_on()
        last = self.last_epoch if has_steps else job.full_epochs
        # A trial that gives up at once says nothing of how long the others are.
        shows_the_length = self._is_measuring and (has_steps or is_finite)
        if shows_the_length and not has_steps:
            last = 1
        self.announce("returned", last if shows_the_length else None)
        if job.full_epochs == 1 and has_steps and len(self._record.steps) > 1:
            logger.warning(
                "This trial could have been pruned, but the first to finish had no steps. To "
                "prune, start anew with `epochs`, the number of steps of a whole trial."
            )
        if last < job.full_epochs:
            job.finish()
        job.report(last, results)

    @property
    def last_epoch(self) -> int:
        steps, longest = self._record.steps, min(self._job.full_epochs, UNKNOWN_EPOCHS - 1)
        last = self._epoch_of(len(steps)) if self._is_shuffled else max(steps)[0] + 1
        return min(max(last, self._epoch), longest)

    @property
    def went_on(self) -> bool:
        """Whether the trial has trained to its end, although it was told to stop."""
        is_whole = self.last_epoch == self._job.full_epochs
        return is_whole or len(self._record.steps) > self._asked

    def announce(
        self, stage: Literal["training", "returned", "failed"], epochs: int | None = None
    ) -> None:
        genes, config = dict(self._record.genes), dict(self._record.config)
        late = (
            ()
            if self._genes_before_training is None
            else tuple(genes)[self._genes_before_training :]
        )
        announce(self._job, Suggestions(genes, config, late, stage, epochs))

    @property
    def _is_measuring(self) -> bool:
        return self._job.full_epochs == UNKNOWN_EPOCHS

    @property
    def _is_shuffled(self) -> bool:
        return self._known.are_shuffled or not self._steps_rise

    def _is_regular(self) -> bool:
        """Whether the steps so far count up from 0, or are three or more at equal distances."""
        steps = self._record.steps
        first, last, gaps = steps[0][0], steps[-1][0], len(steps) - 1
        is_even = gaps > 1 and last - first == gaps * (steps[1][0] - first)
        return self._steps_rise and (last == gaps or is_even)

    def _epoch_of(self, problems: int) -> int:
        if self._is_measuring or not self._known.reference:
            return problems
        return math.ceil(problems * self._job.full_epochs / len(self._known.reference))

    def _pass_on(self) -> None:
        job, steps = self._job, self._record.steps
        while self.ending is None and self._passed_on < len(steps):
            step, value = steps[self._passed_on]
            self._passed_on += 1
            epoch = self._epoch_of(self._passed_on) if self._is_shuffled else step + 1
            if epoch >= job.full_epochs - self._is_measuring:
                continue
            if not math.isfinite(value):
                self._prune_if_diverged(step, value)
                continue
            value = self._estimate(self._passed_on) if self._is_shuffled else value
            if epoch > self._epoch and math.isfinite(value):
                self._epoch = epoch
                try:
                    job.report(epoch, {spec_of(job).metric: value})
                except Stopped as ending:
                    self.ending = ending

    def _prune_if_diverged(self, step: int, value: float) -> None:
        """A metric may be undefined at first in every trial, and one bad step may be a fluke."""
        before = self._record.steps[max(self._passed_on - 2, 0)][1]
        if step in self._known.reference and not math.isfinite(before):
            self.ending = Pruned(f"it reported {value} at step {step}")

    def _estimate(self, count: int) -> float:
        """Estimate the mean. Comparing each problem with a whole trial's cancels its difficulty."""
        steps, reference = self._record.steps, self._known.reference
        if not reference:
            return fmean(value for _, value in steps)  # it is that whole trial
        gaps = [value - reference[step] for step, value in steps[:count] if step in reference]
        return fmean(reference.values()) + sum(gaps) / len(gaps) if gaps else math.nan
