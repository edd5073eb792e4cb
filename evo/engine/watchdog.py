"""Stop a search that would only waste the rest of its budget."""

from evaluators.errors import did_you_mean
from evo.backends.messages import Cause
from evo.engine.events import Stop
from evo.engine.ledger import Ledger, OpenJob
from evo.store.rows import AttemptRow
from evo.strategies.history import Candidate

MOST_REJECTIONS_IN_A_ROW = 2000
PATIENCE_AFTER_A_SUCCESS = 4


class Watchdog:
    """With no `max_failures`, as on a table, failures and gaps are results like any other."""

    def __init__(self, ledger: Ledger, max_failures: int | None) -> None:
        self.last_error: str | None = None
        self._ledger = ledger
        self._max_failures = max_failures
        self._failures = 0
        self._rejections = 0

    def verdict(self, job: OpenJob, row: AttemptRow) -> Stop | None:
        if row.cause == Cause.DISK:
            return Stop(f"{row.error} Make room, then resume.", failed=True)
        if job.scoring or row.status == "interrupted":
            return None
        if row.status == "rejected":
            return self._after_rejection(row)
        self._rejections = 0
        if row.status == "failed":
            return self._after_failure(row)
        self._failures = 0
        return self._after_success(job.candidates[0])

    def _after_rejection(self, row: AttemptRow) -> Stop | None:
        self._rejections += 1
        if self._rejections < MOST_REJECTIONS_IN_A_ROW:
            return None
        reason = f"No feasible candidate was found in {self._rejections} tries. In the last,"
        return Stop(f"{reason} {row.error}.", failed=True)

    def _after_failure(self, row: AttemptRow) -> Stop | None:
        self.last_error = row.error
        self._failures += 1
        if self._max_failures is None:
            return None
        has_succeeded = any(result.outcome == "done" for result in self._ledger.history.results)
        if self._failures < self._max_failures * (PATIENCE_AFTER_A_SUCCESS if has_succeeded else 1):
            return None
        reason = f"Jobs keep failing ({self._failures} in a row). A resume tries them again."
        return Stop(f"{reason} The last one:\n{row.error}", failed=True, blames_jobs=True)

    def _after_success(self, candidate: Candidate) -> Stop | None:
        if self._max_failures is None or not candidate.full or self._ledger.history.best:
            return None
        for name in self._ledger.unmeasured(candidate):
            hint = did_you_mean(name, [*candidate.attributes, *candidate.curves])
            reason = f"A constraint bounds {name!r}, which is neither an attribute nor a metric."
            return Stop(f"{reason}{hint} Mend that, then resume.", failed=True)
        return None
