"""Which workers are free, which of them may take a job, and what each is shown to be doing."""

from evo.core.events import Warned
from evo.core.messages import Cause
from evo.core.open_job import OpenJob
from evo.core.rows import AttemptRow, WorkerRow
from evo.engine.device_health import DeviceHealth
from evo.engine.journal import Journal
from evo.engine.protocol import DeviceUnusable, Stop, WorkerAway, WorkerIdle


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
        """For a job that waits for its next attempt, or else for a new one."""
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
        """Whether a failure may be the doing of the job's worker or its neighbours."""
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
