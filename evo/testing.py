"""The contract test for strategies. Ours pass it, and a user's should before it trains anything."""

import json
import math
import random
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from evaluators.errors import ContractError
from evaluators.job import JobSpec
from evo.api import SpaceLike, config_of
from evo.config.config import SearchConfig
from evo.core.messages import (
    Assignment,
    AtRung,
    Cause,
    Checkpoint,
    Ended,
    JobUpdate,
    Reported,
    Saved,
    Scored,
)
from evo.core.rows import Setting
from evo.engine.protocol import JobSaid, StartFit, State, WorkerIdle
from evo.engine.scheduler import Scheduler
from evo.session import assembly
from evo.session.invocation import Invocation
from evo.session.session import Session
from evo.spaces import build_space
from evo.store.directory import RunDirectory
from evo.store.writer import BlockingWriter
from evo.strategies import short_name, strategy_class

_GENES = {
    "rate": {"low": 1e-4, "high": 1.0, "log": True},
    "width": {"low": 1, "high": 64},
    "block": {"choices": ["conv", "attention"]},
    "heads": {"choices": [2, 4, 8], "when": {"block": ["attention"]}},
}
_FEW_GENES = {"block": {"choices": ["conv", "attention"]}, "heads": {"choices": [2, 4]}}
_SIZE = "size"
_RESUMED_AFTER_ROUNDS = (2, 5, 9, 14, 23, 37, 60)


def check_strategy(
    strategy: str | type, space: SpaceLike = None, options: Mapping[str, Any] | None = None
) -> None:
    """Run a strategy through made-up searches, which train nothing and take seconds.

    Args:
        strategy: a subclass of `evo.Strategy`, or whatever else `search.strategy` takes.
        space: as for `evo.search`. By default, genes of every kind.
        options: its [options.<name>] table.

    Raises:
        ContractError: saying what breaks the contract.
    """

    def config(genes: SpaceLike = _GENES, **settings: Any) -> SearchConfig:
        usual = {"direction": "minimize", "epochs": 9, "budget": 12, "workers": 3}
        own = {"strategy": strategy, "options": {short_name(strategy): options or {}}}
        return config_of(space or genes, _never_called, usual | own | settings, "check_strategy")

    unbroken = _Trial("rungs, proxies and failures", config()).run()
    if _Trial("the same seed again", config()).run() != unbroken:
        raise ContractError(
            "two searches with the same seed differ. Draw only from turn.rng, or the fitter's rng."
        )
    if _Trial("resumes", config(), resumes=True).run() != unbroken:
        raise ContractError(
            "a resumed search differs from an unbroken one. Keep what decisions depend on in "
            "self.state, not in other attributes, or read it from self.history."
        )
    if strategy_class(strategy).takes_several_objectives:
        both = config(objectives={"loss": "minimize", _SIZE: "minimize"}, budget=6)
        if _Trial("two objectives", both).run() != _Trial("two, and resumes", both, True).run():
            raise ContractError(
                "with two objectives, a resumed search differs from an unbroken one"
            )
    for trial in (
        _Trial("one rung and one worker", config(epochs=1, workers=1, direction="maximize")),
        _Trial("fits that come late", config(seed=1, budget=8), has_slow_fits=True),
        _Trial("results that are all equal", config(seed=2, budget=8), spread=0.0),
        _Trial("a space smaller than the budget", config(_FEW_GENES), has_failures=False),
        _Trial("stop-or-go trainings", config(seed=3, budget=8, stop_or_go=True)),
        _Trial("a history but no state", config(start=[{}], budget=8), resumes=True, forgets=True),
    ):
        trial.run()


def _never_called(job: object) -> None:
    raise NotImplementedError


@dataclass
class _Trial:
    """One search, through the engine and the database that a real one uses."""

    name: str
    config: SearchConfig
    resumes: bool = False
    forgets: bool = False
    has_slow_fits: bool = False
    spread: float = 1.0
    has_failures: bool = True
    _now: float = 0.0
    _rounds: int = 0

    def run(self) -> list[Any]:
        """Give its jobs, or raise ContractError if it does not end well."""
        with tempfile.TemporaryDirectory() as folder:
            directory = RunDirectory.at(folder)
            while True:
                with self._session(directory) as session:
                    session.restore()
                    if self._run_for_a_while(scheduler := session.scheduler):
                        break
                    self._commit(session)
        ending = scheduler.ending()
        if ending is None or ending.state != State.FINISHED:
            why = ending.message if ending else "the search neither goes on nor ends"
            raise ContractError(f"in a search with {self.name}: {why}")
        history = scheduler.history
        jobs = [(attempt.job.candidate, attempt.job.to_epoch) for attempt in history.attempts]
        return [*jobs, *(candidate.key for candidate in history.candidates)]

    def _session(self, directory: RunDirectory) -> Session:
        config, workers = self.config, self.config.search.workers or 1
        scheduler = assembly.live_scheduler(
            config, build_space(config.space, config.folder), True, workers
        )
        identity = assembly.identity_of(config, scheduler, "made up", "")
        return Session(Invocation(config, directory), scheduler, identity, is_simulated=True)

    def _commit(self, session: Session) -> None:
        rows = session.transaction().rows
        rows += [Setting("strategy_version", json.dumps(None))] if self.forgets else []
        with closing(BlockingWriter(session.directory, "wal")) as writer:
            writer.commit(rows)

    def _run_for_a_while(self, scheduler: Scheduler) -> bool:
        """Say whether there is nothing more to do."""
        while True:
            late_fits = self._start_jobs(scheduler)
            running = scheduler.running()
            if not (running or late_fits):
                return True
            if running:
                ends, job, assignment = min(
                    (d.started_s + _seconds(d.assignment), d.assignment.job, d.assignment)
                    for d in running
                )
                self._now = ends
                for message in self._outcome(assignment):
                    scheduler.handle(JobSaid(job, assignment.attempt, message), self._now)
                if (answer := scheduler.take_answer()) and not answer.goes_on_as:
                    told = answer.verdict
                    stopped = JobSaid(told.job, told.attempt, Ended(Cause.STOPPED))
                    scheduler.handle(stopped, self._now)
            for fit in late_fits:
                scheduler.handle(fit.run(), self._now)
            self._rounds += 1
            if self.resumes and self._rounds in _RESUMED_AFTER_ROUNDS:
                return False

    def _start_jobs(self, scheduler: Scheduler) -> list[StartFit]:
        busy, late_fits = {dispatch.worker for dispatch in scheduler.running()}, []
        for worker in set(range(scheduler.problem.workers)) - busy:
            scheduler.handle(WorkerIdle(worker, "made up"), self._now)
        while instruction := scheduler.next_instruction(self._now):
            if isinstance(instruction, StartFit) and self.has_slow_fits:
                late_fits.append(instruction)
            elif isinstance(instruction, StartFit):
                scheduler.handle(instruction.run(), self._now)
        return late_fits

    def _outcome(self, assignment: Assignment) -> Iterator[JobUpdate | Ended]:
        if assignment.scoring:
            yield from (
                Scored(spec.key, {"hint": self._loss(spec, 1)}) for spec in assignment.specs
            )
            yield Ended()
            return
        (spec,) = assignment.specs
        if self.has_failures and assignment.job % 9 == 4:
            yield Ended(Cause.ERROR, "a made-up failure")
            return
        for epoch in range(spec.from_epoch + 1, spec.to_epoch + 1):
            size = {_SIZE: random.Random(f"size {spec.key}").random()} if spec.objectives else {}
            yield Reported(epoch, {spec.metric: self._loss(spec, epoch)} | size)
        if spec.stop_or_go and spec.to_epoch < spec.full_epochs:
            yield AtRung(spec.to_epoch)
            return
        yield Saved(Checkpoint(f"job{assignment.job}", spec.to_epoch, 1, ""))
        yield Ended()

    def _loss(self, spec: JobSpec, epoch: int) -> float:
        final, noise = random.Random(spec.key).random(), random.Random(spec.seed + epoch).random()
        return self.spread * (final + (1 + noise) / math.sqrt(epoch))


def _seconds(assignment: Assignment) -> float:
    first = assignment.specs[0]
    epochs = first.to_epoch - first.from_epoch + 0.01 * len(assignment.specs)
    return epochs * random.Random(f"takes {first.key}").uniform(1, 2)
