"""Tell a faulty GPU from the candidates that fail on it, and stop using it."""

from collections import Counter
from dataclasses import dataclass

from evo.core.messages import STARTING, Cause
from evo.core.rows import AttemptRow

MOST_STRIKES = 2


@dataclass(frozen=True)
class _Suspicion:
    device: str
    attempt: AttemptRow


class DeviceHealth:
    """A failure that may be a GPU's is tried on another, and the first takes nothing new meanwhile.

    A worker earns a strike by an error that only a device gives, or by a job that then ends well
    elsewhere. Too many in a row retire its device, for this invocation.
    """

    def __init__(self) -> None:
        self.retired: dict[str, str] = {}
        """The last error of each."""
        self._places: dict[int, str | None] = {}  # None until a worker has started
        self._proven: set[str] = set()
        self._suspicions: dict[int, _Suspicion] = {}  # by job
        self._strikes = Counter[int]()
        self._news: list[str] = []

    @property
    def none_is_left(self) -> bool:
        return bool(self.retired) and all(d in self.retired for d in self._places.values())

    def place(self, worker: int, device: str) -> None:
        self._places[worker] = device

    def note_away(self, worker: int, activity: str) -> None:
        if activity == STARTING:
            self._places.setdefault(worker, None)
        else:
            self._places.pop(worker, None)

    def retire(self, device: str, why: str) -> None:
        if device not in self.retired:
            self.retired[device] = why
            if not self.none_is_left:
                self._news.append(f"The search goes on without {device}, which is faulty: {why}")

    def take_news(self) -> list[str]:
        news, self._news = self._news, []
        return news

    def accepts(self, device: str, job: int | None) -> bool:
        """Whether the job, or else a new one, may start there."""
        if not self.retired and not self._suspicions:
            return True
        if device in self.retired or not self._has_another(device):
            return device not in self.retired
        if job in self._suspicions:
            return self._suspicions[job].device != device
        return all(suspicion.device != device for suspicion in self._suspicions.values())

    def doubts(self, attempt: AttemptRow, cause: Cause | None) -> bool:
        """Whether this failure may be its device's. A job has that excuse once."""
        device = self._places.get(attempt.worker) or ""
        # Another program may fill a GPU, so that nothing fits.
        is_odd = cause == Cause.DIED or (cause == Cause.MEMORY and device not in self._proven)
        can_compare = device.startswith("gpu") and self._has_another(device)
        if attempt.job in self._suspicions or not (
            cause == Cause.KERNEL or (is_odd and can_compare)
        ):
            return False
        self._suspicions[attempt.job] = _Suspicion(device, attempt)
        return True

    def note_end(self, row: AttemptRow, is_training: bool) -> None:
        device, suspicion = self._places.get(row.worker) or "", self._suspicions.get(row.job)
        if suspicion and suspicion.attempt.attempt == row.attempt:
            self._suspicions[row.job] = _Suspicion(suspicion.device, row)
        if row.cause == Cause.DEVICE:
            self._strike(device, row)
        if row.status != "interrupted":
            self._suspicions.pop(row.job, None)
        if row.status == "done" and is_training:
            self._proven.add(device)
            del self._strikes[row.worker]
        if row.status == "done" and suspicion and suspicion.device != device:
            self._strike(suspicion.device, suspicion.attempt)

    def _strike(self, device: str, row: AttemptRow) -> None:
        self._strikes[row.worker] += 1
        if self._strikes[row.worker] >= MOST_STRIKES:
            self.retire(device, f"jobs keep failing on it. The last one:\n{row.error}")
        elif device not in self.retired:
            self._news.append(
                f"Job {row.job} failed on {device}, through no fault of its candidate's, and is "
                f"run again:\n{row.error}"
            )

    def _has_another(self, device: str) -> bool:
        return any(d != device and d not in self.retired for d in self._places.values())
