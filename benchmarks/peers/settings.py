"""The peers, and each one's best setting on each family of tables.

The halvings gave the best ranks of a small grid. On the families of plain genes that grid was run
with ASHA, which is quick, and the other peers take its result. To try one:
`python -m benchmarks.compare --methods asha:eta=3,first=2 --tables taskset --seeds 100-109`.
"""

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from benchmarks.cache import ROOT, Cache, digest
from benchmarks.catalogue import FAMILIES, GENE_FAMILIES
from benchmarks.protocol import REPORTING_SEEDS, Run


@dataclass(frozen=True)
class Environment:
    python: Path
    requirements: Path


PEERS_ENVIRONMENT = Environment(
    ROOT / ".venv-peers/bin/python", Path(__file__).with_name("requirements.txt")
)
NUMPY1_ENVIRONMENT = Environment(
    ROOT / ".venv-peers-numpy1/bin/python", Path(__file__).with_name("requirements-numpy1.txt")
)


@dataclass(frozen=True)
class Halving:
    """Successive halving: rungs at first, first * eta, ...; one trial in eta passes each."""

    eta: int
    first: int


@dataclass(frozen=True)
class Peer:
    library: str
    """Its name in the environment's requirements."""
    driver: str
    """The function in this package that builds its trials, as `module:name`."""
    halving: dict[str, Halving | None]
    """The families of tables on which it runs, and its halving on each."""
    seeds: range = REPORTING_SEEDS
    """Those that it is run on by default: fewer for a peer that takes long to decide."""
    without_rungs: str | None = None
    """The method that it becomes on a table with nothing to halve."""
    environment: Environment = PEERS_ENVIRONMENT


_FULL_TRAININGS = dict.fromkeys((*GENE_FAMILIES, "noisy-arlbench"))
_HALVING = {
    "boosting": Halving(2, 81),
    "arlbench": Halving(3, 2),
    "noisy-arlbench": Halving(3, 2),
    "opda": Halving(3, 1),
    "lcbench": Halving(4, 1),
    "taskset": Halving(4, 1),
}
_OPTUNA_HALVING = _HALVING | {"taskset": Halving(3, 1)}

PEERS = {
    "optuna-tpe": Peer("optuna", "optuna_peer:tpe", dict.fromkeys(FAMILIES)),
    "optuna-halving": Peer(
        "optuna",
        "optuna_peer:tpe",
        _OPTUNA_HALVING | {"nb201": Halving(16, 12)},
        without_rungs="optuna-tpe",
    ),
    "asha": Peer(
        "syne-tune",
        "syne_tune_peer:asha",
        _HALVING | {"nb201": Halving(64, 12)},
        without_rungs="random",
    ),
    "optuna-gp": Peer("optuna", "optuna_peer:gp", _FULL_TRAININGS, range(5)),
    "optuna-gp-halving": Peer("optuna", "optuna_peer:gp", _OPTUNA_HALVING, range(5), "optuna-gp"),
    "cqr": Peer("syne-tune", "syne_tune_peer:cqr", _FULL_TRAININGS, range(5)),
    "cqr-halving": Peer("syne-tune", "syne_tune_peer:asha_cqr", _HALVING, range(1), "cqr"),
    "priorband": Peer(
        "neural-pipeline-search", "neps_peer:priorband", _HALVING, range(10), "random"
    ),
    "hebo": Peer("HEBO", "hebo_peer:hebo", _FULL_TRAININGS, range(2)),
    "bohb": Peer("syne-tune", "syne_tune_peer:bohb", {"nb201": Halving(8, 12)}, range(10)),
    "dehb": Peer(
        "DEHB", "dehb_peer:dehb", {"nb201": Halving(3, 22)}, environment=NUMPY1_ENVIRONMENT
    ),
    "smac": Peer(
        "smac",
        "smac_peer:smac",
        {"nb201": Halving(8, 24)},
        range(3),
        environment=NUMPY1_ENVIRONMENT,
    ),
}


def peer_of(run: Run) -> Peer:
    return PEERS[run.method_name]


def halving_of(run: Run) -> Halving | None:
    best = peer_of(run).halving[run.benchmark.family]
    return best and replace(best, **run.options)


@cache
def pinned_versions(requirements: Path) -> dict[str, str]:
    words = requirements.read_text(encoding="utf-8").split()
    return dict(word.split("==") for word in words if "==" in word)


def pinned_version(peer: Peer) -> str:
    return pinned_versions(peer.environment.requirements)[peer.library]


def setting_of(run: Run) -> str:
    """The library's version and its halving. A peer's runs are kept for as long as these stay."""
    version, halving = pinned_version(peer_of(run)), halving_of(run)
    return f"{version} eta={halving.eta} first={halving.first}" if halving else version


def peer_cache(run: Run) -> Cache:
    return Cache(digest(setting_of(run)))
