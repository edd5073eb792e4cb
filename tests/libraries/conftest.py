import pytest

from evaluators.job import Job, JobSpec, conclude
from evaluators.rehearsal import Rehearsal


@pytest.fixture
def climb(tmp_path, monkeypatch):
    """Train one candidate in a job for each rung, and give the jobs' records."""
    monkeypatch.chdir(tmp_path)

    def run(train, rungs, metric, every=1, full=None):
        records, checkpoint, done = [], None, 0
        for rung in rungs:
            spec = JobSpec("key", {}, 1, metric, done, rung, full or rungs[-1], report_every=every)
            records.append(record := Rehearsal(tmp_path))
            job = Job(spec, record, checkpoint, "cpu")
            conclude(job, train(job))
            if record.finished_early:
                break
            if rung in record.checkpoints:
                checkpoint, done = record.checkpoints[rung], rung
        return records

    return run
