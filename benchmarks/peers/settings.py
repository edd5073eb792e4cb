"""The peers, and each one's best setting on each family of tables.

The settings gave the best ranks on seeds below 10, which are never reported. To try one:
`python -m benchmarks.compare --methods asha:eta=3,first=2 --tables taskset --seeds 0-9`.
"""

from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.cache import Cache, digest
from benchmarks.catalogue import FAMILIES
from benchmarks.protocol import REPORTING_SEEDS, Run

REQUIREMENTS = Path(__file__).with_name("requirements.txt")


@dataclass(frozen=True)
class Halving:
    """Successive halving: rungs at first, first * eta, ...; one trial in eta passes each."""

    eta: int
    first: int


@dataclass(frozen=True)
class Peer:
    driver: str
    """The function in this package that builds its trials, as `module:name`."""
    halving: dict[str, Halving | None]
    """The families of tables on which it runs, and its halving on each."""
    seeds: range = REPORTING_SEEDS
    """Those that it is run on by default: fewer for a peer that takes long to decide."""


PEERS = {
    "optuna-tpe": Peer("optuna_peer:tpe", dict.fromkeys(FAMILIES)),
    "optuna-halving": Peer("optuna_peer:tpe", {"nb201": Halving(16, 12), "taskset": Halving(3, 1)}),
    "asha": Peer("syne_tune_peer:asha", {"nb201": Halving(64, 12), "taskset": Halving(4, 1)}),
    "bohb": Peer("syne_tune_peer:bohb", {"nb201": Halving(8, 12)}, REPORTING_SEEDS[:10]),
    "dehb": Peer("dehb_peer:dehb", {"nb201": Halving(3, 22)}),
    "smac": Peer("smac_peer:smac", {"nb201": Halving(8, 24)}, REPORTING_SEEDS[:3]),
}


def peer_of(run: Run) -> Peer:
    return PEERS[run.method_name]


def halving_of(run: Run) -> Halving | None:
    best = peer_of(run).halving[run.benchmark.family]
    return best and replace(best, **run.options)


def peer_cache(run: Run) -> Cache:
    """A peer's traces are kept for as long as its setting and the pinned versions stay."""
    pins = [word for word in REQUIREMENTS.read_text(encoding="utf-8").split() if "==" in word]
    return Cache(digest(halving_of(run), pins))
