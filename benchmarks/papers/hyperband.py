"""MPENAS-HB: MPENAS with Hyperband's fixed schedule in place of Algorithm 1."""

from evo.core.candidate import Candidate
from evo.strategies.base import Turn
from evo.strategies.mpenas.strategy import Generation, Mpenas


class MpenasHyperband(Mpenas):
    """Each generation is one bracket, in turn. The surrogates still rank, so only the cuts differ.

    The halving rate between two rungs is the ratio of their epochs.
    """

    def plan(self, generation: Generation, ranked: list[Candidate], turn: Turn) -> tuple[int, int]:
        rungs = self.problem.rungs
        if generation.rung == 0:
            bracket = (generation.number - 1) % len(rungs)
            rung = rungs[bracket]
            keep = len(ranked) * rungs[0] / rung * len(rungs) / (len(rungs) - bracket)
        else:
            rung = rungs[rungs.index(generation.rung) + 1]
            keep = len(ranked) * generation.rung / rung
        return max(1, int(keep)), rung
