"""Which checkpoints exist, which may go, and which must go to stay under the cap."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Container, Iterable

from evo.core.candidate import Candidate
from evo.core.messages import Checkpoint
from evo.core.objectives import Objectives
from evo.core.open_job import OpenJob
from evo.core.rows import CheckpointRemoval, CheckpointRow
from evo.engine.journal import Journal
from fidelity.fronts import layers

# Evicting below the cap spares a sort of all checkpoints at every save.
EVICT_TO = 0.9

Owner = tuple[int, int]
"""A candidate's id and a replicate."""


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
        """Keep the new checkpoint, and the one that its job started from and may still read."""
        self._journal.write(row)
        self.restore(job.owner, row)
        in_use = job.checkpoint or row
        self._keep_only(job.owner, {row.name, in_use.name, *self._that_counts(job)})

    def settle(self, job: OpenJob) -> None:
        """Once a job has ended: keep the one that counts, and any to go on from."""
        latest = [] if job.candidates[0].full else self._kept.get(job.owner, [])[-1:]
        self._keep_only(job.owner, {*(row.name for row in latest), *self._that_counts(job)})

    def remove(self, owner: Owner) -> None:
        self._keep_only(owner, ())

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
        holders = [history.candidates[id_] for id_, replicate in self._kept if not replicate]
        for candidate in _least_promising_first(holders, history.objectives):
            if self.size <= EVICT_TO * limit:
                break
            if candidate not in front and candidate.target is None:
                self.remove((candidate.id, 0))

    def _that_counts(self, job: OpenJob) -> list[str]:
        """The latest; or, where a candidate counts at its best epoch, the best that was saved."""
        objectives, kept = self._journal.history.objectives, self._kept.get(job.owner, [])
        if objectives.score == "best":
            curve = job.whole_curves(job.reached).get(objectives.metric, {})
            saved = {row.epoch: curve[row.epoch] for row in kept if row.epoch in curve}
            epoch = objectives.scored_epoch(saved, job.reached)
            kept = [row for row in kept if row.epoch == epoch] or kept
        return [row.name for row in kept[-1:]]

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
    """Those with no future first; then by the share of their own rung that they beat."""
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
    """With several objectives: the fewer fronts of its rung lie before it, the higher."""
    if not objectives.are_several:
        return {c: objectives.goodness(c.value or 0.0) for c in trained}
    scores: dict[Candidate, float] = {}
    for epoch in {candidate.epoch for candidate in trained}:
        rung = [candidate for candidate in trained if candidate.epoch == epoch]
        depths = layers([objectives.point(objectives.values_of(c)) for c in rung])
        scores.update(zip(rung, (-depths).tolist(), strict=True))
    return scores
