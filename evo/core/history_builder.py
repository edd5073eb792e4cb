"""Fold rows into a History: the only code that writes to one.

A live search, a resumed one and a report pass it the same rows, so they cannot disagree.
"""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

from evo.core.budget import Usage
from evo.core.candidate import Attempt, Candidate, Curves, Outcome, ReadOnlyDict, ReadOnlyList
from evo.core.constraints import Constraints, FeasibilityJudge
from evo.core.history import History, OpenJob, Result
from evo.core.messages import Cause
from evo.core.objectives import Front, Objectives
from evo.core.outcome import Scoring, finite
from evo.core.rows import (
    AttemptRow,
    AttributeRow,
    CandidateAmendment,
    CandidateRow,
    JobRow,
    MetricRow,
    PredictionRow,
    ProxyRow,
    RequestRow,
    Row,
)

# The ways past the guards that make a History read-only to all others.
_set: Any = object.__setattr__
_append: Any = list.append
_put: Any = dict.__setitem__
_delete: Any = dict.__delitem__

FINAL_STATUSES = ("done", "failed", "rejected", "abandoned")


class HistoryBuilder:
    def __init__(
        self,
        objectives: Objectives,
        constraints: Constraints,
        rungs: tuple[int, ...],
        identity: Callable[[dict[str, Any], str], str] | None,
    ) -> None:
        """With an `identity`, the history is for a strategy, and so holds no test metric."""
        self.history = History(objectives, rungs)
        self.constraints = constraints
        self.usage = Usage()
        self.open_jobs: dict[int, OpenJob] = {}
        self.jobs = 0
        self.requests: dict[str, Candidate] = {}
        self.requested_at: dict[Candidate, int] = {}
        """This is the step of the last request for each."""
        self.scoring = Scoring(objectives, constraints.limits, rungs)
        self.spent_at_best = 0.0
        """This much had been spent when the front last gained a member."""
        self.test_means: dict[tuple[int, int, int], dict[str, float]] | None = None
        """With folds, a job goes on from these test metrics, by candidate, replicate and epoch."""
        self._front = Front[Candidate]()
        self._feasibility = FeasibilityJudge(constraints)
        self._identity = identity
        self._shows = cache(
            lambda name: not (identity and objectives.is_secret(name)) or name in constraints.limits
        )
        # What is said of a candidate counts once its job has ended.
        self._attributes: dict[int, dict[str, float]] = defaultdict(dict)
        self._proxies: dict[int, dict[str, float]] = defaultdict(dict)
        self._folds: dict[type, Callable[[Any], None]] = {
            CandidateRow: self._add_candidate,
            CandidateAmendment: self._amend_candidate,
            JobRow: self._add_job,
            AttemptRow: self._add_attempt,
            MetricRow: self._add_metric,
            PredictionRow: self._add_prediction,
            RequestRow: self._add_request,
            AttributeRow: lambda row: _put(self._attributes[row.candidate], row.name, row.value),
            ProxyRow: lambda row: _put(self._proxies[row.candidate], row.name, row.value),
        }

    def add(self, row: Row) -> None:
        if fold := self._folds.get(type(row)):
            fold(row)

    def replay(self, rows: Iterable[Row], others: Mapping[type, Callable[[Any], None]]) -> None:
        """Add stored rows. Those of the kinds in `others` go there instead."""
        folds = {**self._folds, **others}
        for row in rows:
            folds[type(row)](row)

    def attributes_of(self, candidate: Candidate) -> Mapping[str, float]:
        """Return the candidate's attributes, with those that its open job has measured."""
        return {**candidate.attributes, **self._attributes.get(candidate.id, {})}

    def outcome_so_far(self, job: OpenJob, reached: int) -> Outcome:
        """Return what the job would have achieved if it ended at that epoch."""
        return self.scoring.outcome(job.whole_curves(reached), reached)

    def note_resumes(self, resumes: bool) -> None:
        _set(self.history, "resumes", resumes or self.history.stop_or_go)

    def note_rungs(self, rungs: tuple[int, ...]) -> None:
        _set(self.history, "rungs", rungs)
        self.scoring = replace(self.scoring, rungs=rungs)

    def note_stop_or_go(self, stop_or_go: bool) -> None:
        _set(self.history, "stop_or_go", stop_or_go)

    def _add_candidate(self, row: CandidateRow) -> None:
        history, config = self.history, ReadOnlyDict(json.loads(row.config))
        parents = () if row.parents == "[]" else tuple(map(int, row.parents[1:-1].split(",")))
        why = row.outside
        candidate = Candidate(row.id, row.key, config, parents=parents, breach=why, outside=why)
        _append(history.candidates, candidate)
        self._index(candidate)

    def _amend_candidate(self, row: CandidateAmendment) -> None:
        """Change a candidate's config.

        It keeps its old key too, so that it is not proposed again.
        """
        candidate = self.history.candidates[row.id]
        _set(candidate, "key", row.key)
        _set(candidate, "config", ReadOnlyDict(json.loads(row.config)))
        self._index(candidate)

    def _index(self, candidate: Candidate) -> None:
        history, config, key = self.history, candidate.config, candidate.key
        _put(history.by_key, key, candidate)
        if self._identity and (identity := self._identity(config, key)) not in history.identities:
            _put(history.identities, identity, candidate)

    def _add_request(self, row: RequestRow) -> None:
        self.requests[row.name] = candidate = self.history.candidates[row.candidate]
        self.requested_at[candidate] = row.step

    def _add_prediction(self, row: PredictionRow) -> None:
        candidate = self.history.candidates[row.candidate]
        _set(candidate, "predictions", ReadOnlyDict({**candidate.predictions, row.rung: row.value}))

    def _add_job(self, row: JobRow) -> None:
        if job := self.open_jobs.get(row.id):  # it has learnt where a full training ends
            job.row, job.price = row, None
            _set(job.candidates[0], "target", row.to_epoch)
            return
        ids = json.loads(row.batch or "[]") if row.candidate is None else [row.candidate]
        candidates = [self.history.candidates[id_] for id_ in ids]
        self.open_jobs[row.id] = OpenJob(row, candidates, paid_to=row.from_epoch)
        self.jobs = row.id
        for candidate in candidates:
            if row.replicate:
                _set(candidate, "repeating", candidate.repeating + row.repeat)
                _set(candidate, "last_replicate", max(candidate.last_replicate, row.replicate))
            else:
                _set(candidate, "target", row.to_epoch)
                _set(candidate, "dropped", False)
                _set(candidate, "failed", False)  # the user may have asked for it again
                _set(candidate, "abandoned", False)
                _put(self.history.in_flight, candidate.id, candidate)

    def _add_metric(self, row: MetricRow) -> None:
        if self.test_means is not None and not self._shows(row.name):
            at_epoch = self.test_means.setdefault((*self.open_jobs[row.job].owner, row.epoch), {})
            at_epoch[row.name] = math.nan if row.value is None else row.value
        job_id, _, epoch, name, value = row
        job = self.open_jobs[job_id]
        job.reached = epoch
        if self._shows(name):
            job.curves[name][epoch] = math.nan if value is None else value

    def _add_attempt(self, row: AttemptRow) -> None:
        job = self.open_jobs[row.job]
        achieved = None
        if row.status == "done" and not job.scoring:
            curves = job.whole_curves(row.to_epoch)
            is_complete = bool(row.converged) or row.to_epoch == self.history.rungs[-1]
            outcome = self.scoring.outcome(curves, row.to_epoch, is_complete)
            achieved = curves, outcome
            # Which epoch counts depends on the constraints, which a resume may have changed.
            if (value := outcome.metrics.get(self.history.objectives.metric)) != row.value:
                row = row._replace(value=value)
        attempt = Attempt(
            job.row, row, self.history.rungs[-1] if row.converged else job.row.to_epoch
        )
        if not (job.scoring or job.row.replicate):
            candidate = job.candidates[0]
            earlier = candidate.attempts[:-1] if job.running else candidate.attempts
            _set(candidate, "attempts", (*earlier, attempt))
        job.attempts = row.attempt
        if row.status == "running":
            job.reached = job.reached if job.running else row.from_epoch
            job.running = row
            return
        _append(self.history.attempts, attempt)
        job.running = None
        job.deaths += row.cause == Cause.DIED and row.status == "interrupted"
        job.paid += row.cost
        job.paid_to = max(job.paid_to, row.to_epoch)
        if job.row.is_charged:
            self.usage.add(job, row)
        if row.status in FINAL_STATUSES and not row.retried:
            del self.open_jobs[row.job]
            if job.row.replicate:
                self._close_replicate(job, row, achieved and achieved[1])
            else:
                self._close(job)
                if row.status == "abandoned":  # no strategy may learn from it
                    _set(job.candidates[0], "abandoned", not job.scoring)
                elif not job.scoring:
                    self._add_result(job, row, achieved)

    def _close_replicate(self, job: OpenJob, row: AttemptRow, outcome: Outcome | None) -> None:
        (candidate,) = job.candidates
        _set(candidate, "repeating", candidate.repeating - job.row.repeat)
        if outcome is None:
            return
        values = self.history.objectives.values_among(outcome.metrics, candidate.attributes)
        found = {
            "replicates": row.value,
            "replicate_values": ReadOnlyDict(values),
            "replicate_breaches": self.constraints.unmet_by(
                {**candidate.attributes, **outcome.metrics}
            ),
        }
        for name, value in found.items():
            if value is not None:
                every = {**getattr(candidate, name), job.row.replicate: value}
                _set(candidate, name, ReadOnlyDict(sorted(every.items())))

    def _close(self, job: OpenJob) -> None:
        for candidate in job.candidates:
            _set(candidate, "target", None)
            _delete(self.history.in_flight, candidate.id)
            if measured := self._attributes.pop(candidate.id, None):
                _set(candidate, "attributes", self._shown({**candidate.attributes, **measured}))
            if job.scoring:
                _set(candidate, "proxies", self._shown(self._proxies.pop(candidate.id, {})))
                self._judge(candidate)
                _append(self.history.scored, candidate)

    def _add_result(
        self, job: OpenJob, row: AttemptRow, achieved: tuple[Curves, Outcome] | None
    ) -> None:
        history, candidate = self.history, job.candidates[0]
        if achieved:
            reports, outcome = achieved
            curves = ((name, finite(curve)) for name, curve in reports.items())
            _set(candidate, "reports", reports)
            _set(candidate, "curves", ReadOnlyDict(item for item in curves if item[1]))
            _set(candidate, "outcome", outcome)
            _set(candidate, "epoch", row.to_epoch)
            _set(candidate, "value", row.value)
            _set(candidate, "full", outcome.complete)
            is_in_place = history.stop_or_go or bool(row.in_place)
            _set(candidate, "dropped", is_in_place and not outcome.complete)
        elif row.status == "failed":
            _set(candidate, "failed", True)
        self._judge(candidate)
        ending = (row.status, job.row.to_epoch, row.value, candidate.full)
        _append(history.results, Result(candidate, *ending, row.from_epoch, row.seconds))
        if candidate.full and candidate.feasible:
            self._offer_to_the_front(candidate)

    def _judge(self, candidate: Candidate) -> None:
        if self.constraints.limits and not candidate.outside:
            _set(candidate, "breach", self._feasibility.breach(candidate))

    def _offer_to_the_front(self, candidate: Candidate) -> None:
        history, objectives = self.history, self.history.objectives
        if self._front.offer(candidate, objectives.point(objectives.values_of(candidate))):
            _set(history, "front", ReadOnlyList(self._front.members))
            _set(history, "best", history.front[0])
            self.spent_at_best = self.usage.spent

    def _shown(self, values: Mapping[str, float]) -> Mapping[str, float]:
        """Drop secret values and sort the rest, as the database does not keep their order."""
        return ReadOnlyDict((name, values[name]) for name in sorted(values) if self._shows(name))
