"""Stop a search that would only waste the rest of its budget."""

import difflib
import re

from evaluators.errors import did_you_mean
from evo.core.candidate import Candidate
from evo.core.events import Warned
from evo.core.history import OpenJob
from evo.core.messages import Cause
from evo.core.rows import AttemptRow
from evo.engine.journal import Journal
from evo.engine.protocol import State, Stop

MOST_REJECTIONS_IN_A_ROW = 2000
PATIENCE_AFTER_A_SUCCESS = 4
TYPO_SIMILARITY = 0.8
MOST_INCOMPLETE = 2


class Watchdog:
    """With no `max_failures`, as on a table, failures and gaps are results like any other."""

    def __init__(self, journal: Journal, max_failures: int | None) -> None:
        self._journal = journal
        self._history = journal.history
        self._constraints = journal.builder.constraints
        self._warned_of: set[str] = set()
        self._max_failures = max_failures
        self._failures = 0
        self._rejections = 0
        self._incomplete = 0
        self._once_cancelled: set[int] = set()

    def reason_to_stop(self, job: OpenJob, row: AttemptRow) -> Stop | None:
        if row.cause in (Cause.DISK, Cause.DIRECTORY, Cause.HANDLES):
            return Stop.for_fault(row.error, Cause(row.cause))
        if row.cause == Cause.CANCELLED:
            if row.job in self._once_cancelled:
                return Stop.for_fault(row.error, Cause.CANCELLED)
            self._once_cancelled.add(row.job)
        if row.cause == Cause.SETUP:
            return Stop(
                f"{row.error}\nNo candidate is blamed. Mend that, then resume.", State.FAILED
            )
        if job.scoring or row.status in ("interrupted", "abandoned"):
            return None
        if row.status == "rejected" or row.cause in (Cause.PRUNED, Cause.INFINITE):
            return self._after_rejection(row)
        self._rejections = 0
        if row.status == "failed":
            return self._for_want_of_an_objective(job, row) or self._after_failure(row)
        self._failures = 0
        return self._after_success(job.candidates[0])

    def _after_rejection(self, row: AttemptRow) -> Stop | None:
        self._rejections += 1
        if self._rejections < MOST_REJECTIONS_IN_A_ROW:
            return None
        reason = f"No feasible candidate was found in {self._rejections} tries. In the last,"
        return Stop(f"{reason} {row.error}.", State.FAILED)

    def _for_want_of_an_objective(self, job: OpenJob, row: AttemptRow) -> Stop | None:
        """Short jobs may leave one out and succeed, so these failures never come in a row."""
        history, candidate = self._history, job.candidates[0]
        is_whole = row.converged or job.reached == history.rungs[-1]
        if self._max_failures is None or history.best or not is_whole:
            return None
        # One that was reported as NaN is the candidate's doing, and no gap in the code.
        given = {*job.whole_curves(job.reached), *candidate.attributes} & {
            *history.objectives.names
        }
        self._incomplete += 0 < len(given) < len(history.objectives.names)
        if self._incomplete < MOST_INCOMPLETE:
            return None
        reason = "No full training has given every objective. Mend that, then resume. The last one:"
        return Stop(f"{reason}\n{row.error}", State.FAILED, blames_jobs=True)

    def _after_failure(self, row: AttemptRow) -> Stop | None:
        self._failures += 1
        if self._max_failures is None:
            return None
        has_succeeded = any(result.outcome == "done" for result in self._history.results)
        if self._failures < self._max_failures * (PATIENCE_AFTER_A_SUCCESS if has_succeeded else 1):
            return None
        reason = f"Jobs keep failing ({self._failures} in a row). A resume tries them again."
        return Stop(f"{reason} The last one:\n{row.error}", State.FAILED, blames_jobs=True)

    def _after_success(self, candidate: Candidate) -> Stop | None:
        """A bounded metric may come with the last epoch alone, unless it looks like a typo."""
        if self._max_failures is None:
            return None
        if self._history.best:
            self._warn_of_a_gap(candidate)
            return None
        known = [*candidate.attributes, *candidate.curves]
        for name in self._constraints.unmeasured(candidate):
            twin = _misspelling_of(name, [k for k in known if k not in self._constraints.limits])
            if candidate.full or twin:
                hint = f" Did you mean {twin!r}?" if twin else did_you_mean(name, known)
                reason = (
                    f"A constraint bounds {name!r}, which is neither an attribute nor a metric."
                )
                hint = hint or f" There are: {', '.join(known)}."
                return Stop(f"{reason}{hint} Mend that, then resume.", State.FAILED)
        return None

    def _warn_of_a_gap(self, candidate: Candidate) -> None:
        missing = self._constraints.unmeasured(candidate) if candidate.full else []
        if missing:
            gap = f"A full training gave no {missing[0]!r}, which a constraint bounds."
            self._warn(f"{gap} Such a candidate cannot be the best.", topic="gap")

    def warn_of_a_setback(self, job: OpenJob, row: AttemptRow) -> None:
        if row.cause == Cause.CHECKPOINT:
            self._warn(f"Job {row.job}: {row.error}. It falls back to an earlier epoch.")
        elif row.cause == Cause.CANCELLED:
            self._warn("The evaluator was cancelled from within. Its job is run again.")
        elif row.cause == Cause.LOST and row.error:
            self._warn(f"A job is run again: {row.error.removesuffix('.')}.")
        elif job.scoring and row.cause in (Cause.ERROR, Cause.MEMORY, Cause.TIMEOUT, Cause.DIED):
            self._warn(f"Proxies failed, and count as missing: {row.error}", topic="proxies")

    def _warn(self, message: str, topic: str = "") -> None:
        """Warn once for each topic, which by default is the message itself."""
        if (topic := topic or message) not in self._warned_of:
            self._warned_of.add(topic)
            self._journal.events.append(Warned(message))


def _misspelling_of(name: str, known: list[str]) -> str | None:
    """Names that differ in their digits, as top1 and top5 do, are two metrics."""
    digits = re.findall(r"\d+", name)
    folded = {other.casefold(): other for other in known if re.findall(r"\d+", other) == digits}
    close = difflib.get_close_matches(name.casefold(), folded, n=1, cutoff=TYPO_SIMILARITY)
    return folded[close[0]] if close else None
