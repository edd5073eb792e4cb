"""Other search libraries, with each one's best setting on each family of tables.

The settings gave the best results of a small grid, on seeds from 100. On the hyperparameter tables
that grid was run with ASHA, which is quick, and the other peers take its result. Only the modules
that are named after a library import it, and nothing in this package imports the product.
"""

import contextlib
import importlib.metadata
import io
import pkgutil
import warnings
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from benchmarks.peers.clock import Clock, read_problem
from benchmarks.protocol import FAMILIES, GENE_FAMILIES, TableSearch
from benchmarks.runs import Trace, split_method

Settings = Mapping[str, Mapping[str, int]]
"""A peer has these options on each family of tables, and runs on no other family."""


@dataclass(frozen=True)
class Peer:
    library: str | None
    """The requirements files pin the library under this name."""
    driver: str
    """This function of the package, as `module:name`, makes the peer's trials."""
    settings: Settings
    without_rungs: str | None = None
    """The peer becomes this method on a table with nothing to halve."""

    def options(self, method: str, family: str) -> dict[str, int]:
        return {**self.settings[family], **split_method(method)[1]}

    def setting(self, method: str, family: str) -> str:
        """Name the version and the options, under which the peer's runs are kept."""
        options = (f"{name}={value}" for name, value in self.options(method, family).items())
        return " ".join([pinned_versions()[self.library], *options]) if self.library else ""

    def search(self, search: TableSearch, data: Path, **given: Any) -> Trace:
        """Return the rows that the peer trains fully. `given` adds to its driver's arguments."""
        problem = read_problem(search.benchmark, data)
        seed = seed_of(search.benchmark.name, search.seed)
        options = self.options(search.method, search.benchmark.family) | given
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
            driver = pkgutil.resolve_name(f"{__name__}.{self.driver}")
            return Clock(search, problem, driver(problem, seed, **options)).search()


def seed_of(task: str, seed: int) -> int:
    """Give each task its own seeds, or a run would be lucky on all of a family's tasks at once."""
    return zlib.crc32(f"{task} {seed}".encode()) >> 1


@cache
def pinned_versions() -> dict[str, str]:
    files = sorted(Path(__file__).parent.glob("requirements*.txt"))
    words = " ".join(file.read_text(encoding="utf-8") for file in files).split()
    return dict(word.split("==") for word in words if "==" in word)


@cache
def missing(library: str) -> str | None:
    """Name the library and its pinned version, unless that very version is installed."""
    pinned = pinned_versions()[library]
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        if importlib.metadata.version(library) == pinned:
            return None
    return f"{library} {pinned}, which `make .venv-peers/installed` installs"


def halving(eta: int, first: int) -> dict[str, int]:
    """Put rungs at the epochs first, first * eta, and so on. One trial in eta passes each."""
    return {"eta": eta, "first": first}


def no_options(*families: str) -> Settings:
    return {family: {} for family in families}


_FULL_TRAININGS = no_options(*GENE_FAMILIES, "noisy-arlbench")
_HALVING = {
    "boosting": halving(2, 81),
    "arlbench": halving(3, 2),
    "noisy-arlbench": halving(3, 2),
    "opda": halving(3, 1),
    "lcbench": halving(4, 1),
    "taskset": halving(4, 1),
}
_OPTUNA_HALVING = _HALVING | {"taskset": halving(3, 1)}

PEERS = {
    "random": Peer(None, "clock:random_search", no_options(*FAMILIES)),
    "optuna-tpe": Peer("optuna", "optuna_peer:tpe", no_options(*FAMILIES)),
    "optuna-halving": Peer(
        "optuna",
        "optuna_peer:tpe",
        _OPTUNA_HALVING | {"nb201": halving(16, 12)},
        without_rungs="optuna-tpe",
    ),
    "asha": Peer(
        "syne-tune",
        "syne_tune_peer:asha",
        _HALVING | {"nb201": halving(64, 12)},
        without_rungs="random",
    ),
    "optuna-gp": Peer("optuna", "optuna_peer:gp", _FULL_TRAININGS),
    "optuna-gp-halving": Peer("optuna", "optuna_peer:gp", _OPTUNA_HALVING, "optuna-gp"),
    "cqr": Peer("syne-tune", "syne_tune_peer:cqr", _FULL_TRAININGS),
    "cqr-halving": Peer("syne-tune", "syne_tune_peer:asha_cqr", _HALVING, "cqr"),
    "priorband": Peer("neural-pipeline-search", "others:priorband", _HALVING, "random"),
    "hebo": Peer("HEBO", "others:hebo", _FULL_TRAININGS),
    "bohb": Peer("syne-tune", "syne_tune_peer:bohb", {"nb201": halving(8, 12)}),
    "dehb": Peer("DEHB", "others:dehb", {"nb201": halving(3, 22)}),
    "smac": Peer("smac", "others:smac", {"nb201": halving(8, 24)}),
}
