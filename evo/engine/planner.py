"""Ask the strategy for its next action, and keep the records of each decision."""

import json
import math
import random
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from evo.engine.attempts import Attempts, job_seed
from evo.engine.events import Fitted, StartFit
from evo.engine.ledger import OpenJob
from evo.evolution import Proposal
from evo.store.reading import START_REASONS
from evo.store.rows import CandidateRow, FitRow, JobRow, PredictionRow, Setting
from evo.strategies.base import Action, Fit, Score, Strategy, Train, Wait
from evo.strategies.history import Candidate


@dataclass(frozen=True)
class Replicate:
    """A full training with a fresh seed, which the budget and the strategy never see."""

    candidate: Candidate
    number: int


class Planner:
    """It is also the `Turn` that the strategy is given."""

    def __init__(self, strategy: Strategy, attempts: Attempts, start: Sequence[Proposal]) -> None:
        self.strategy = strategy
        self.start_keys = {proposal.key for proposal in start}
        self.replicates: deque[Replicate] | None = None
        """Where set, these jobs are all that is run."""
        self.fitting: frozenset[str] = frozenset()
        self.rng = random.Random(0)
        self._models: dict[str, Any] = {}
        strategy.models = self._models
        self._attempts = attempts
        self._ledger = attempts.ledger
        self._rows = attempts.rows
        self._start = deque(start)
        self._stored_state = "{}"

    @property
    def remaining(self) -> float:
        return self._ledger.remaining

    @property
    def affordable_scores(self) -> int:
        ledger = self._ledger
        if not ledger.problem.has_proxies:
            return 0
        in_flight = sum(len(job.candidates) for job in ledger.open.values() if job.scoring)
        affordable = ledger.pricing.affordable_scores(ledger.usage, ledger.problem.budget)
        return max(affordable - in_flight, 0)

    def enrol(self, proposal: Proposal) -> Candidate:
        history = self._ledger.history
        if proposal.key in history.by_key:
            return history.by_key[proposal.key]
        parents = [history.by_key[key].id for key in proposal.parents if key in history.by_key]
        row = CandidateRow(
            len(history.candidates),
            proposal.key,
            json.dumps(proposal.config),
            str(parents),
            self._ledger.step,
        )
        self._rows.append(row)
        return self._ledger.add_candidate(row, proposal.identity)

    def predict(self, candidate: Candidate, rung: int, value: float) -> None:
        if math.isfinite(value):
            candidate.predictions[rung] = value = float(value)
            self._rows.append(PredictionRow(self._ledger.step, candidate.id, rung, value))

    def decide(self) -> OpenJob | StartFit | Wait:
        ledger = self._ledger
        if self.replicates is not None:
            return self._next_replicate(self.replicates)
        if ledger.remaining <= 1e-9:
            return Wait("the budget is spent or in flight")
        rows_before = len(self._rows)
        ledger.step += 1
        self.rng = random.Random(f"{ledger.problem.seed}/{ledger.step}")
        action = self._next_start() or self._securing_a_result(self.strategy.decide(self))
        self._store_state()
        match action:
            case Train(candidate, epoch, reasons):
                if not candidate.trainable or epoch <= candidate.epoch:
                    raise RuntimeError(f"the strategy asked for epoch {epoch} of {candidate}")
                return self._open_training(candidate, epoch, 0, reasons)
            case Score(candidates):
                batch = str([candidate.id for candidate in candidates])
                return self._open(
                    JobRow(ledger.jobs + 1, None, batch, 0, None, 0, 0, None, ledger.step)
                )
            case Fit(name, settings):
                results = len(ledger.history.results)
                return self.prepare_fit(
                    FitRow(ledger.step, name, results, json.dumps(settings), "")
                )
        if len(self._rows) == rows_before:
            ledger.step -= 1  # a resumed search asks again, and must draw the same numbers after
        return action

    def prepare_fit(self, row: FitRow) -> StartFit:
        rng = random.Random(f"{self._ledger.problem.seed}/{row.step}/fit")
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
            self._rows.append(Setting("strategy_state", state))

    def _next_start(self) -> Train | None:
        while self._start:
            candidate = self.enrol(self._start.popleft())
            if candidate.trainable:
                return Train(candidate, self._ledger.problem.full_epochs, START_REASONS)
        return None

    def _next_replicate(self, replicates: deque[Replicate]) -> OpenJob | Wait:
        if not replicates:
            return Wait("every replicate has been started")
        replicate = replicates.popleft()
        self._ledger.step += 1
        full_epochs = self._ledger.problem.full_epochs
        return self._open_training(replicate.candidate, full_epochs, replicate.number, None)

    def _securing_a_result(self, action: Action) -> Action:
        """Divert the last of the budget to a full training, if there would be none."""
        ledger, full_epochs = self._ledger, self._ledger.problem.full_epochs
        if ledger.history.best or any(
            job.row.to_epoch == full_epochs for job in ledger.open.values()
        ):
            return action
        match action:
            case Train(candidate, epoch) if epoch < full_epochs:
                start = self._attempts.resume_epoch(candidate, 0)
                spare = ledger.remaining - ledger.pricing.training(candidate.key, start, epoch)
                untried = [candidate]
            case Score(candidates):
                spare = ledger.remaining - ledger.pricing.scoring([c.key for c in candidates])
                untried = list(candidates)
            case Wait() if not (ledger.open or self.fitting):
                spare, untried = 0.0, []
            case _:
                return action
        if spare >= 1:
            return action
        sign = ledger.problem.sign
        paused = [c for c in ledger.history.candidates if c.trainable and c.epoch]
        paused.sort(key=lambda c: (c.epoch, sign * (c.value or 0.0)), reverse=True)
        for candidate in (*paused, *untried):
            return Train(candidate, full_epochs, {"why": "the search had no full training yet"})
        return action

    def _open_training(
        self, candidate: Candidate, epoch: int, replicate: int, reasons: dict[str, Any] | None
    ) -> OpenJob:
        ledger = self._ledger
        return self._open(
            JobRow(
                id=ledger.jobs + 1,
                candidate=candidate.id,
                batch=None,
                replicate=replicate,
                seed=job_seed(ledger.problem.seed, candidate.key, replicate),
                from_epoch=self._attempts.resume_epoch(candidate, replicate),
                to_epoch=epoch,
                reasons=json.dumps(reasons) if reasons else None,
                step=ledger.step,
            )
        )

    def _open(self, row: JobRow) -> OpenJob:
        self._rows.append(row)
        return self._ledger.add_job(row)
