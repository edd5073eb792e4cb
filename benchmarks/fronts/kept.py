"""The peers, their best settings, and their runs, which are kept in the repository.

A line is one search. Its trace has the cost and the table's row of each gain to its front, as
`cost:row`, and so holds none of the table's own figures.
"""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from benchmarks.cache import Cache, digest
from benchmarks.peers.settings import PEERS_ENVIRONMENT, pinned_versions
from benchmarks.protocol import REPORTING_SEEDS, Run, Trace
from benchmarks.runs_file import RunsFile

RUNS_FILE = Path(__file__).with_name("runs.csv")


@dataclass(frozen=True)
class Peer:
    library: str
    seeds: dict[str, range]
    """The families of tables on which it runs, and its seeds on each."""
    options: dict[str, dict[str, int]] = field(default_factory=dict)
    """By family: the best of a small grid, on seeds from 100."""


_EVERYWHERE = dict.fromkeys(("hardware", "nmt", "lcbench"), REPORTING_SEEDS)
PEERS = {
    "optuna-tpe": Peer("optuna", _EVERYWHERE),
    "optuna-nsga2": Peer(
        "optuna",
        _EVERYWHERE,
        {"hardware": {"population": 8}, "nmt": {"population": 6}, "lcbench": {"population": 6}},
    ),
    "optuna-gp": Peer("optuna", dict.fromkeys(_EVERYWHERE, range(5))),
    "mo-asha": Peer("syne-tune", {"hardware": REPORTING_SEEDS}, {"hardware": {"eta": 32}}),
}


def options_of(run: Run) -> dict[str, int]:
    return PEERS[run.method_name].options.get(run.benchmark.family, {}) | run.options


def setting_of(run: Run) -> str:
    version = pinned_versions(PEERS_ENVIRONMENT.requirements)[PEERS[run.method_name].library]
    return " ".join([version, *(f"{name}={value}" for name, value in options_of(run).items())])


def cache_of(run: Run) -> Cache:
    return Cache(digest("fronts", setting_of(run)))


class KeptRuns(RunsFile):
    def __init__(self, path: Path = RUNS_FILE) -> None:
        super().__init__(path)

    def load(self, run: Run) -> Trace | None:
        return self.get(run, setting_of(run))

    def add(self, run: Run, trace: Trace, losses: np.ndarray) -> None:
        """A run with other options or seeds than the reported ones is not kept."""
        if run.options or run.seed not in REPORTING_SEEDS:
            return
        points = losses[np.asarray(trace.values, dtype=int)]
        gains = [
            (cost, int(row))
            for place, (cost, row) in enumerate(zip(trace.costs, trace.values, strict=True))
            if not (points[:place] <= points[place]).all(axis=1).any()
        ]
        self.put(run, setting_of(run), trace, gains)
