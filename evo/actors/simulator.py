"""The scheduler's actor, for a table. Being deterministic, it commits many decisions together."""

import time
from dataclasses import dataclass

import anyio

from evo.actors.control import Control
from evo.actors.coordinator import Commit
from evo.backends.simulated import Benchmark, Simulation
from evo.engine.scheduler import Ending, Scheduler

COMMIT_SECONDS = 0.1


@dataclass(frozen=True)
class Simulator:
    benchmark: Benchmark
    control: Control

    async def drive(self, scheduler: Scheduler, clock: float, commit: Commit) -> Ending:
        simulation = Simulation(scheduler, self.benchmark, clock)
        while (reason := self.control.reason_to_stop()) is None:
            has_more = await anyio.to_thread.run_sync(_step_for_a_while, simulation)
            committed = anyio.Event()
            commit(simulation.now, committed.set)
            await committed.wait()
            if not has_more and (ending := scheduler.ending()):
                return ending
        return Ending("interrupted", reason)


def _step_for_a_while(simulation: Simulation) -> bool:
    deadline = time.monotonic() + COMMIT_SECONDS
    while simulation.step():
        if time.monotonic() > deadline:
            return True
    return False
