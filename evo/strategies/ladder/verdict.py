"""What the results so far say of the rungs themselves."""

from dataclasses import dataclass

import numpy as np

from evo.strategies.ladder import tuning
from evo.strategies.ladder.evidence import Evidence
from fidelity.chain.agreement import agreement
from fidelity.chain.projection import foresees_better, leaders_turn_back, projected


@dataclass(frozen=True)
class Verdict:
    values: np.ndarray
    """What the chain learns from: the evidence's values, or their projections."""
    turning: bool
    """Whether early leaders turn back, so that a curve counts by where it is heading."""
    floor: int
    """The first rung at which stopping pays. Those below it mislead, or are too short."""


def judge(
    evidence: Evidence, rungs: tuple[int, ...], costs: np.ndarray, was_turning: bool, lowest: int
) -> Verdict:
    """`costs` are those of training from scratch to each rung. The floor is at least `lowest`."""
    values, turning = evidence.values, False
    if leaders_turn_back(values, evidence.falling):
        ahead = projected(values, evidence.slopes, rungs)
        # Once projections choose who climbs, the climbers are no fair test of them.
        if turning := was_turning or foresees_better(ahead, values):
            values = ahead
    # Where curves turn, the first rung has seen too little of them to say which will last.
    floor = max(int(turning and len(rungs) > 2), lowest)
    while floor < len(rungs) - 1 and _misleads(evidence, values, floor, costs):
        floor += 1
    return Verdict(values, bool(turning), floor)


def _misleads(evidence: Evidence, values: np.ndarray, level: int, costs: np.ndarray) -> bool:
    """The cheaper a rung is beside the next, the less it needs to agree with it to be of use.

    Only an audit sees those whom a rung would have held back. Without one, it takes far more.
    """
    here, above = values[:, level], values[:, level + 1]
    thrift = np.sqrt(costs[level] / costs[level + 1])
    if level == 0 and evidence.unselected is not None:
        above = np.where(evidence.unselected, above, np.nan)
        least = min(tuning.AUDITED_AGREEMENT * thrift, tuning.FIRST_AGREEMENT)
        return agreement(here, above, tuning.FIRST_AGREEMENT) < least
    return bool(agreement(here, above, tuning.LATER_AGREEMENT) < tuning.LEAST_AGREEMENT * thrift)
