"""What became of each candidate, and why, for the page's look-up."""

from bisect import bisect_left
from dataclasses import dataclass
from typing import Any

from evo.core.candidate import Attempt, Candidate
from evo.core.objectives import Objectives, covers
from evo.reports.record import Record
from evo.reports.wording import counted, headline, named_values, number, one_line, with_short_floats

LONGEST_KEY = 2_000


@dataclass(frozen=True)
class _Field:
    """Those with a result at one rung."""

    losses: list[float]
    """Their results, signed so that lower is better, and sorted."""
    promoted: list[float]
    """The results of those that went on, best first."""


class Judge:
    """This explains each candidate of one search, as it stood when the judge was made."""

    def __init__(self, record: Record, state: str) -> None:
        self._record = record
        self._metric = one_line(record.metric)
        self._is_over = state == "finished"
        objectives = record.history.objectives
        self._front = {c: objectives.point(objectives.values_of(c)) for c in record.history.front}
        self._fields = {
            rung: _Field(
                [self._loss(value) for value in results.values()],
                [value for c, value in results.items() if c.attempts[-1].job.to_epoch > rung],
            )
            for rung, results in record.by_rung.items()
        }

    def verdict(self, candidate: Candidate) -> dict[str, Any]:
        return {
            "key": one_line(with_short_floats(candidate.key), LONGEST_KEY),
            "why": self.why(candidate),
            "parents": candidate.parents,
            "steps": [self.step(attempt, candidate) for attempt in candidate.attempts],
        }

    def why(self, candidate: Candidate) -> str:
        if candidate.state == "untrained":
            return f"{'Never' if self._is_over else 'Not yet'} trained.{self._outlook(candidate)}"
        if candidate.state == "infeasible":
            return f"Ruled out by a constraint: {one_line(str(candidate.breach))}."
        if candidate.state == "outside":
            evidence = " Its results still count as evidence." if candidate.results else ""
            return f"Ruled out, as {one_line(str(candidate.outside))}.{evidence}"
        last = candidate.attempts[-1]
        match candidate.state:
            case "running":
                return f"Now in training, up to epoch {last.job.to_epoch}."
            case "interrupted":
                return (
                    f"Interrupted on its way to epoch {last.job.to_epoch}. A resume continues it."
                )
            case "abandoned":
                return "Stopped by an order, which is no failure. Add it to have it trained again."
            case "failed":
                return f"Failed in epoch {last.row.to_epoch}: {headline(last.row.error)}"
            case "full":
                return self._why_full(candidate, last)
        return self._why_stopped(candidate, max(candidate.results))

    def step(self, attempt: Attempt, candidate: Candidate) -> list[str]:
        """The job, its epochs, its result, the forecast after it, and why it was started."""
        row, reasons = attempt.row, attempt.reasons
        why = [str(reasons.pop("why"))] if "why" in reasons else []
        figures = ", ".join(
            f"{name} {number(value)}" for name, value in reasons.items() if value is not None
        )
        return [
            str(row.job),
            f"{row.from_epoch}–{row.to_epoch}",
            row.status if row.value is None else number(row.value),
            number(None if row.value is None else candidate.predictions.get(row.to_epoch)),
            one_line(" ".join([*why, f"({figures})"] if figures else why)),
        ]

    def _loss(self, value: float) -> float:
        return -self._record.history.objectives.goodness(value)

    def _why_full(self, candidate: Candidate, last: Attempt) -> str:
        how = f"Converged at epoch {candidate.epoch}" if last.row.converged else "Fully trained"
        crown = " It is the search's best." if candidate is self._record.best else ""
        if (objectives := self._record.history.objectives).are_several:
            crown = self._as_to_the_front(candidate, objectives)
        return f"{how}, {self._standing(candidate, self._record.history.rungs[-1])}.{crown}"

    def _as_to_the_front(self, candidate: Candidate, objectives: Objectives) -> str:
        values = objectives.values_of(candidate)
        has, point = f" It has {one_line(named_values(values))}", objectives.point(values)
        rivals = (member for member, held in self._front.items() if covers(held, point))
        if candidate in self._front or (rival := next(rivals, None)) is None:
            return f"{has}, and is {'on' if candidate in self._front else 'not on'} the front."
        return f"{has}, and #{rival.id} is as good in every objective."

    def _why_stopped(self, candidate: Candidate, rung: int) -> str:
        promoted = self._fields[rung].promoted
        others = (
            f"{len(promoted):,} went on, the weakest of them with {number(promoted[-1])}."
            if promoted
            else "None went on."
        )
        how = "Stopped" if self._is_over else "Paused"
        standing = self._standing(candidate, rung)
        return f"{how} at epoch {rung}, {standing}. {others}{self._outlook(candidate)}"

    def _standing(self, candidate: Candidate, rung: int) -> str:
        value, losses = candidate.results[rung], self._fields[rung].losses
        place = bisect_left(losses, self._loss(value)) + 1
        return (
            f"with {self._metric} {number(value)}: "
            f"place {place:,} of {counted(len(losses), 'candidate')} at that rung"
        )

    def _outlook(self, candidate: Candidate) -> str:
        if not candidate.predictions:
            return ""
        best, expected = self._record.best, candidate.predictions[max(candidate.predictions)]
        against = f", against the best's {number(best.value)}" if best else ""
        if self._record.history.objectives.are_several:
            against = ""  # it need not beat the best to be of use
        return f" It was expected to end at {number(expected)}{against}."
