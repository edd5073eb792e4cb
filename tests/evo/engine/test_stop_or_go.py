"""Trainings that cannot pause: each is called once, and goes on in place or ends at a rung."""

import json
import sys
from collections import Counter
from contextlib import suppress

import anyio
import pytest
from harness import wait_until, write_curves_table

import evo
from evaluators import Stopped
from evaluators.errors import InputError
from evo.strategies import STRATEGIES

SPACE = {"x": {"low": 0.0, "high": 1.0}}
SETTINGS = {"metric": "loss", "direction": "minimize", "epochs": 9, "stop_or_go": True}


@pytest.fixture
def search(tmp_path):
    def run(train, backend="inline", budget=6, **settings):
        given = SETTINGS | {"dir": tmp_path / "run", "progress": False} | settings
        return evo.search(SPACE, train, backend=backend, budget=budget, **given)

    return run


def train(job):
    """Its notes say how far it really got, however it ended."""
    trained = 0
    try:
        for epoch in range(1, 10):
            trained += 1
            job.report(epoch, loss=job.config["x"] + 1 / epoch)
    finally:
        job.note(trained=trained)


async def train_in_the_loop(job):
    with anyio.fail_after(60):
        await anyio.sleep(0)
        train(job)


async def train_in_a_thread(job):
    await anyio.to_thread.run_sync(train, job)


def assert_trained_once_and_charged_for_that(run, rungs=(1, 3, 9)):
    tried = run.candidates[run.candidates.epoch > 0]
    trained = [run.notes(key)["trained"] for key in tried.key]
    assert trained == list(tried.epoch)
    assert set(trained) == set(rungs)
    assert run.spent == pytest.approx(sum(trained) / 9)
    assert set(run.jobs.status) == {"done"}
    assert run.best.value == pytest.approx(run.best.config["x"] + 1 / 9)


class Graded(evo.Strategy):
    """Unlike `ladder`'s, its verdicts do not depend on the order in which workers report."""

    def decide(self, turn):
        return evo.Train(turn.enrol(self.breeder.random(1, turn.rng)[0]), 1)

    def go_on(self, candidate, turn):
        limit, epoch = {1: (0.6, 3), 3: (0.3, 9)}[candidate.epoch]
        return evo.Train(candidate, epoch) if candidate.config["x"] < limit else None


@pytest.mark.parametrize(
    ("backend", "function", "strategy"),
    [
        ("inline", train, "ladder"),
        ("task", train_in_the_loop, Graded),
        ("task", train_in_a_thread, Graded),
    ],
)
def test_a_training_goes_on_in_place_or_ends_at_its_rung(search, backend, function, strategy):
    run = search(function, backend, budget=20, strategy=strategy)
    assert_trained_once_and_charged_for_that(run)
    assert run.best.config["x"] < run.candidates.x.median()


def test_a_study_s_jobs_are_stopped_in_the_callers_loop(tmp_path):
    with evo.Study(SPACE, budget=20, dir=tmp_path, **SETTINGS) as study:
        while not study.done:
            job = study.ask()
            assert job.epochs == range(1, 10)
            with suppress(Stopped):
                train(job)
            study.tell(job)
    assert_trained_once_and_charged_for_that(study.run)


def test_a_stop_that_is_swallowed_comes_again_and_leaves_the_result_at_the_rung(search):
    def stubborn(job):
        for epoch in job.epochs:
            with suppress(BaseException):
                job.report(epoch, loss=job.config["x"])
        return -1.0 if job._is_stopped else None

    run = search(stubborn)
    assert set(run.jobs.status) == {"done"}
    assert run.jobs.value.min() >= 0
    assert (run.candidates.state == "stopped").any()


def test_a_report_past_a_rung_counts_as_that_rungs(search):
    def every_seventh(job):
        for step in [*range(7, 100, 7), 100]:
            job.report(step, loss=job.config["x"] + 1 / step)

    run = search(every_seventh, epochs=100, rungs=[2, 5, 30])
    first = run.jobs[run.jobs.key == run.jobs.key[0]]
    x = json.loads(first.key[0])["x"]
    assert list(first.to_epoch) == [2, 5, 30, 100]
    assert list(first.value) == pytest.approx([x + 1 / step for step in (7, 7, 35, 100)])


def test_a_training_that_reports_only_at_its_end_is_never_thrown_away(search):
    run = search(lambda job: job.config["x"])
    assert set(run.candidates.state) == {"full"}
    assert run.spent == pytest.approx(len(run.candidates))


def test_converging_just_after_a_rung_counts_as_full(search):
    def brief(job):
        job.report(1, loss=job.config["x"])
        job.finish()

    run = search(brief, budget=3)
    assert (run.best.epoch, run.best.value) == (1, run.best.config["x"])


def test_nan_at_a_rung_fails_the_candidate_there(search):
    def diverging(job):
        for epoch in job.epochs:
            job.report(epoch, loss=job.config["x"] if job.config["x"] < 0.7 else float("nan"))

    failed = search(diverging).jobs.query("status == 'failed'")
    assert len(failed)
    assert all("loss is nan at epoch" in error for error in failed.error)


def test_a_stopped_candidate_that_the_user_asks_for_is_trained_again(search):
    stopped = search(train).candidates.query("state == 'stopped'").iloc[0]
    run = search(train, budget=8, start=[{"x": stopped.x}])
    assert run.candidates.set_index("key").state[stopped.key] == "full"


def test_a_strategy_gives_its_own_verdicts(search):
    class Picky(evo.Strategy):
        def decide(self, turn):
            return evo.Train(turn.enrol(self.breeder.random(1, turn.rng)[0]), 1)

        def go_on(self, candidate, turn):
            return evo.Train(candidate, 9) if candidate.config["x"] > 0.5 else None

    candidates = search(train, strategy=Picky, budget=4).candidates[:-1]  # but for the budget's end
    assert list(candidates.epoch) == [9 if x > 0.5 else 1 for x in candidates.x]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_on_a_table_no_strategy_comes_back_to_a_stopped_candidate(tmp_path, strategy):
    table = write_curves_table(tmp_path / "table.csv")
    settings = SETTINGS | {"dir": tmp_path / "run", "progress": False, "strategy": strategy}
    budget = 4 if strategy == "mpenas" else 14  # its fits are slow
    run = evo.search(None, table, budget=budget, **settings)
    assert run.state == "finished"
    assert run.spent >= budget
    for _, jobs in run.jobs.groupby("key"):
        assert jobs.worker.nunique() == 1
        assert list(jobs.started_s[1:]) == list(jobs.finished_s[:-1])
        assert list(jobs.from_epoch[1:]) == list(jobs.to_epoch[:-1])


def test_separate_schedules_cannot_go_on_in_place(tmp_path):
    table = write_curves_table(tmp_path / "table.csv")
    with pytest.raises(InputError, match="cannot go on in place"):
        evo.search(None, table, resumable=False, budget=3, dir=tmp_path / "run", **SETTINGS)


LOGGING_SCRIPT = """
import json, os, sys, time
job = json.load(sys.stdin)
for epoch in range(job["first_epoch"], job["last_epoch"] + 1):
    with open("trained", "a") as log:
        log.write(f"{job['key']} {epoch}\\n")
    while epoch == 5 and not os.path.exists("gate"):
        open("waiting", "w").close()
        time.sleep(0.02)
    print(f"@evoladder report {epoch} loss={job['config']['x'] + 1 / epoch}", flush=True)
"""


def test_after_a_kill_only_the_training_that_was_cut_short_starts_again(project):
    (project.folder / "script.py").write_text(LOGGING_SCRIPT)
    command = f"command = {json.dumps([sys.executable, '-S', 'script.py'])}"
    project.write(evaluator=command, strategy="ladder", budget=8, epochs=9, stop_or_go=True)
    process = project.start()
    project.wait_for_file("waiting")
    wait_until(lambda: len(project.trainings("done")) == 2)
    process.kill()
    wait_until(lambda: not project.survivors())
    (project.folder / "gate").touch()
    project.run()
    (cut,) = project.trainings("interrupted")
    lines = Counter((project.folder / "trained").read_text().splitlines())
    assert {line.split()[0] for line, count in lines.items() if count > 1} == {cut["key"]}
    ends = {record["key"]: record["to_epoch"] for record in project.trainings("done")}
    assert ends[cut["key"]] == 9
    assert min(ends.values()) < 9
    assert project.status().spent == pytest.approx(sum(ends.values()) / 9)
    assert "cannot give" in project.refusal("ask", "run")
