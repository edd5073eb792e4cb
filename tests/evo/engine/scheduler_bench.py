"""Drive a scheduler by hand, with no event loop, over a real SQLite database in memory."""

import sqlite3
from pathlib import Path

import evo.store
from evo.config.config import parse_config
from evo.core.messages import Checkpoint, Ended, Reported, Saved
from evo.core.rows import Setting
from evo.engine.protocol import JobSaid, StartFit, WorkerIdle, WorkersGone
from evo.session.assembly import live_scheduler
from evo.session.session import restore_scheduler
from evo.spaces import build_space
from evo.store.settings import read_scheduler_state
from evo.store.writer import statements

GENES = {"x": {"low": 0.0, "high": 1.0}, "kind": {"choices": ["a", "b", "c"]}}


class MemoryStore:
    def __init__(self):
        self.db = sqlite3.connect(":memory:")
        self.db.executescript(Path(evo.store.__file__).with_name("schema.sql").read_text())

    def commit(self, scheduler):
        version = Setting("strategy_version", str(scheduler.strategy.version))
        self._write([*scheduler.take_rows(), version])

    def restore(self, scheduler):
        self._write(restore_scheduler(scheduler, self.db, read_scheduler_state(self.db)))
        return scheduler

    def _write(self, rows):
        for sql, batch in statements(rows):
            self.db.executemany(sql, batch)

    def dump(self):
        """Every row but what workers showed, and any note that there is no best yet."""
        return [
            line for line in self.db.iterdump() if not ('"workers"' in line or "'null'" in line)
        ]


class Bench:
    """Workers are the test itself: it is handed assignments, and says what became of them."""

    def __init__(self, workers=1, proxies=False, constraints=None, genes=GENES, **search):
        search = {"metric": "loss", "direction": "minimize", "strategy": "random"} | search
        data = {"search": search, "space": {"genes": genes}, "evaluator": {"function": "a:b"}}
        self.config = parse_config(data | {"constraints": constraints or {}}, Path(), "the test")
        self.workers, self.proxies = workers, proxies
        self.store = MemoryStore()
        self.now = 0.0
        self._begin()

    def _begin(self, restore=False):
        space = build_space(self.config.space)
        self.scheduler = live_scheduler(self.config, space, self.proxies, self.workers)
        if restore:
            self.store.restore(self.scheduler).handle(WorkersGone("killed"), self.now)
        self.history, self.budget = self.scheduler.history, self.scheduler.problem.budget
        self.running, self.fits = {}, []
        for worker in range(self.workers):
            self.tell(WorkerIdle(worker, "cpu"))

    def restart(self):
        self._begin(restore=True)

    def tell(self, event):
        self.now += 1
        self.scheduler.handle(event, self.now)
        self.store.commit(self.scheduler)

    def fill(self, finish_fits=True):
        """Let the scheduler decide until it has nothing more to ask."""
        while instruction := self.scheduler.next_instruction(self.now):
            if isinstance(instruction, StartFit):
                self.fits.append(instruction)
                if finish_fits:
                    self.finish_fit()
            else:
                self.running[instruction.worker] = instruction.assignment
        self.store.commit(self.scheduler)
        return self.running

    def finish_fit(self):
        self.tell(self.fits.pop(0).run())

    def say(self, worker, message):
        assignment = self.running[worker]
        self.tell(JobSaid(assignment.job, assignment.attempt, message))

    def train(self, worker, until=None, save=True, size=1, **metrics):
        assignment = self.running[worker]
        (spec,) = assignment.specs
        for epoch in range(spec.from_epoch + 1, (until or spec.to_epoch) + 1):
            self.say(worker, Reported(epoch, {"loss": loss(spec.config, epoch)} | metrics))
            if save:
                name = f"job{assignment.job}.{assignment.attempt}-epoch{epoch}"
                self.say(worker, Saved(Checkpoint(name, epoch, size, "")))

    def end(self, worker, cause=None):
        self.say(worker, Ended(cause, cause and "it went wrong"))
        del self.running[worker]
        self.tell(WorkerIdle(worker, "cpu"))

    def run_to_the_end(self, **how):
        while self.fill():
            worker = min(self.running, key=lambda w: self.running[w].job)
            self.train(worker, **how)
            self.end(worker)
        return self.scheduler.ending()

    def checkpoints(self, columns):
        return self.store.db.execute(f"SELECT {columns} FROM checkpoints").fetchall()

    def attempts(self, columns):
        return self.store.db.execute(f"SELECT {columns} FROM trainings").fetchall()


def loss(config, epoch):
    return (config.get("x", 0) - 0.3) ** 2 + 1 / epoch
