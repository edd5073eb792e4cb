"""Ask and tell, from Python."""

import math
import random
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest

import evo
from evo.engine.scheduler import Scheduler

SPACE = {"x": {"low": 0.0, "high": 1.0}}
KILLED = """
import os, evo
study = evo.Study({"x": {"low": 0.0, "high": 1.0}}, metric="loss", direction="minimize",
                  strategy="random", epochs=4, budget=5, dir="run")
told, half_done, untouched = study.ask(), study.ask(), study.ask()
half_done.report(2, loss=9)
with half_done.save() as folder:
    (folder / "epochs").write_text("2")
study.tell(told, 0.5)
print(half_done.key, untouched.key, sep="\\n", flush=True)
os.kill(os.getpid(), 9)
"""


def train(job):
    done = int((job.checkpoint / "epochs").read_text()) if job.checkpoint else 0
    for epoch in job.epochs:
        assert epoch == (done := done + 1)
        job.report(epoch, loss=(job.config["x"] - 0.3) ** 2 + 1 / epoch)
        with job.save() as folder:
            (folder / "epochs").write_text(str(epoch))


@pytest.fixture
def settings(tmp_path):
    return {
        "metric": "loss",
        "direction": "minimize",
        "strategy": "random",
        "dir": tmp_path / "run",
    }


@pytest.fixture
def study(settings):
    with evo.Study(SPACE, budget=5, **settings) as study:
        yield study


def test_the_plain_loop_climbs_rungs_from_checkpoints_with_proxies_and_constraints(settings):
    settings |= {"strategy": "ladder", "epochs": 9, "budget": 8}
    extras = {"proxies": lambda job: {"x": job.config["x"]}, "attributes": dict}
    with evo.Study(SPACE, constraints={"x": {"max": 0.6}}, **settings, **extras) as study:
        while not study.done:
            job = study.ask()
            assert job.config["x"] <= 0.6
            train(job)
            study.tell(job)
        assert study.ask() is None
    run = evo.load(settings["dir"])
    assert (run.state, (study.best.checkpoint / "epochs").read_text()) == ("finished", "9")
    assert run.jobs.from_epoch.max() > 0
    assert run.candidates["proxy:x"].notna().any()


def test_it_makes_the_same_search_as_an_evaluator_does(settings, tmp_path):
    settings |= {"strategy": "rea", "epochs": 2, "budget": 15, "workers": 1}
    with evo.Study(SPACE, **settings) as study:
        while job := study.ask():
            train(job)
            study.tell(job)
    run = evo.search(SPACE, train, **settings | {"dir": tmp_path / "other", "progress": False})
    columns = ["key", "seed", "value", "cost", "status"]
    assert study.run.jobs[columns].equals(run.jobs[columns])


def test_the_plain_loop_ends_with_a_space_that_is_smaller_than_the_budget(settings):
    with evo.Study({"x": {"choices": [1, 2]}}, **settings) as study:
        while not study.done:
            job = study.ask()
            study.tell(job, job.config["x"])
    assert (study.run.state, study.run.spent, study.best.value) == ("finished", 2, 1)


def test_jobs_are_told_in_any_order_and_form(study):
    jobs = list(iter(study.ask, None))
    assert (len(jobs), study.done) == (5, False)
    study.tell(jobs[4], {"loss": 4, "size": 1})
    study.tell(jobs[1], math.nan)
    study.tell(jobs[3], error=MemoryError("too wide"))
    jobs[2].report(1, loss=math.inf)
    study.tell(jobs[2])
    study.tell(jobs[0], 7)
    told = study.run.jobs
    assert list(told.key) == [job.key for job in jobs]
    assert list(told.cause.fillna("")) == ["", "error", "infinite", "memory", ""]
    assert (study.done, study.best.key, told.error[1]) == (
        True,
        jobs[4].key,
        "loss is nan at epoch 1",
    )


def test_a_job_told_twice_or_elsewhere_is_refused_and_changes_nothing(study, settings, tmp_path):
    job = study.ask()
    study.tell(job, 1)
    with pytest.raises(evo.InputError, match="told already"):
        study.tell(job, 0)
    with evo.Study(SPACE, **settings | {"dir": tmp_path / "other"}) as other:
        strange = other.ask()
    with pytest.raises(evo.InputError, match="another study"):
        study.tell(strange, 0)
    with pytest.raises(evo.InputError, match="a job that ask gave, not None"):
        study.tell(None, 0)
    job.report(1, loss=0)
    assert list(study.run.jobs.loss) == [1]


@pytest.mark.parametrize(
    ("slip", "message"), [({"los": 1}, "'los'"), ("1", "number"), (None, "nothing")]
)
def test_a_slip_in_telling_leaves_the_job_out(study, slip, message):
    job = study.ask()
    with pytest.raises(evo.InputError, match=f"(?s){message}.*still out"):
        study.tell(job, slip)
    study.tell(job, 2)
    assert study.best.value == 2


def test_after_a_kill_nothing_told_is_lost_and_the_rest_is_offered_again(settings, tmp_path):
    killed = subprocess.run([sys.executable, "-c", KILLED], cwd=tmp_path, capture_output=True)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    with evo.Study(SPACE, epochs=4, budget=5, **settings) as study:
        assert study.best.value == 0.5
        again = [study.ask(), study.ask()]
        assert [job.key for job in again] == killed.stdout.decode().splitlines()
        assert [list(job.epochs) for job in again] == [[3, 4], [1, 2, 3, 4]]
        for job in [*again, *iter(study.ask, None)]:
            train(job)
            study.tell(job)
    assert (study.run.state, study.run.spent) == ("finished", 5)


def test_a_closed_study_frees_its_directory_and_an_open_one_holds_it(study, settings):
    job = study.ask()
    with pytest.raises(evo.InputError, match="in use"):
        evo.Study(SPACE, **settings)
    study.close()
    with pytest.raises(evo.InputError, match="closed"):
        study.tell(job, 1)
    with evo.Study(SPACE, **settings) as reopened:
        assert reopened.ask().key == job.key


def test_ctrl_c_within_a_step_stores_nothing_of_it(study, settings, monkeypatch):
    job = study.ask()
    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(Scheduler, "_store_best", Mock(side_effect=KeyboardInterrupt))
        study.tell(job, 1)
    with pytest.raises(evo.SearchFailed, match="open it again"):
        study.ask()
    study.close()
    with evo.Study(SPACE, **settings) as reopened:
        assert reopened.ask().key == job.key


def test_ctrl_c_in_the_attributes_function_strands_no_job(settings):
    calls = iter([KeyboardInterrupt])

    def attributes(config):
        for error in calls:
            raise error
        return config

    with evo.Study(SPACE, attributes=attributes, budget=1, **settings) as study:
        with pytest.raises(KeyboardInterrupt):
            study.ask()
        study.tell(study.ask(), 1)
        assert study.done
        with pytest.raises(evo.InputError, match="is over"):
            study.add({"x": 0.5})


def test_a_result_told_after_some_reports_is_the_last_epochs(settings):
    with evo.Study(SPACE, epochs=3, **settings) as study:
        job = study.ask()
        job.report(1, loss=5)
        study.tell(job, 3)
    assert study.run.curves[["epoch", "loss"]].values.tolist() == [[1, 5], [3, 3]]


def test_a_result_that_lacks_what_a_constraint_bounds_is_not_passed_over_in_silence(
    settings, caplog
):
    with evo.Study(SPACE, constraints={"size": {"max": 9}}, **settings) as study:
        study.tell(study.ask(), {"loss": 2, "size": 1})
        study.tell(study.ask(), 1)
    assert (study.best.value, "gave no 'size'" in caplog.text) == (2, True)


def test_threads_share_a_study(settings):
    def work(seed):
        while job := study.ask():
            train(job)
            study.tell(job, error="unlucky" if random.Random(job.seed).random() < 0.1 else None)

    with evo.Study(SPACE, epochs=3, budget=40, **settings) as study, ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert (study.run.state, list(study.run.jobs.job)) == ("finished", list(range(1, 41)))


def test_failures_in_a_row_end_the_loop_with_the_last_error(settings):
    with evo.Study(SPACE, max_failures=2, **settings) as study:
        with pytest.raises(evo.SearchFailed, match="no data"):
            while not study.done:
                study.tell(study.ask(), error=RuntimeError("no data"))
        assert study.done


def test_it_is_steered_like_any_search(settings):
    events = []
    with evo.Study(SPACE, target=0.2, callbacks=[events.append], **settings) as study:
        study.tell(study.ask(), 1)
        study.add({"x": 0.25})
        job = study.ask()
        study.tell(job, 0.1)
        assert (job.config, study.done, study.ask()) == ({"x": 0.25}, True, None)
    assert events[-1] == evo.SearchEnded("finished", "The target of 0.2 is reached.")


def test_a_callback_that_raises_stops_it_after_the_result_is_kept(settings):
    def callback(event):
        assert not isinstance(event, evo.NewBest)

    with evo.Study(SPACE, callbacks=[callback], **settings) as study:
        job = study.ask()
        with pytest.raises(AssertionError):
            study.tell(job, 1)
        assert (study.done, study.best.value) == (True, 1)


def test_a_job_that_is_out_past_the_timeout_fails(settings):
    with evo.Study(SPACE, timeout=1e-9, **settings) as study:
        late, job = study.ask(), study.ask()
        with pytest.raises(evo.InputError, match="timeout"):
            study.tell(late, 1)
        study.tell(job, 2)
    assert list(study.run.jobs.status) == ["failed", "done"]


def test_a_search_changes_hands_between_an_evaluator_and_a_study(project):
    project.write("def train(job): return 1.0", budget=1).run()
    settings = {"metric": "loss", "direction": "minimize", "dir": project.directory.path}
    with evo.Study(SPACE, **settings) as study:
        study.tell(study.ask(), 2)
    project.command("resume", "run", "--budget", 3)
    assert [record["value"] for record in project.trainings()] == [1, 2, 1]
    with pytest.raises(evo.InputError, match="evaluator was"):
        evo.search(SPACE, train, budget=4, **settings)
    with pytest.raises(evo.InputError, match="direction was"):
        evo.Study(SPACE, **settings | {"direction": "maximize"})
