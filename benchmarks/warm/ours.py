"""`ladder`, cold and with each kind of advice."""

import json
import math
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import ours
from benchmarks.cache import RESULTS, Cache, digest, source_digest
from benchmarks.catalogue import read_finals
from benchmarks.protocol import Run, Trace, sorted_losses
from benchmarks.warm import setting
from benchmarks.warm.setting import Earlier
from evo.backends.simulated import Simulation
from evo.core.candidate import Candidate
from evo.core.history import History
from evo.session.assembly import table_scheduler
from evo.spaces import ARCH, SpaceSettings
from evo.warm_start import trials
from fidelity import merits

KINDS = ("warm", "reversed", "shuffled", "one-good", "near-good", "near-bad")


class Searches:
    """Each is run once for each version of the code, and kept."""

    def __init__(self, data: Path) -> None:
        self._data = data
        files = [Path(str(module.__file__)) for module in (setting, trials, merits)]
        self.cache = Cache(digest(ours.strategy_cache("ladder").version, source_digest(files)))

    def load(self, run: Run) -> Trace | None:
        if run.method != "cold":
            return self.cache.load(run)
        return self.earlier(run).trace if self.path_of_cold(run).exists() else None

    def fetch(self, run: Run) -> Trace:
        if run.method == "cold":
            return self.earlier(run).trace
        return self.cache.fetch(run, self._advised)

    def earlier(self, run: Run) -> Earlier:
        path = self.path_of_cold(run)
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(asdict(self._cold(run))), encoding="utf-8")
        return Earlier.read(path)

    def path_of_cold(self, run: Run) -> Path:
        return RESULTS / "cold" / run.benchmark.name / f"{run.seed}-{self.cache.version}.json"

    def _cold(self, run: Run) -> Earlier:
        table = ours.open_table(run.benchmark, self._data)
        simulation = ours.start(replace(run, method="ladder"), self._data)
        trace, history = ours.follow(simulation, table, run), simulation.scheduler.history
        until = run.horizon * table.lookup.unit_seconds / run.workers
        results = partial(_results, history, until)
        tried = [
            c
            for c in dict.fromkeys(r.candidate for r in history.results)
            if not np.isnan(results(c)).all()
        ]
        return Earlier(trace, [c.config for c in tried], list(map(results, tried)))

    def _advised(self, run: Run) -> Trace:
        table, kind = ours.open_table(run.benchmark, self._data), run.method
        config = ours.config_of(replace(run, method="ladder"), self._data)
        if kind.startswith("near"):
            near = table.space.config(setting.believed_row(run, kind == "near-good", self._data))
            genes = {name: {"near": value} for name, value in near.items() if name != ARCH}
            space = {"name": config.space.name, "near": near.get(ARCH), "genes": genes}
            config = replace(config, space=SpaceSettings.model_validate(space))
        else:
            config = replace(config, sources={kind: setting.sources_for(run, kind, self.earlier)})
        losses = sorted_losses(run.benchmark, read_finals(run.benchmark, self._data))
        to_the_optimum = replace(run, target=run.benchmark.sign * losses[0])
        return ours.follow(Simulation(table_scheduler(config, table), table), table, to_the_optimum)


def _results(history: History, until: float, candidate: Candidate) -> list[float]:
    """At each rung, as they stood at that time."""
    objectives, results = history.objectives, [math.nan] * len(history.rungs)
    curve = candidate.curves.get(objectives.metric, {})
    for _, row, rung in candidate.attempts:
        if row.finished_s is None or row.finished_s > until:
            break
        for level, epoch in enumerate(history.rungs):
            if epoch <= rung and epoch in curve:
                results[level] = objectives.goodness(curve[epoch])
        if row.status == "failed":
            results[int(np.isfinite(results).sum())] = -math.inf
    return results
