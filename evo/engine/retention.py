"""Which checkpoints exist, which may go, and which must go to stay under the cap."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Container, Iterable

from evo.core.candidate import Candidate
from evo.core.history import OpenJob
from evo.core.messages import Checkpoint
from evo.core.objectives import Objectives
from evo.core.rows import CheckpointRemoval, CheckpointRow
from evo.engine.journal import Journal
from fidelity.fronts import layers

# Evicting below the cap spares a sort of all checkpoints at every save.
EVICT_TO = 0.9

Owner = tuple[int, int]
"""This is a candidate's id and a replicate."""


class KeptCheckpoints:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._kept: dict[Owner, list[CheckpointRow]] = {}
        self.size = 0

    def latest(self, owner: Owner) -> Checkpoint | None:
        if owner not in self._kept:
            return None
        row = self._kept[owner][-1]
        return Checkpoint(row.name, row.epoch, row.size, row.digest)

    def restore(self, owner: Owner, row: CheckpointRow) -> None:
        self._kept.setdefault(owner, []).append(row)
        self.size += row.size

    def add(self, job: OpenJob, row: CheckpointRow) -> None:
        """Keep the new checkpoint, and the one that its job started from and may still read.

        The epoch may yet be reported again, or be trained again if the job is cut short after its
        last save. So the one before it stays too, and so does the best before it.
        """
        self._journal.write(row)
        earlier = [old for old in self._kept.get(job.owner, []) if old.epoch < row.epoch]
        best = self._counting_epoch(job, row.epoch - 1) if earlier else None
        spares = [*earlier[-1:], *(old for old in earlier if old.epoch == best)]
        self.restore(job.owner, row)
        self._keep_only(job.owner, {it.name for it in (row, job.checkpoint or row, *spares)})

    def settle(self, job: OpenJob) -> None:
        """Keep, of a job that has ended, the checkpoint that counts and the latest to go on from.

        A full training keeps its latest only if the epoch that counts was not saved.
        """
        candidate, kept = job.candidates[0], self._kept.get(job.owner, [])
        epoch = self._counting_epoch(job, job.reached) or job.reached
        counting = [row.name for row in kept if row.epoch == epoch][-1:]
        latest = [] if candidate.full and counting else [row.name for row in kept[-1:]]
        self._keep_only(job.owner, {*latest, *counting})

    def remove(self, owner: Owner) -> None:
        self._keep_only(owner, ())

    def remove_from(self, owner: Owner, epoch: int) -> None:
        """Remove the owner's checkpoints of that epoch and of later ones."""
        if kept := self._kept.get(owner):
            self._keep_only(owner, {row.name for row in kept if row.epoch < epoch})

    def set_aside_latest(self, owner: Owner) -> None:
        """Stop using a damaged checkpoint. Its files stay, for the user to look at."""
        row = self._kept[owner].pop()
        self.size -= row.size
        self._journal.write(row._replace(damaged=True))
        if not self._kept[owner]:
            del self._kept[owner]

    def evict(self, limit: int | None) -> None:
        if limit is None or self.size <= limit:
            return
        history, front = self._journal.history, set(self._journal.history.front)
        in_use, holders = {job.owner for job in self._journal.open_jobs.values()}, defaultdict(list)
        for owner in self._kept:
            if owner not in in_use:
                holders[history.candidates[owner[0]]].append(owner)
        ranked = {history.candidates[id_]: None for id_, _ in self._kept}
        for candidate in _least_promising_first(ranked, history.objectives):
            if self.size <= EVICT_TO * limit:
                break
            for owner in () if candidate in front else holders[candidate]:
                self.remove(owner)

    def _counting_epoch(self, job: OpenJob, reached: int) -> int | None:
        """Return the best epoch so far, or None where only the last epoch counts."""
        if self._journal.history.objectives.score == "last":
            return None
        return self._journal.builder.outcome_so_far(job, reached).epoch

    def _keep_only(self, owner: Owner, names: Container[str]) -> None:
        for row in self._kept.pop(owner, []):
            if row.name in names:
                self._kept.setdefault(owner, []).append(row)
            else:
                self.size -= row.size
                self._journal.write(CheckpointRemoval(row.name))


def _least_promising_first(
    candidates: Iterable[Candidate], objectives: Objectives
) -> list[Candidate]:
    """Sort those with no future first, and the rest by the share of their rung that they beat."""
    scores = _scores([c for c in candidates if c.value is not None], objectives)
    by_rung: dict[int, list[float]] = defaultdict(list)
    for candidate in sorted(scores, key=scores.__getitem__):
        by_rung[candidate.epoch].append(scores[candidate])

    def promise(candidate: Candidate) -> tuple[float, int]:
        if candidate.failed or not candidate.feasible or candidate not in scores:
            return -1.0, candidate.epoch
        rung = by_rung[candidate.epoch]
        return (bisect_left(rung, scores[candidate]) + 1) / len(rung), candidate.epoch

    return sorted(candidates, key=promise)


def _scores(trained: list[Candidate], objectives: Objectives) -> dict[Candidate, float]:
    """Score candidates. With several objectives, an earlier front of the rung scores higher."""
    if not objectives.are_several:
        return {c: objectives.goodness(c.value or 0.0) for c in trained}
    scores: dict[Candidate, float] = {}
    for epoch in {candidate.epoch for candidate in trained}:
        rung = [candidate for candidate in trained if candidate.epoch == epoch]
        depths = layers([objectives.point(objectives.values_of(c)) for c in rung])
        scores.update(zip(rung, (-depths).tolist(), strict=True))
    return scores
