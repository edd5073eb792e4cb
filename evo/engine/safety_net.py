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
    if _awaits_a_constraints_metric(attempts):
        why = "to see whether a full training reports what a constraint bounds"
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


def _awaits_a_constraints_metric(attempts: Attempts) -> bool:
    """It may come with the last epoch alone, or never. One training settles that."""
    history, constraints = attempts.journal.history, attempts.journal.builder.constraints
    if not (constraints.limits) or attempts.problem.replicates:  # a table's columns are known
        return False
    done = [result for result in history.results if result.outcome == "done"]
    return bool(done) and all(constraints.unmeasured(r.candidate) and not r.full for r in done)


def _finishing_the_best(attempts: Attempts, untried: Sequence[Candidate], why: str) -> Train | None:
    history = attempts.journal.history
    paused = (c for c in history.candidates if c.trainable and c.epoch)
    ranked = history.objectives.best_first(paused, lambda candidate: candidate.value)
    for candidate in (*sorted(ranked, key=lambda candidate: -candidate.epoch), *untried):
        return Train(candidate, attempts.problem.full_epochs, {"why": why})
    return None
