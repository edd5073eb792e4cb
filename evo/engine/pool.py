"""Which workers are free, which may take a job, and which of their devices are faulty."""

from collections import Counter
from dataclasses import dataclass

from evo.core.events import Warned
from evo.core.history import OpenJob
from evo.core.messages import STARTING, Cause
from evo.core.rows import AttemptRow, WorkerRow
from evo.engine.journal import Journal
from evo.engine.protocol import DeviceUnusable, Stop, WorkerAway, WorkerIdle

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
        """This holds the last error of each retired device."""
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
        """Say whether the job, or else a new one, may start there."""
        if not self.retired and not self._suspicions:
            return True
        if device in self.retired or not self._has_another(device):
            return device not in self.retired
        if job in self._suspicions:
            return self._suspicions[job].device != device
        return all(suspicion.device != device for suspicion in self._suspicions.values())

    def doubts(self, attempt: AttemptRow, cause: Cause | None) -> bool:
        """Say whether this failure may be its device's. A job has that excuse once."""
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


class WorkerPool:
    def __init__(self, journal: Journal, retries: int) -> None:
        self.idle: set[int] = set()
        self._journal = journal
        self._retries = retries
        self._busy: set[int] = set()
        self._devices: dict[int, str] = {}
        self._activities: dict[int, str] = {}
        self._health = DeviceHealth()

    def hear(self, told: WorkerIdle | WorkerAway | DeviceUnusable) -> None:
        match told:
            case WorkerIdle(worker, device):
                self._devices[worker] = device
                self._health.place(worker, device)
                if worker not in self._busy:  # a slot may heal while its next job is on the way
                    self.idle.add(worker)
            case WorkerAway(worker, activity):
                self.idle.discard(worker)
                self._devices.pop(worker, None)
                self._health.note_away(worker, activity)
                self._show(worker, activity)
            case DeviceUnusable(worker, device, why):
                self._health.place(worker, device)
                self._health.retire(device, why)
                self._show(worker, f"stopped: {device} is faulty")

    def worker_for(self, job: OpenJob | None) -> int | None:
        """Choose a worker for a job that waits for its next attempt, or with None for a new job."""
        id_ = job.row.id if job else None
        if job and job.alone_on and not self._health.accepts(job.alone_on, id_):
            job.alone_on = None
        if job and (neighbours := self._workers_on(job.alone_on)):
            return min(neighbours) if self.idle.issuperset(neighbours) else None
        reserved = {other.alone_on for other in self._journal.open_jobs.values() if other.alone_on}
        free = (worker for worker in self.idle if self._devices[worker] not in reserved)
        return min((w for w in free if self._health.accepts(self._devices[w], id_)), default=None)

    def occupy(self, worker: int) -> None:
        self.idle.discard(worker)
        self._busy.add(worker)
        self._show(worker, "working")

    def release(self, job: OpenJob, row: AttemptRow) -> None:
        self._busy.discard(row.worker)
        self._health.note_end(row, is_training=not job.scoring)

    def excuses(self, job: OpenJob, cause: Cause | None) -> bool:
        """Say whether a failure may be the doing of the job's worker or its neighbours."""
        assert job.running is not None
        if cause == Cause.DIED:
            self._health.doubts(job.running, cause)
            return job.deaths < self._retries
        device = self._devices.get(job.running.worker)
        if cause == Cause.MEMORY and not job.alone_on and len(self._workers_on(device)) > 1:
            job.alone_on = device
            return True
        return self._health.doubts(job.running, cause)

    def check_health(self) -> Stop | None:
        """Warn of faulty devices, and stop once no other is left."""
        self._journal.events += map(Warned, self._health.take_news())
        if not self._health.none_is_left:
            return None
        device, why = list(self._health.retired.items())[-1]
        what = f"No device is left to train on. The last was {device}: {why}"
        return Stop.for_fault(what, Cause.DEVICE)

    def show_waiting(self, reason: str) -> None:
        for worker in sorted(self.idle):
            device = self._devices[worker]
            if device in self._health.retired:
                self._show(worker, f"stopped: {device} is faulty")
            elif self._health.accepts(device, None):
                self._show(worker, f"waiting: {reason}")
            else:
                self._show(worker, "waiting: a job that failed here is being tried elsewhere")

    def _workers_on(self, device: str | None) -> list[int]:
        return [worker for worker, its_device in self._devices.items() if its_device == device]

    def _show(self, worker: int, activity: str) -> None:
        if self._activities.get(worker) != activity:
            self._activities[worker] = activity
            self._journal.write(WorkerRow(worker, activity))
