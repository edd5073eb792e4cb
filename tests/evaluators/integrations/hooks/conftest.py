from dataclasses import dataclass, field

import pytest

from evaluators.check.rehearsal import Rehearsal
from evaluators.job import Job, JobSpec, conclude


@dataclass
class Promoted(Rehearsal):
    """A job that goes on in place passes every rung but the last."""

    rungs: list = field(default_factory=list)

    def at_rung(self, epoch):
        return self.rungs.pop(0) if self.rungs else None


@pytest.fixture
def climb(tmp_path, monkeypatch):
    """Train one candidate up the rungs, in as many jobs as it takes, and give their records."""
    monkeypatch.chdir(tmp_path)

    def run(train, rungs, metric, every=1, full=None, score="last", between=lambda folder: None):
        records, checkpoint, done = [], None, 0
        for rung in rungs:
            how = {"report_every": every, "score": score}
            spec = JobSpec("key", {}, 1, metric, done, rung, full or rungs[-1], **how)
            records.append(record := Promoted(tmp_path, rungs=[r for r in rungs if r > rung]))
            job = Job(spec, record, checkpoint, "cpu")
            conclude(job, train(job))
            if record.finished_early or record.goes_on_in_place:
                break
            between(checkpoint := record.checkpoints[rung])
            done = rung
        return records

    return run
