"""Overrule a strategy where the search would otherwise end with no fully trained candidate."""

from collections.abc import Sequence

from evo.core.candidate import Candidate
from evo.engine.attempts import Attempts
from evo.strategies.base import Action, Score, Train, Wait


def securing_a_result(action: Action, attempts: Attempts, is_fitting: bool) -> Action:
    """Divert the last of the budget to a full training, if there would be none."""
    problem, pricing, journal = attempts.problem, attempts.pricing, attempts.journal
    open_jobs, full_epochs = journal.open_jobs.values(), problem.full_epochs
    if journal.history.best or any(job.row.to_epoch == full_epochs for job in open_jobs):
        return action
    if awaited := _awaited_metric(attempts):
        why = f"to see whether a full training reports {awaited}"
        return _finishing_the_best(attempts, (), why) or action
    match action:
        case Train(candidate, epoch) if epoch < full_epochs:
            start = attempts.resume_epoch(candidate, 0)
            spare = problem.budget.remaining - pricing.training(candidate.key, start, epoch)
            untried = [candidate]
        case Score(candidates):
            spare = problem.budget.remaining - pricing.scoring([c.key for c in candidates])
            untried = list(candidates)
        case Wait() if not (open_jobs or is_fitting):
            spare, untried = 0.0, []
        case _:
            return action
    if spare >= 1:
        return action
    return _finishing_the_best(attempts, untried, "the search had no full training yet") or action


def _awaited_metric(attempts: Attempts) -> str | None:
    """It may come with the last epoch alone, or never. One training settles that."""
    history, constraints = attempts.journal.history, attempts.journal.builder.constraints
    objectives = history.objectives
    if attempts.problem.replicates or not (constraints.limits or objectives.are_several):
        return None  # a table's columns are known
    done = [result for result in history.results if result.outcome == "done"]
    if not done or any(result.full for result in done):
        return None
    if all(constraints.unmeasured(result.candidate) for result in done):
        return "what a constraint bounds"
    given = max(len(objectives.values_of(result.candidate)) for result in done)
    return "every objective" if given < len(objectives.names) else None


def _finishing_the_best(attempts: Attempts, untried: Sequence[Candidate], why: str) -> Train | None:
    history = attempts.journal.history
    paused = (c for c in history.candidates if c.trainable and c.epoch)
    ranked = history.objectives.best_first(paused, lambda candidate: candidate.value)
    for candidate in (*sorted(ranked, key=lambda candidate: -candidate.epoch), *untried):
        return Train(candidate, attempts.problem.full_epochs, {"why": why})
    return None
