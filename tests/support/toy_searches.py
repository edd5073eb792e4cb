"""Made-up tables, searched by the real scheduler. They test logic, and say nothing of quality."""

import json
import random
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from evaluators.tables import Table
from evo.backends.simulated import Simulation
from evo.config.config import parse_config
from evo.core.rows import JobRow
from evo.engine.scheduler import Scheduler
from evo.session.assembly import open_benchmark, table_scheduler
from evo.spaces import SpaceSettings, build_space

FULL = 9


def hill(side=20, epochs=(1, 3, FULL)):
    """Columns of a grid of two genes. Curves never cross, and the top is at (0.7, 0.3)."""
    x, y = (axis.ravel() / side for axis in np.indices((side, side)))
    luck = np.random.default_rng(0).normal(0, 0.02, len(x))
    final = 1 - np.hypot(x - 0.7, y - 0.3) + luck
    curves = {f"score@{epoch}": final * (epoch / FULL) ** 0.2 for epoch in epochs}
    return {"gene:x": x.astype(object), "gene:y": y.astype(object), **curves}


def cells(space_name, count=40):
    """Columns of random architectures, each scored by the length of its notation."""
    space, rng = build_space(SpaceSettings(name=space_name)), random.Random(0)
    archs = list(dict.fromkeys(space.sample(rng)["arch"] for _ in range(count)))
    return {"arch": np.array(archs, object), "score@1": np.array([float(len(a)) for a in archs])}


@dataclass
class Searched:
    scheduler: Scheduler
    written: list

    @property
    def history(self):
        return self.scheduler.history

    def rows(self, kind):
        return [row for row in self.written if isinstance(row, kind)]

    @property
    def trainings(self):
        """(candidate, epoch, reasons) of each training job, in the order in which they began."""
        return [
            (self.history.candidates[job.candidate], job.to_epoch, json.loads(job.reasons or "{}"))
            for job in self.rows(JobRow)
            if job.batch is None
        ]

    @property
    def story(self):
        return [(candidate.key, epoch, reasons) for candidate, epoch, reasons in self.trainings]


def search(strategy, columns, *, subclass=None, options=None, resumable=True, tables=None, **keys):
    settings = {
        "search": {"metric": "score", "direction": "maximize", "strategy": strategy, **keys},
        "evaluator": {"table": "unread.csv", "resumable": resumable},
        "options": {strategy: options or {}},
        **(tables or {}),
    }
    config = parse_config(settings, Path(), "the test")
    benchmark = open_benchmark(config, Table(columns))
    scheduler = table_scheduler(config, benchmark, subclass)
    simulation = Simulation(scheduler, benchmark)
    while simulation.step():
        pass
    return Searched(scheduler, scheduler.take_rows())


def forgetful(strategy_class):
    """The strategy, made anew for each decision from only what a resume would give it."""

    class Forgetful(strategy_class):
        def decide(self, turn):
            fresh = strategy_class(self.problem, self.history, self.options)
            fresh.state, fresh.models = json.loads(json.dumps(self.state)), self.models
            action = fresh.decide(turn)
            self.state = fresh.state
            return action

    return Forgetful
