"""The scheduler's actor, for a table. Being deterministic, it commits many decisions together."""

import time
from dataclasses import dataclass, replace

import anyio

from evo.backends.simulated import Benchmark, Simulation
from evo.engine.protocol import Ending, Stop
from evo.engine.scheduler import Scheduler
from evo.session.actors.control import Control
from evo.session.actors.coordinator import Commit
from evo.session.actors.steering import Steering

COMMIT_SECONDS = 0.1


@dataclass
class Simulator:
    benchmark: Benchmark
    control: Control
    steering: Steering
    _abandoned: Stop | None = None

    def abandon(self, stop: Stop) -> None:
        self._abandoned = replace(stop, at_once=True)

    async def drive(self, scheduler: Scheduler, clock: float, commit: Commit) -> Ending:
        simulation = Simulation(scheduler, self.benchmark, clock)
        while True:
            self.steering.steer(scheduler, simulation.now, at_once=True)
            if self._abandoned:
                scheduler.handle(self._abandoned, simulation.now)
            elif reason := self.control.reason_to_stop():
                scheduler.handle(Stop(reason, at_once=True), simulation.now)
            if not scheduler.ending():
                await self._advance(simulation)
            committed = anyio.Event()
            commit(committed.set)
            await committed.wait()
            if ending := scheduler.ending():
                return ending

    async def _advance(self, simulation: Simulation) -> None:
        if self.steering.callbacks:
            _step_to_an_event(simulation)
        else:
            await anyio.to_thread.run_sync(_step_for_a_while, simulation)


def _step_for_a_while(simulation: Simulation) -> None:
    deadline = time.monotonic() + COMMIT_SECONDS
    while simulation.step() and time.monotonic() < deadline:
        pass


def _step_to_an_event(simulation: Simulation) -> None:
    """A callback must be able to stop the search where it stands."""
    while simulation.step() and not simulation.scheduler.has_events:
        pass
