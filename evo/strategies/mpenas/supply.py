"""Where MPENAS gets its candidates, and has them scored."""

from collections.abc import Iterable, Sequence

from evo.core.budget import Budget
from evo.core.candidate import Candidate
from evo.core.history import History
from evo.spaces import Space
from evo.strategies.base import Score, Turn
from evo.strategies.breeding import Breeder, Proposal

_SCORES_A_JOB = 25


class Supply:
    """Breeds candidates that can be trained, whether they are new or were passed over before.

    The warm start samples thousands and a generation drops most of its members. If none of those
    could be bred again, evolution would have to avoid the best part of a small space.
    """

    def __init__(self, space: Space, history: History) -> None:
        self._known = history.identities.get
        self._breeder = Breeder(space, taken=self)

    def __contains__(self, identity: object) -> bool:
        """Whether the breeder must avoid this network."""
        known = self._known(str(identity))
        return known is not None and not known.trainable

    def random(self, count: int, turn: Turn) -> list[Candidate]:
        return self._admit(self._breeder.random(count, turn.rng), turn)

    def offspring(self, ranked: Sequence[Candidate], count: int, turn: Turn) -> list[Candidate]:
        parents = [parent.config for parent in ranked]
        children = self._admit(self._breeder.offspring(parents, count, turn.rng), turn)
        # No child is its own parent, so the last untrained candidates must be drawn.
        return children or self.random(count, turn)

    def _admit(self, proposals: Iterable[Proposal], turn: Turn) -> list[Candidate]:
        return [self._known(proposal.identity) or turn.enrol(proposal) for proposal in proposals]


def scoring_batch(budget: Budget) -> int:
    """How many candidates the next job of scoring may take."""
    return min(_SCORES_A_JOB, budget.affordable_scores)


def score_some(candidates: Iterable[Candidate], budget: Budget) -> Score | None:
    """A job for as many of the unscored among these as the budget can afford, if any."""
    unscored = [c for c in candidates if c.proxies is None and c.trainable and not c.epoch]
    batch = unscored[: scoring_batch(budget)]
    return Score(batch) if batch else None
