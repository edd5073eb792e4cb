"""The peers that take advice. Each halves as it does in the cold comparison."""

from dataclasses import dataclass

from benchmarks.cache import Cache, digest
from benchmarks.peers.settings import PEERS, Halving, pinned_version
from benchmarks.protocol import Run
from evo.core.history import EarlierSearch


@dataclass(frozen=True)
class WarmPeer:
    title: str
    halves_as: str
    rival: str = "warm"
    """The search of ours that has the same advice."""


WARM_PEERS = {
    "optuna-best": WarmPeer("Optuna, each source's best enqueued", "optuna-halving"),
    "optuna-best-3": WarmPeer("Optuna, each source's three best", "optuna-halving"),
    "zero-shot": WarmPeer("Syne Tune, zero-shot", "asha"),
    "quantiles": WarmPeer("Syne Tune, quantile-based", "asha"),
    "bounding-box": WarmPeer("Syne Tune, bounding box", "asha"),
    "priorband-good": WarmPeer("PriorBand, good prior", "priorband", "near-good"),
    "priorband-bad": WarmPeer("PriorBand, bad prior", "priorband", "near-bad"),
}


def halving_of(run: Run) -> Halving | None:
    halvings = PEERS[WARM_PEERS[run.method].halves_as].halving
    return halvings.get(run.benchmark.family) if run.benchmark.has_rungs else None


def cache_of(run: Run, sources: list[EarlierSearch]) -> Cache:
    """A peer's run is kept for as long as its library, its halving and its sources stay."""
    cold = PEERS[WARM_PEERS[run.method].halves_as]
    return Cache(digest(pinned_version(cold), halving_of(run), sources))
