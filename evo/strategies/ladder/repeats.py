"""Training a finalist again, where noise leaves the winner in doubt."""

from evo.core.history import History
from evo.strategies.base import Problem, Repeat
from evo.strategies.ladder import tuning
from evo.strategies.recommendation import FINALISTS, worth_repeating


def repeat(problem: Problem, history: History, left: float) -> Repeat | None:
    """Only near the end, when few newcomers can still take the lead. `left` is in trainings."""
    if not problem.can_repeat or left < 1 or left > 3 * tuning.MOST_REPEATS:
        return None
    allowed = int(min(tuning.REPEAT_SHARE * (problem.budget.spent + left), tuning.MOST_REPEATS))
    if left > 3 * allowed:
        return None
    finalists = history.ranking()[:FINALISTS]
    ended = sum(attempt.job.repeat and not attempt.row.retried for attempt in history.attempts)
    under_way = sum(candidate.repeating for candidate in finalists)
    # The first repeat shows whether there is any noise at all.
    if ended + under_way >= allowed or (under_way and not ended):
        return None
    for candidate in worth_repeating(history):
        if problem.may_repeat(candidate) and not candidate.repeating:
            return Repeat(candidate, {"why": "noise leaves the winner in doubt"})
    return None
