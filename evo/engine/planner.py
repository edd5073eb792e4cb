"""Ask the strategy for its next action, and keep the records of each decision."""

import json
import math
import random
from collections import deque
from collections.abc import Sequence
from typing import Any

from evo.core.candidate import Candidate
from evo.core.open_job import OpenJob
from evo.core.rows import START_REASONS, CandidateRow, FitRow, JobRow, PredictionRow, Setting
from evo.engine.attempts import Attempts, job_seed
from evo.engine.protocol import Fitted, StartFit
from evo.evolution import Proposal
from evo.strategies.base import Action, Fit, Score, Strategy, Train, Wait


class Planner:
    """It is also the `Turn` that the strategy is given."""

    def __init__(self, strategy: Strategy, attempts: Attempts, start: Sequence[Proposal]) -> None:
        self.strategy = strategy
        self.start_keys = {proposal.key for proposal in start}
        self.fitting: frozenset[str] = frozenset()
        self.rng = random.Random(0)
        self._models: dict[str, Any] = {}
        strategy.models = self._models
        self._attempts = attempts
        self._problem = attempts.problem
        self._journal = attempts.journal
        self._history = attempts.journal.history
        self._start = deque(start)
        self._replicates: deque[tuple[Candidate, int]] | None = None
        self._stored_state = "{}"

    def enrol(self, proposal: Proposal) -> Candidate:
        by_key = self._history.by_key
        if proposal.key not in by_key:
            parents = str([by_key[key].id for key in proposal.parents if key in by_key])
            config, step = json.dumps(proposal.config), self._journal.step
            self._journal.write(CandidateRow(len(by_key), proposal.key, config, parents, step))
        return by_key[proposal.key]

    def predict(self, candidate: Candidate, rung: int, value: float) -> None:
        if math.isfinite(value):
            self._journal.write(PredictionRow(self._journal.step, candidate.id, rung, float(value)))

    def only_replicate(self, top: int, seeds: int) -> None:
        """From now on, run nothing but the missing replicates of the best candidates."""
        open_jobs = self._journal.open_jobs
        for job in [job for job in open_jobs.values() if not job.row.replicate]:
            del open_jobs[job.row.id]
        under_way = {job.owner for job in open_jobs.values()}
        self._replicates = deque(
            (candidate, number)
            for candidate in self._history.ranking()[:top]
            for number in range(1, seeds + 1)
            if number not in candidate.replicates and (candidate.id, number) not in under_way
        )

    def decide(self) -> OpenJob | StartFit | Wait:
        journal = self._journal
        if self._replicates is not None:
            return self._next_replicate(self._replicates)
        if self._problem.budget.remaining <= 1e-9:
            return Wait("the budget is spent or in flight")
        rows_before = len(journal.rows)
        journal.step += 1
        self.rng = random.Random(f"{self._problem.seed}/{journal.step}")
        action = self._next_start() or self._securing_a_result(self.strategy.decide(self))
        self._store_state()
        match action:
            case Train(candidate, epoch, reasons):
                if not candidate.trainable or epoch <= candidate.epoch:
                    raise RuntimeError(f"the strategy asked for epoch {epoch} of {candidate}")
                return self._open_training(candidate, epoch, 0, reasons)
            case Score(candidates):
                batch, id_ = str([candidate.id for candidate in candidates]), self._next_job_id
                return self._open(JobRow(id_, None, batch, 0, None, 0, 0, None, journal.step))
            case Fit(name, settings):
                results = len(self._history.results)
                return self.prepare_fit(
                    FitRow(journal.step, name, results, json.dumps(settings), "")
                )
        if len(journal.rows) == rows_before:
            journal.step -= 1  # a resumed search asks again, and must draw the same numbers after
        return action

    def prepare_fit(self, row: FitRow) -> StartFit:
        rng = random.Random(f"{self._problem.seed}/{row.step}/fit")
        self.fitting |= {row.name}
        return StartFit(row, self.strategy.fitter(Fit(row.name, json.loads(row.settings)), rng))

    def publish(self, fitted: Fitted) -> FitRow:
        self.fitting -= {fitted.row.name}
        self._models[fitted.row.name] = fitted.model
        return fitted.row._replace(summary=json.dumps(fitted.model.summary))

    def restore_state(self, state: str) -> None:
        self.strategy.state = json.loads(state)
        self._stored_state = state

    def _store_state(self) -> None:
        state = json.dumps(self.strategy.state)
        if state != self._stored_state:
            self._stored_state = state
            self._journal.write(Setting("strategy_state", state))

    def _next_start(self) -> Train | None:
        while self._start:
            candidate = self.enrol(self._start.popleft())
            if candidate.trainable:
                return Train(candidate, self._problem.full_epochs, START_REASONS)
        return None

    def _next_replicate(self, replicates: deque[tuple[Candidate, int]]) -> OpenJob | Wait:
        if not replicates:
            return Wait("every replicate has been started")
        candidate, number = replicates.popleft()
        self._journal.step += 1
        return self._open_training(candidate, self._problem.full_epochs, number, None)

    def _securing_a_result(self, action: Action) -> Action:
        """Divert the last of the budget to a full training, if there would be none."""
        problem, open_jobs, pricing = self._problem, self._journal.open_jobs, self._attempts.pricing
        full_epochs, budget = problem.full_epochs, problem.budget
        if self._history.best or any(job.row.to_epoch == full_epochs for job in open_jobs.values()):
            return action
        match action:
            case Train(candidate, epoch) if epoch < full_epochs:
                start = self._attempts.resume_epoch(candidate, 0)
                spare = budget.remaining - pricing.training(candidate.key, start, epoch)
                untried = [candidate]
            case Score(candidates):
                spare = budget.remaining - pricing.scoring([c.key for c in candidates])
                untried = list(candidates)
            case Wait() if not (open_jobs or self.fitting):
                spare, untried = 0.0, []
            case _:
                return action
        if spare >= 1:
            return action
        paused = (c for c in self._history.candidates if c.trainable and c.epoch)
        ranked = problem.objectives.best_first(paused, lambda candidate: candidate.value)
        for candidate in (*sorted(ranked, key=lambda candidate: -candidate.epoch), *untried):
            return Train(candidate, full_epochs, {"why": "the search had no full training yet"})
        return action

    @property
    def _next_job_id(self) -> int:
        return self._journal.builder.jobs + 1

    def _open_training(
        self, candidate: Candidate, epoch: int, replicate: int, reasons: dict[str, Any] | None
    ) -> OpenJob:
        return self._open(
            JobRow(
                id=self._next_job_id,
                candidate=candidate.id,
                batch=None,
                replicate=replicate,
                seed=job_seed(self._problem.seed, candidate.key, replicate),
                from_epoch=self._attempts.resume_epoch(candidate, replicate),
                to_epoch=epoch,
                reasons=json.dumps(reasons) if reasons else None,
                step=self._journal.step,
            )
        )

    def _open(self, row: JobRow) -> OpenJob:
        self._journal.write(row)
        return self._journal.open_jobs[row.id]
