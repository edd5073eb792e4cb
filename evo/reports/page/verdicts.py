"""What became of each candidate, and why, for the page's look-up."""

import base64
import gzip
import json
from bisect import bisect_left
from dataclasses import dataclass
from typing import Any

from evo.reports.record import Attempt, Entry, Record
from evo.reports.wording import counted, headline, number, one_line

LONGEST_KEY = 2_000


@dataclass(frozen=True)
class _Field:
    """Those with a result at one rung."""

    losses: list[float]
    """Their results, signed so that lower is better, and sorted."""
    promoted: list[float]
    """The results of those that went on, best first."""


def packed_verdicts(record: Record, state: str) -> str:
    """Gzipped JSON in base64: small, and nothing in it can be taken for markup."""
    text = json.dumps(verdicts(record, state), separators=(",", ":"))
    return base64.b64encode(gzip.compress(text.encode(), compresslevel=6, mtime=0)).decode()


def verdicts(record: Record, state: str) -> list[dict[str, Any]]:
    """The furthest trained first, and among those the best."""
    judge = _Judge(record, state)
    return [
        {
            "id": entry.id,
            "key": one_line(entry.key, LONGEST_KEY),
            "state": entry.state,
            "result": f"{number(entry.value)} at epoch {entry.epoch}" if entry.results else "",
            "why": judge.why(entry),
            "parents": entry.parents,
            "steps": [judge.step(attempt, entry) for attempt in entry.attempts],
        }
        for entry in sorted(record.entries, key=judge.precedence)
    ]


class _Judge:
    def __init__(self, record: Record, state: str) -> None:
        self._record = record
        self._metric = one_line(record.metric)
        self._is_over = state == "finished"
        self._fields = {
            rung: _Field(
                [-record.sign * entry.results[rung] for entry in entries],
                [
                    entry.results[rung]
                    for entry in entries
                    if entry.attempts[-1].job.to_epoch > rung
                ],
            )
            for rung, entries in record.by_rung.items()
        }

    def precedence(self, entry: Entry) -> tuple[bool, int, float]:
        loss = -self._record.sign * (entry.value or 0.0)
        return entry is not self._record.best, -max(entry.results, default=0), loss

    def why(self, entry: Entry) -> str:
        if entry.state == "untrained":
            return f"{'Never' if self._is_over else 'Not yet'} trained.{self._outlook(entry)}"
        if entry.state == "infeasible":
            return f"Ruled out by a constraint: {one_line(str(entry.broken_limit))}."
        last = entry.attempts[-1]
        match entry.state:
            case "running":
                return f"Now in training, up to epoch {last.job.to_epoch}."
            case "interrupted":
                return (
                    f"Interrupted on its way to epoch {last.job.to_epoch}. A resume continues it."
                )
            case "failed":
                return f"Failed in epoch {last.row.to_epoch}: {headline(last.row.error)}"
            case "full":
                return self._why_full(entry, last)
        return self._why_stopped(entry, max(entry.results))

    def step(self, attempt: Attempt, entry: Entry) -> list[str]:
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
            number(None if row.value is None else entry.predictions.get(row.to_epoch)),
            one_line(" ".join([*why, f"({figures})"] if figures else why)),
        ]

    def _why_full(self, entry: Entry, last: Attempt) -> str:
        how = f"Converged at epoch {entry.epoch}" if last.row.converged else "Fully trained"
        crown = " It is the search's best." if entry is self._record.best else ""
        return f"{how}, {self._standing(entry, self._record.rungs[-1])}.{crown}"

    def _why_stopped(self, entry: Entry, rung: int) -> str:
        promoted = self._fields[rung].promoted
        others = (
            f"{len(promoted):,} went on, the weakest of them with {number(promoted[-1])}."
            if promoted
            else "None went on."
        )
        how = "Stopped" if self._is_over else "Paused"
        return (
            f"{how} at epoch {rung}, {self._standing(entry, rung)}. {others}{self._outlook(entry)}"
        )

    def _standing(self, entry: Entry, rung: int) -> str:
        value, losses = entry.results[rung], self._fields[rung].losses
        place = bisect_left(losses, -self._record.sign * value) + 1
        return (
            f"with {self._metric} {number(value)}: "
            f"place {place:,} of {counted(len(losses), 'candidate')} at that rung"
        )

    def _outlook(self, entry: Entry) -> str:
        if not entry.predictions:
            return ""
        best, expected = self._record.best, entry.predictions[max(entry.predictions)]
        against = f", against the best's {number(best.value)}" if best else ""
        return f" It was expected to end at {number(expected)}{against}."
