"""A job with no result yet. It is running, or waits for its next attempt."""

from collections import defaultdict
from dataclasses import dataclass, field

from evo.core.candidate import Candidate, Curves
from evo.core.messages import Checkpoint
from evo.core.outcome import until
from evo.core.readonly import ReadOnlyDict
from evo.core.rows import AttemptRow, JobRow


@dataclass(eq=False, slots=True)
class OpenJob:
    row: JobRow
    candidates: list[Candidate]
    paid_to: int
    """No epoch up to this one is charged again."""
    paid: float = 0.0
    price: float | None = None
    """Of all of it, once the budget has asked."""
    attempts: int = 0
    deaths: int = 0
    running: AttemptRow | None = None
    reached: int = 0
    """The last epoch that the running attempt reported, or started from."""
    checkpoint: Checkpoint | None = None
    """The one that the running attempt started from."""
    first_attempt: tuple[int, int] | None = None
    """The job and attempt that its worker was given, if this one goes on in place from those."""
    alone_on: str | None = None
    """The device that it must have to itself, after running out of memory there."""
    curves: dict[str, dict[int, float]] = field(default_factory=lambda: defaultdict(dict))
    """What its attempts have reported, finite or not, by metric and epoch."""

    @property
    def scoring(self) -> bool:
        return self.row.batch is not None

    @property
    def owner(self) -> tuple[int, int]:
        """Whose checkpoints it reads and writes: a candidate's id, and a replicate."""
        return self.candidates[0].id, self.row.replicate

    def whole_curves(self, last: int) -> Curves:
        """With those of the candidate's earlier jobs. Any of them may have been past `last`."""
        whole = {} if self.row.replicate else dict(self.candidates[0].reports)
        for name in sorted(self.curves):
            points = {**whole[name], **self.curves[name]} if name in whole else self.curves[name]
            whole[name] = ReadOnlyDict(sorted(points.items()) if len(points) > 1 else points)
        return until(whole, last)
