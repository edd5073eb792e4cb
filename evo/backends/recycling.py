"""When to replace a worker that still runs, because its evaluator may leak."""

from dataclasses import dataclass

MEMORY_SHARE = 0.8


@dataclass
class RecyclePolicy:
    most_jobs: int | None
    most_memory: float | None
    share_of_memory: float
    """The machine's memory, divided among its workers."""
    jobs: int = 0

    def is_due_after_job(self, memory: int) -> bool:
        self.jobs += 1
        if self.most_memory is None:
            # What the first job needs is no leak, even where it is more than a fair share.
            self.most_memory = max(MEMORY_SHARE * self.share_of_memory, 2 * memory)
        return self.jobs == self.most_jobs or memory > self.most_memory
