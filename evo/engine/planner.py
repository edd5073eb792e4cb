"""Ask the strategy for its next action, check that it can be done, and record the decision.

Nothing is written until the action has passed. A strategy is overruled only where the search would
otherwise end with no fully trained candidate.
"""

import json
import math
import random
from collections import deque
from collections.abc import Container, Mapping, Sequence
from functools import partial
from numbers import Integral
from typing import Any

from evaluators.errors import InputError
from evo.core.candidate import Candidate
from evo.core.history import History, OpenJob
from evo.core.rows import CandidateRow, FitRow, JobRow, PredictionRow, RequestRow, Setting
from evo.engine.attempts import Attempts, job_seed
from evo.engine.protocol import FitFailed, Fitted, Request, StartFit
from evo.strategies.base import Action, Fit, Problem, Repeat, Score, Strategy, Train, Wait
from evo.strategies.breeding import Proposal


class InvalidAction(Exception):
    """A strategy asked for what cannot be done. The message completes "the strategy ..."."""


def check_action(
    action: object, problem: Problem, history: History, fitting: Container[str]
) -> None:
    match action:
        case Train(candidate, epoch, reasons):
            _check_trainable(candidate, history, "train")
            if (
                not isinstance(epoch, Integral)
                or epoch not in problem.rungs
                or epoch <= candidate.epoch
            ):
                ahead = [rung for rung in problem.rungs if rung > candidate.epoch]
                raise InvalidAction(
                    f"asked for epoch {epoch!r} of {candidate.key}, whose rungs ahead are {ahead}"
                )
            as_json(reasons or {}, "a job's reasons")
        case Repeat(candidate, reasons):
            check_enrolled(candidate, history)
            if not problem.can_repeat:
                raise InvalidAction(
                    "asked to repeat a training, but the table has one result a candidate"
                )
            if not candidate.full:
                raise InvalidAction(f"asked to repeat {candidate.key}, which is not fully trained")
            as_json(reasons or {}, "a job's reasons")
        case Score(candidates):
            if not problem.has_proxies:
                raise InvalidAction("asked for proxies, but this search has none")
            for candidate in candidates:
                _check_trainable(candidate, history, "score")
                if candidate.epoch or candidate.proxies is not None:
                    raise InvalidAction(
                        f"asked to score {candidate.key}, which is scored or trained"
                    )
            if not 0 < len(candidates) == len(set(candidates)):
                raise InvalidAction("asked to score no candidate, or one of them twice")
        case Fit(name):
            if not isinstance(name, str):
                raise InvalidAction(f"asked for a fit whose name, {name!r:.80}, is no text")
            if name in fitting:
                raise InvalidAction(
                    f"asked for the fit {name!r} again, while it is in turn.fitting"
                )
        case Wait():
            pass
        case _:
            raise InvalidAction(f"returned {action!r:.80}, not a Train, Repeat, Score, Fit or Wait")


def check_enrolled(candidate: object, history: History) -> None:
    if not isinstance(candidate, Candidate) or history.by_key.get(candidate.key) is not candidate:
        raise InvalidAction(f"named {candidate!r:.80}, which is no candidate from turn.enrol")


def as_json(value: object, what: str) -> str:
    try:
        if isinstance(value, dict):
            return json.dumps(value)
        problem = f"it is a {type(value).__name__}"
    except (TypeError, ValueError) as error:
        problem = str(error)
    raise InvalidAction(f"gave as {what} what is no JSON object ({problem})")


def _check_trainable(candidate: Candidate, history: History, verb: str) -> None:
    check_enrolled(candidate, history)
    if not candidate.unfinished:
        state = candidate.state if candidate.target is None else "in another job"
        raise InvalidAction(
            f"asked to {verb} {candidate.key}, which is not trainable: it is {state}"
        )


class Models:
    def __init__(self, strategy: Strategy) -> None:
        self.under_way: frozenset[str] = frozenset()
        self.failures = 0
        self._strategy = strategy
        self._latest: dict[str, Any] = {}
        self._failed_at: dict[str, int] = {}
        strategy.models = self._latest

    @property
    def unavailable(self) -> frozenset[str]:
        """These fits are under way, or have failed since the last result."""
        results = len(self._strategy.history.results)
        return self.under_way.union(name for name, at in self._failed_at.items() if at == results)

    def start(self, row: FitRow) -> StartFit:
        rng = random.Random(f"{self._strategy.problem.seed}/{row.step}/fit")
        self.under_way |= {row.name}
        try:
            return StartFit(
                row, self._strategy.fitter(Fit(row.name, json.loads(row.settings)), rng)
            )
        except Exception as error:
            return StartFit(row, partial(_raise, error))

    def finish(self, outcome: Fitted | FitFailed) -> None:
        self.under_way -= {outcome.row.name}
        if isinstance(outcome, Fitted):
            self._latest[outcome.row.name] = outcome.model
        else:
            self.failures += 1
            self._failed_at[outcome.row.name] = len(self._strategy.history.results)


def _raise(error: Exception) -> Any:
    raise error


MOST_FITS_IN_A_ROW = 1000


class Planner:
    """The planner turns the strategy's actions into jobs, and is the `Turn` that it is given."""

    def __init__(
        self, strategy: Strategy, attempts: Attempts, models: Models, start: Sequence[Request]
    ) -> None:
        self.rng = random.Random(0)
        self._strategy = strategy
        self._attempts = attempts
        self._models = models
        self._problem = attempts.problem
        self._journal = attempts.journal
        self._history = attempts.journal.history
        self._requests = attempts.journal.builder.requests
        self._requested_at = attempts.journal.builder.requested_at
        self._start = deque(start)
        self._requested: list[Candidate] = []
        self._replicates: deque[tuple[Candidate, int]] | None = None
        self._stored_state = "{}"
        self._fits_in_a_row = 0

    @property
    def fitting(self) -> frozenset[str]:
        return self._models.unavailable

    @property
    def awaited(self) -> frozenset[str]:
        return self._models.under_way

    def enrol(self, proposal: Proposal | Mapping[str, Any]) -> Candidate:
        by_key, space = self._history.by_key, self._problem.space
        if not isinstance(proposal, Proposal):
            try:
                proposal = Proposal.of(space.validate(proposal), space)
            except InputError as error:
                raise InvalidAction(f"enrolled what is not in the space: {error}") from None
            if twin := self._history.identities.get(proposal.identity):
                return twin
        if proposal.key not in by_key:
            parents = str([by_key[key].id for key in proposal.parents if key in by_key])
            number = len(self._history.candidates)
            config, step = json.dumps(proposal.config), self._journal.step
            self._journal.write(CandidateRow(number, proposal.key, config, parents, step))
        return by_key[proposal.key]

    def predict(self, candidate: Candidate, rung: int, value: float) -> None:
        check_enrolled(candidate, self._history)
        if math.isfinite(value):
            step = self._journal.step
            self._journal.write(PredictionRow(step, candidate.id, int(rung), float(value)))

    def restore(self, state: str) -> None:
        self._strategy.state = json.loads(state)
        self._stored_state = state
        self._requested = list(self._requests.values())

    def go_on_with(self, strategy: Strategy, models: Models) -> None:
        self._strategy, self._problem, self._models = strategy, strategy.problem, models
        self._stored_state = "{}"

    def take(self, request: Request) -> None:
        if request.name not in self._requests:
            candidate = self.enrol(request.proposal)
            self._journal.write(RequestRow(request.name, candidate.id, self._journal.step))
            self._requested.append(candidate)

    def only_replicate(self, top: int | None, seeds: int) -> None:
        """From now on, run nothing but the missing replicates of the best candidates."""
        open_jobs = self._journal.open_jobs
        for job in [job for job in open_jobs.values() if not job.row.replicate]:
            del open_jobs[job.row.id]
        under_way = {job.owner for job in open_jobs.values()}
        self._replicates = deque(
            (candidate, number)
            for candidate in self._history.finalists(top)
            for number in range(1, seeds + 1)
            if number not in candidate.replicates and (candidate.id, number) not in under_way
        )

    def decide(self) -> OpenJob | StartFit | Wait:
        """Decide on the next job or fit. Any error is raised before a job is written."""
        journal = self._journal
        if self._replicates is not None:
            return self._next_replicate(self._replicates)
        if self._problem.budget.remaining <= 1e-9:
            return Wait("the budget is spent or in flight")
        rows_before = len(journal.rows)
        self._take_a_step()
        action = self._next_request() or self._ask_the_strategy()
        match action:
            case Train(candidate, epoch, reasons):
                return self._open_training(candidate, int(epoch), 0, reasons)
            case Repeat(candidate, reasons):
                number = candidate.last_replicate + 1
                return self._open_training(candidate, self._problem.full_epochs, number, reasons)
            case Score(candidates):
                batch, id_ = str([candidate.id for candidate in candidates]), self._next_job_id
                return self._open(JobRow(id_, None, batch, 0, None, 0, 0, None, journal.step))
            case Fit(name, settings):
                results, stored = len(self._history.results), as_json(settings, "a fit's settings")
                return self._models.start(FitRow(journal.step, name, results, stored, ""))
        if len(journal.rows) == rows_before:
            journal.step -= 1  # a resumed search asks again, and must draw the same numbers after
        return action

    def go_on(self, candidate: Candidate, trained_to: int) -> OpenJob | None:
        """Open the next job of a stop-or-go training that waits at a rung.

        It raises as `decide` does.
        """
        problem = self._problem
        if not (candidate.unfinished or self._is_owed(candidate)):
            return None
        self._take_a_step()
        action: Action | None = None
        if passed := [rung for rung in problem.rungs if candidate.epoch < rung <= trained_to]:
            action = Train(candidate, passed[-1], {"why": "it was that far when it reported"})
        elif problem.budget.remaining <= 1e-9:
            return None
        elif self._is_owed(candidate):
            action = Train(candidate, problem.full_epochs, {"why": "a starting candidate"})
        else:
            action = self._ask_whether_to_go_on(candidate)
        if not isinstance(action, Train) or action.candidate is not candidate:
            return None
        return self._open_training(candidate, int(action.epoch), 0, action.reasons, in_place=True)

    def go_on_regardless(self, candidate: Candidate) -> OpenJob:
        """Open a job for the rest of a training that was told to stop, and has run to its end."""
        self._take_a_step()
        reasons = {"why": "it went on, although it was told to stop"}
        return self._open_training(candidate, self._problem.full_epochs, 0, reasons, in_place=True)

    def _take_a_step(self) -> None:
        self._journal.step += 1
        self.rng = random.Random(f"{self._problem.seed}/{self._journal.step}")

    def _ask_whether_to_go_on(self, candidate: Candidate) -> Action | None:
        action = self._strategy.go_on(candidate, self)
        self._store_state()
        if action is None:
            return None
        if not isinstance(action, Train) or action.candidate is not candidate:
            raise InvalidAction(
                f"gave {action!r:.80} from go_on, not None or that candidate's Train"
            )
        check_action(action, self._problem, self._history, self.fitting)
        return securing_a_result(action, self._attempts, is_fitting=False)

    def _ask_the_strategy(self) -> Action:
        action = self._strategy.decide(self)
        check_action(action, self._problem, self._history, self.fitting)
        self._fits_in_a_row = self._fits_in_a_row + 1 if isinstance(action, Fit) else 0
        if self._fits_in_a_row > MOST_FITS_IN_A_ROW:
            raise InvalidAction(f"asked for {MOST_FITS_IN_A_ROW:,} fits in a row, and for no job")
        self._store_state()
        return securing_a_result(action, self._attempts, bool(self._models.under_way))

    def _store_state(self) -> None:
        state = as_json(self._strategy.state, "its state")
        if state != self._stored_state:
            self._stored_state = state
            self._journal.write(Setting("strategy_state", state))

    def _next_request(self) -> Train | None:
        """Train the user's next candidate.

        One that is in a job of the strategy's keeps its place.
        """
        while True:
            self._requested = list(filter(self._is_owed, self._requested))
            if candidate := next((c for c in self._requested if c.target is None), None):
                if candidate.failed:  # what the failed job saved has no reports to go with it
                    self._attempts.checkpoints.remove_from((candidate.id, 0), candidate.epoch + 1)
                return Train(candidate, self._problem.full_epochs, {"why": "a starting candidate"})
            if not self._start:
                return None
            self.take(self._start.popleft())

    def _is_owed(self, candidate: Candidate) -> bool:
        """Say whether the user asked for it, and no training of it has since come to an end."""
        if candidate not in self._requested_at or candidate.full or candidate.outside:
            return False
        has_ended = candidate.failed or candidate.abandoned
        ended_at = candidate.attempts[-1].row.step if has_ended else None
        return ended_at is None or ended_at < self._requested_at[candidate]

    def _next_replicate(self, replicates: deque[tuple[Candidate, int]]) -> OpenJob | Wait:
        if not replicates:
            return Wait("every replicate has been started")
        candidate, number = replicates.popleft()
        self._journal.step += 1
        return self._open_training(candidate, self._problem.full_epochs, number, None)

    @property
    def _next_job_id(self) -> int:
        return self._journal.builder.jobs + 1

    def _open_training(
        self,
        candidate: Candidate,
        epoch: int,
        replicate: int,
        reasons: dict[str, Any] | None,
        in_place: bool = False,
    ) -> OpenJob:
        resume_epoch = self._attempts.resume_epoch
        # A new gene changes a candidate's key, and must not change the seed that it began with.
        first = candidate.attempts[0].job.seed if candidate.attempts and not replicate else None
        return self._open(
            JobRow(
                id=self._next_job_id,
                candidate=candidate.id,
                batch=None,
                replicate=replicate,
                seed=first or job_seed(self._problem.seed, candidate.key, replicate),
                from_epoch=candidate.epoch if in_place else resume_epoch(candidate, replicate),
                to_epoch=epoch,
                reasons=json.dumps(reasons) if reasons else None,
                step=self._journal.step,
                repeat=replicate > 0 and self._replicates is None,
            )
        )

    def _open(self, row: JobRow) -> OpenJob:
        self._journal.write(row)
        return self._journal.open_jobs[row.id]


def securing_a_result(action: Action, attempts: Attempts, is_fitting: bool) -> Action:
    """Divert the last of the budget to a full training, if there would be none."""
    problem, pricing, journal = attempts.problem, attempts.pricing, attempts.journal
    open_jobs, full_epochs = journal.open_jobs.values(), problem.full_epochs
    if journal.history.best or any(job.row.to_epoch == full_epochs for job in open_jobs):
        return action
    if awaited := _awaited_metric(attempts):
        why = f"to see whether a full training reports {awaited}"
        return _finishing_the_best(attempts, (), why) or action
    match action:
        case Train(candidate, epoch) if epoch < full_epochs:
            start = attempts.resume_epoch(candidate, 0)
            spare = problem.budget.remaining - pricing.training(candidate.key, start, epoch)
            untried = [candidate]
        case Score(candidates):
            spare = problem.budget.remaining - pricing.scoring([c.key for c in candidates])
            untried = list(candidates)
        case Wait() if not (open_jobs or is_fitting):
            spare, untried = 0.0, []
        case _:
            return action
    if spare >= 1:
        return action
    return _finishing_the_best(attempts, untried, "the search had no full training yet") or action


def _awaited_metric(attempts: Attempts) -> str | None:
    """Describe a needed metric that no job has reported. It may come with the last epoch alone."""
    history, constraints = attempts.journal.history, attempts.journal.builder.constraints
    objectives = history.objectives
    if attempts.problem.replicates or not (constraints.limits or objectives.are_several):
        return None  # a table's columns are known
    done = [result for result in history.results if result.outcome == "done"]
    if not done or any(result.full for result in done):
        return None
    if all(constraints.unmeasured(result.candidate) for result in done):
        return "what a constraint bounds"
    given = max(len(objectives.values_of(result.candidate)) for result in done)
    return "every objective" if given < len(objectives.names) else None


def _finishing_the_best(attempts: Attempts, untried: Sequence[Candidate], why: str) -> Train | None:
    history = attempts.journal.history
    paused = (c for c in history.candidates if c.trainable and c.epoch)
    ranked = history.objectives.best_first(paused, lambda candidate: candidate.value)
    for candidate in (*sorted(ranked, key=lambda candidate: -candidate.epoch), *untried):
        return Train(candidate, attempts.problem.full_epochs, {"why": why})
    return None
