"""The one door into a search: inputs in, rows and instructions out, and no I/O.

The actors, the simulated clock and ask-and-tell all drive it alike. Each must commit the rows that
it has made before carrying out an instruction.
"""

import json
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from evaluators.errors import InputError
from evaluators.job import Suggestions
from evo.core.budget import Clock, EpochPricing, Pricing
from evo.core.events import Event, NewBest, SearchEnded, Warned
from evo.core.history import OpenJob
from evo.core.history_builder import HistoryBuilder
from evo.core.messages import (
    AtRung,
    Cause,
    Consulted,
    Converged,
    Ended,
    Noted,
    Reply,
    Reported,
    Saved,
)
from evo.core.rows import CheckpointRow, FitRow, NoteRow, Row, Setting
from evo.engine.attempts import Attempts, TrainingsInPlace
from evo.engine.growth import Growth
from evo.engine.journal import Journal, events_of_end, events_of_start, events_of_update
from evo.engine.planner import InvalidAction, Models, Planner
from evo.engine.pool import WorkerPool
from evo.engine.protocol import (
    Answer,
    DeviceUnusable,
    Dispatch,
    Ending,
    FitFailed,
    Fitted,
    Input,
    Instruction,
    JobSaid,
    Kill,
    NewLimits,
    Request,
    StartFit,
    State,
    Stop,
    StopJob,
    TimeLimit,
    WorkerAway,
    WorkerIdle,
    WorkersGone,
    strategy_traceback,
)
from evo.engine.retention import KeptCheckpoints
from evo.engine.watchdog import Watchdog
from evo.strategies.base import Strategy, Wait

T = TypeVar("T")

NO_WORKER = -1
"""An attempt has this worker if it only records that a waiting job was closed."""

# The way past the guard that makes a Problem and its Budget read-only to strategies.
_set = object.__setattr__


@dataclass(frozen=True)
class Rules:
    strategy: str
    """This is the strategy's name, for messages."""
    start: Sequence[Request] = ()
    retries: int = 0
    max_failures: int | None = None
    checkpoint_limit: int | None = None
    target: float | None = None
    patience: float | None = None
    confirming: tuple[int | None, int] | None = None
    """Given (top, seeds), the search only retrains its best candidates with fresh seeds."""


class Scheduler:
    def __init__(
        self,
        strategy: Strategy,
        builder: HistoryBuilder,
        pricing: Pricing,
        clock: Clock,
        rules: Rules,
        growth: Growth | None = None,
    ) -> None:
        self.growth = growth
        self.problem = strategy.problem
        self.history = builder.history
        self.strategy = strategy
        self.rules = rules
        self.announces_jobs = False
        """This says whether anybody listens for the many events of each job."""
        self._clock = clock
        self._journal = Journal(builder)
        self._open_jobs = builder.open_jobs
        self._checkpoints = KeptCheckpoints(self._journal)
        self._attempts = Attempts(self.problem, pricing, self._journal, self._checkpoints)
        self._models = Models(strategy)
        self._planner = Planner(strategy, self._attempts, self._models, rules.start)
        self._watchdog = Watchdog(self._journal, rules.max_failures)
        self._stop: Stop | None = None
        self._stop_after_a_job: Stop | None = None
        self._stored_ending: Ending | None = None
        self._pool = WorkerPool(self._journal, rules.retries)
        self._in_place = TrainingsInPlace()
        self._strategy_since = 0
        self._wait: Wait | None = None
        self._kills: list[Kill] = []

    @property
    def jobs(self) -> int:
        """This many jobs have been decided on."""
        return self._journal.builder.jobs

    @property
    def has_rows(self) -> bool:
        return bool(self._journal.rows)

    @property
    def has_events(self) -> bool:
        return bool(self._journal.events)

    @property
    def is_stopping(self) -> bool:
        return self._stop is not None

    @property
    def idle_workers(self) -> Collection[int]:
        return self._pool.idle

    def open_job_after(self, number: int) -> int | None:
        """Return that job if it is open, or else the open one in which its training goes on."""
        if number in self._open_jobs:
            return number
        ended = (a.job for a in reversed(self.history.attempts) if a.job.id == number)
        owners = {(row.candidate, row.replicate) for row in ended}
        trainings = (job for job in self._open_jobs.values() if not job.scoring)
        return next((job.row.id for job in trainings if job.owner in owners), None)

    def restore(
        self,
        rows: Iterable[Row],
        step: int,
        clock: float,
        strategy_state: str,
        patience_since: float = 0.0,
    ) -> None:
        """Take up a search from its rows, in their first order. No decision is made again."""
        builder, planner = self._journal.builder, self._planner
        models, checkpoints, jobs = self._models, self._checkpoints, self._open_jobs
        builder.replay(
            rows,
            {
                FitRow: lambda row: models.finish(models.start(row).run()),
                CheckpointRow: lambda row: checkpoints.restore(jobs[row.job].owner, row),
            },
        )
        self._journal.step, self._clock.now = step, clock
        builder.spent_at_best = max(builder.spent_at_best, patience_since)
        planner.restore(strategy_state)
        if paused := [c for c in self.history.candidates if c.epoch and not (c.full or c.dropped)]:
            builder.note_resumes(any(self._attempts.resume_epoch(c, 0) for c in paused))
        self._store_best()  # the constraints may have changed
        if self.rules.confirming:
            planner.only_replicate(*self.rules.confirming)
        self._stop = self._goal_reached()

    def handle(self, told: Input, now: float) -> None:
        self._clock.now = now
        match told:
            case JobSaid():
                self._hear(told, now)
            case WorkerIdle() | WorkerAway():
                self._pool.hear(told)
            case DeviceUnusable():
                self._pool.hear(told)
                self._stop_for(self._pool.check_health())
            case WorkersGone(why):
                for job in [job for job in self._open_jobs.values() if job.running]:
                    self._end(job, Ended(Cause.STOPPED, why), now)
                self._in_place.note_all_gone()
            case Fitted() | FitFailed():
                self._hear_of_a_fit(told)
            case Request():
                self._journal.step += 1
                self._planner.take(told)
                self._wait = None
            case TimeLimit(seconds):
                self._clock.deadline = now + seconds
            case NewLimits():
                self._take_limits(told)
            case StopJob(number):
                self._give_up(self._open_jobs[number], Ended(Cause.ORDER), now)
            case Stop():
                self._stop = told if told.at_once else self._stop or told

    def next_instruction(self, now: float) -> Instruction | None:
        """Make at most one decision. Call it until it gives None."""
        self._clock.now = now
        if answer := self.take_answer():
            return answer
        if self._stop or not self._pool.idle:
            return None
        for job in [job for job in self._open_jobs.values() if job.running is None]:
            if not job.scoring and (why := job.candidates[0].outside):
                self._give_up(job, Ended(Cause.INFEASIBLE, why), now)
            elif (worker := self._pool.worker_for(job)) is not None:
                return self._start(job, worker, now)
        if self._wait is None and (worker := self._pool.worker_for(None)) is not None:
            decision = self._ask(self._planner.decide) or Wait("the strategy has failed")
            if isinstance(decision, StartFit):
                return decision
            if isinstance(decision, OpenJob):
                return self._start(decision, worker, now)
            self._wait = decision
        reason = self._wait.reason if self._wait else "a job needs this device to itself"
        self._pool.show_waiting(reason)
        return None

    def take_answer(self) -> Answer | None:
        """Return the next answer to a `Question` that has been handled."""
        return self._in_place.answers.popleft() if self._in_place.answers else None

    def take_kills(self) -> list[Kill]:
        """Return the attempts that were stopped by hand, to be ended once that is committed."""
        kills, self._kills = self._kills, []
        return kills

    def running(self) -> list[Dispatch]:
        """Return the attempts that have started, and not ended."""
        return [self._dispatch(job) for job in self._open_jobs.values() if job.running]

    def take_rows(self) -> list[Row]:
        """Return all that is to be committed, in one transaction."""
        journal, ending = self._journal, self.ending() or Ending(State.RUNNING, "")
        rows, journal.rows = journal.rows, []
        is_news, self._stored_ending = ending != self._stored_ending, ending
        if is_news:
            rows.append(Setting("recommended", json.dumps(self._recommendation(ending))))
        if is_news and not self.rules.confirming:
            if ending.state != State.RUNNING:
                journal.events.append(SearchEnded(str(ending.state), ending.message))
            rows += [
                Setting("state", json.dumps(ending.state)),
                Setting("message", json.dumps(ending.message)),
                Setting("retry_failures", json.dumps(ending.blames_jobs)),
            ]
        return [*rows, Setting("step", str(journal.step)), Setting("clock", repr(self._clock.now))]

    def take_events(self) -> list[Event]:
        """Return the events behind the rows just taken, to be told once those are committed."""
        events, self._journal.events = self._journal.events, []
        return events

    def ending(self) -> Ending | None:
        """Return how the search ends, once nothing more will happen."""
        stop, is_searching = self._stop, not self.rules.confirming
        if self._in_place.are_unwinding and not (stop and stop.at_once):
            return None
        spent = is_searching and not self._open_jobs and self.problem.budget.remaining <= 1e-9
        if stop and not (spent and stop.state == State.INTERRUPTED):
            if not stop.at_once and any(job.running for job in self._open_jobs.values()):
                return None
            return Ending(stop.state, stop.reason, stop.blames_jobs, stop.fault)
        if spent:
            return self._conclusion("The budget is spent.")
        if self._open_jobs or self._wait is None or self._models.under_way:
            return None
        return self._conclusion(
            f"Nothing is left to train, says {self.rules.strategy}: {self._wait.reason}."
        )

    def _recommendation(self, ending: Ending) -> dict[str, float] | None:
        """Compute the recommendation. It is stored, so that `status` need load no numerics."""
        if ending.state == State.RUNNING or self.history.best is None:
            return None
        from evo.strategies.recommendation import figures_of_the_recommended  # it loads scipy

        with suppress(ArithmeticError, ValueError):  # advice must not cost the last commit
            return figures_of_the_recommended(self.history)
        return None

    def _conclusion(self, why: str) -> Ending:
        if self.history.best:
            failures, name = self._models.failures, self.rules.strategy
            note = f" {failures} of {name}'s fits failed, and it went on from its last good one."
            return Ending(State.FINISHED, why + note if failures else why)
        if any(not candidate.feasible for candidate in self.history.candidates):
            has_moved = any(candidate.outside for candidate in self.history.candidates)
            lack = "is in the space as it now is" if has_moved else "meets the constraints"
            return Ending(State.FINISHED, f"No fully trained candidate {lack}.")
        errors = [a.row.error for a in self.history.attempts if a.row.status == "failed"]
        last = f" The last failure:\n{errors[-1]}" if errors else f" {why}"
        return Ending(State.FAILED, f"No full training succeeded.{last}", blames_jobs=True)

    def _ask(self, decision: Callable[[], T]) -> T | None:
        try:
            return decision()
        except InvalidAction as error:
            self._blame_the_strategy(f"{str(error).removesuffix('.')}. Mend that, then resume.")
        except Exception as error:
            self._blame_the_strategy(f"raised:\n{strategy_traceback(error)}")
        return None

    def _blame_the_strategy(self, what: str) -> None:
        reason = f"The strategy {self.rules.strategy} {what.strip()}"
        self._stop_for(Stop(reason, State.FAILED))

    def _hear_of_a_fit(self, outcome: Fitted | FitFailed) -> None:
        if outcome.row.step <= self._strategy_since:
            return  # it is of a space that has grown since
        self._models.finish(outcome)
        self._wait = None
        if isinstance(outcome, Fitted):
            self._journal.write(outcome.row)
        elif not self.strategy.outlives_failed_fits:
            self._blame_the_strategy(f"raised in its fit {outcome.row.name!r}:\n{outcome.error}")
        elif self._models.failures == 1:
            message = f"A fit of {self.rules.strategy}'s failed. It goes on from its last good one."
            self._journal.events.append(Warned(f"{message}\n{outcome.error}"))

    def _take_limits(self, limits: NewLimits) -> None:
        _set(self.problem.budget, "total", limits.budget)
        _set(self.problem, "workers", limits.workers)
        if isinstance(pricing := self._attempts.pricing, EpochPricing):
            pricing.worker_seconds = limits.workers * limits.seconds
        self.rules = replace(self.rules, target=limits.target, patience=limits.patience)
        self._wait = None
        self._stop_for(self._goal_reached())

    def _give_up(self, job: OpenJob, ended: Ended, now: float) -> None:
        if job.running:
            self._kills.append(self._in_place.kill(job))
        else:
            self._attempts.start(job, NO_WORKER, now)
        self._end(job, ended, now)

    def _goal_reached(self) -> Stop | None:
        best, target, patience = self.history.best, self.rules.target, self.rules.patience
        if self.rules.confirming:
            return None
        is_better = self.problem.objectives.is_better
        if target is not None and best and not is_better(target, than=best.value or 0.0):
            return Stop(f"The target of {target:g} is reached.", State.FINISHED)
        in_vain = self.problem.budget.spent - self._journal.builder.spent_at_best
        if patience is None or in_vain < patience - 1e-9:
            return None
        # Patience does not run out on the climb to a first result, unless that breaks a constraint.
        if best or any(c.epoch and c.breach and not c.outside for c in self.history.candidates):
            kind = "better" if best else "feasible"
            return Stop(f"No {kind} one in {patience:g} full trainings' worth.", State.FINISHED)
        return None

    def _store_best(self) -> None:
        best, objectives = self.history.best, self.history.objectives
        self._journal.write(Setting("best", json.dumps(best and best.id)))
        self._journal.write(Setting("front_is_stale", "false"))
        if objectives.are_several:
            front = [[member.id, objectives.values_of(member)] for member in self.history.front]
            self._journal.write(Setting("front", json.dumps(front)))

    def _stop_for(self, stop: Stop | None) -> None:
        """Stop the search for this reason, unless it has an earlier one."""
        self._stop = self._stop or stop

    def _start(self, job: OpenJob, worker: int, now: float) -> Dispatch:
        self._pool.occupy(worker)
        if job.first_attempt:
            self._attempts.start_in_place(job, worker, now)
        else:
            self._attempts.start(job, worker, now)
        if self.announces_jobs:
            self._journal.events += events_of_start(job)
        return self._dispatch(job)

    def _dispatch(self, job: OpenJob) -> Dispatch:
        assert job.running is not None
        is_start = job.candidates[0] in self._journal.builder.requested_at
        assignment = self._attempts.assignment(job, enforce_constraints=not is_start)
        running, first_job = job.running, job.first_attempt[0] if job.first_attempt else job.row.id
        return Dispatch(running.worker, assignment, running.started_s, job.row.replicate, first_job)

    def _hear(self, said: JobSaid, now: float) -> None:
        if isinstance(said.message, Noted):  # also from a job that was stopped, as it unwinds
            notes = [NoteRow(*said.message.owner, *note) for note in said.message.notes.items()]
            for note in notes:
                self._journal.write(note)
            if self.growth:
                self.growth.trials.hear(notes)
            return
        job = self._in_place.job_of(said) or self._running_job(said)
        if isinstance(said.message, Consulted):
            self._answer_a_trial(job, said, said.message, now)
            return
        if job is None:  # a late word from an attempt that is over
            if isinstance(said.message, Ended):
                self._in_place.note_return(said)
            return
        if isinstance(said.message, AtRung):
            self._judge_at_its_rung(job, said, said.message.epoch, now)
            return
        if isinstance(said.message, Ended):
            self._end(job, said.message, now)
            return
        if isinstance(said.message, Suggestions):
            self._grow(job, said.message)
            return
        self._attempts.advance(job, said.message)
        if self.announces_jobs:
            self._journal.events += events_of_update(job, said.message)
        if isinstance(said.message, Saved):
            self._checkpoints.evict(self.rules.checkpoint_limit)

    def _grow(self, job: OpenJob, suggestions: Suggestions) -> None:
        if self.growth is None or job.row.replicate:
            return
        try:
            strategy = self.growth.hear(suggestions, job.candidates[0], self._journal)
        except InputError as error:
            self._stop_for(Stop(f"The objective cannot be searched: {error}", State.FAILED))
            return
        if strategy:
            _set(strategy.problem, "workers", self.problem.workers)
            self.strategy, self._strategy_since, self._wait = strategy, self._journal.step, None
            self.problem = self._attempts.problem = strategy.problem
            self._models = Models(strategy)
            self._planner.go_on_with(strategy, self._models)
            for other in self._open_jobs.values():
                self._attempts.shorten(other)

    def _answer_a_trial(
        self, job: OpenJob | None, said: JobSaid, asked: Consulted, now: float
    ) -> None:
        worker = job.running.worker if job and job.running else None
        worker = self._in_place.worker_of_the_stopped(said) if worker is None else worker
        if worker is None or self.growth is None:
            return
        query, candidate = asked.query, self.history.candidates[asked.owner[0]]
        if query.outcome and candidate.dropped:
            rest = self._planner.go_on_regardless(candidate)
            self._attempts.start_in_place(rest, worker, now)
            epoch, metrics = query.outcome
            self._attempts.advance(rest, Reported(min(epoch, rest.row.to_epoch), metrics))
            self._attempts.advance(rest, Converged())
            self._end(rest, Ended(), now)
        if not asked.owner[1]:  # a replicate steers nothing
            if query.enqueue is not None:
                self.handle(self.growth.request(query.enqueue, candidate), now)
            if query.stop:
                self._stop_after_a_job = Stop(query.stop, State.FINISHED)
                self._stop_for(None if job else self._stop_after_a_job)
        news = self.growth.news(asked.owner, query.since, self._journal)
        self._in_place.answers.append(Answer(worker, Reply(said.job, said.attempt, None, news)))

    def _running_job(self, said: JobSaid) -> OpenJob | None:
        job = self._open_jobs.get(said.job)
        return job if job and job.running and job.running.attempt == said.attempt else None

    def _judge_at_its_rung(self, job: OpenJob, said: JobSaid, epoch: int, now: float) -> None:
        """The result and the verdict are one commit, so no resume finds a job that waits."""
        assert job.running is not None
        worker, first_attempt = job.running.worker, job.first_attempt or (said.job, said.attempt)
        self._end(job, Ended(), now)
        following = self._ask(partial(self._planner.go_on, job.candidates[0], epoch))
        if following and not (self._stop and epoch < following.row.to_epoch):
            following.first_attempt, following.alone_on = first_attempt, job.alone_on
            self._in_place.go_on(said, following, self._start(following, worker, now))
        else:  # a job that was to follow waits for the resume
            self._in_place.stop(said, worker)

    def _end(self, job: OpenJob, ended: Ended, now: float) -> None:
        self._in_place.note_end(job)
        best_before, front_before = self.history.best, self.history.front
        forgiven = self.is_stopping or self._pool.excuses(job, ended.cause)
        row = self._attempts.end(job, ended, now, forgiven)
        self._pool.release(job, row)
        self._wait = None
        if self.announces_jobs:
            self._journal.events += events_of_end(job, row, self.problem)
        if self.history.front is not front_before:
            self._store_best()
        if (best := self.history.best) is not best_before and best and best.value is not None:
            spent = self.problem.budget.spent
            self._journal.events.append(NewBest(best.key, deepcopy(best.config), best.value, spent))
        self._checkpoints.evict(self.rules.checkpoint_limit)
        self._watchdog.warn_of_a_setback(job, row)
        self._stop = self._stop or self._watchdog.reason_to_stop(job, row) or self._goal_reached()
        self._stop_for(self._stop_after_a_job or self._pool.check_health())
