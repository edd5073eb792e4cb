"""Training a finalist again, where noise leaves the winner in doubt."""

from evo.core.candidate import Candidate
from evo.strategies.base import Repeat
from evo.strategies.ladder import tuning
from evo.strategies.ladder.rung_index import RungIndex
from evo.strategies.recommendation import worth_repeating


class Repeater:
    def __init__(self, index: RungIndex) -> None:
        self._index = index
        self._problem, self._history = index.problem, index.history
        self._doubtful: list[Candidate] = []
        self._judged_after = 0, 0

    def repeat(self, left: float) -> Repeat | None:
        """Only near the end, when few newcomers can still take the lead. `left` is in trainings."""
        problem, finished = self._problem, self._index.rungs[-1].reached
        allowed = int(min(tuning.REPEAT_SHARE * (problem.budget.spent + left), tuning.MOST_REPEATS))
        if problem.objectives.are_several:
            return None  # a front has no one winner to be in doubt of
        if not (problem.can_repeat and 1 <= left <= tuning.REPEAT_WINDOW * allowed):
            return None
        begun = sum(candidate.last_replicate for candidate in finished)
        results = sum(len(candidate.replicates) for candidate in finished)
        # The first repeat shows whether what looked like noise is any.
        if begun >= allowed or (begun and not results):
            return None
        if self._judged_after != (len(finished), results):
            self._judged_after = len(finished), results
            self._doubtful = worth_repeating(self._history)
        for candidate in self._doubtful:
            if problem.may_repeat(candidate) and not candidate.repeating:
                return Repeat(candidate, {"why": "noise leaves the winner in doubt"})
        return None
