"""The inline backend, for debuggers."""

import os
import subprocess
import threading
import traceback

import pytest
from harness import EVOLADDER

import evo

SPACE = {"x": {"low": 0.0, "high": 1.0}}


def search(tmp_path, evaluator, **settings):
    usual = {"direction": "minimize", "strategy": "random", "budget": 3, "backend": "inline"}
    return evo.search(SPACE, evaluator, dir=tmp_path / "run", **usual | settings)


def test_jobs_run_in_the_callers_thread_with_what_cannot_be_sent(tmp_path):
    lock, places, folder = threading.Lock(), set(), os.getcwd()

    def train(job):
        with lock:
            places.add((os.getpid(), threading.current_thread(), os.getcwd()))
        os.chdir(tmp_path)
        return job.config["x"]

    assert search(tmp_path, train).state == "finished"
    assert places == {(os.getpid(), threading.current_thread(), folder)}
    assert os.getcwd() == folder
    assert evo.confirm(tmp_path / "run", train, top=1, seeds=2)[0].std == 0


def test_the_error_that_stops_the_search_is_the_users_own(tmp_path, caplog):
    def train(job):
        return {}["learning_rate"]

    with pytest.raises(KeyError) as raised:
        search(tmp_path, train, max_failures=2)
    assert traceback.extract_tb(raised.value.__traceback__)[-1].name == "train"
    assert caplog.text.count('return {}["learning_rate"]') == 2
    assert evo.load(tmp_path / "run").state == "failed"


def test_ctrl_c_blames_no_job_and_the_search_goes_on_from_its_checkpoint(tmp_path):
    def train(job):
        for epoch in job.epochs:
            if epoch == 3 and not job.checkpoint and not stopped:
                stopped.append(job.key)
                raise KeyboardInterrupt
            job.report(epoch, value=1)
            with job.save():
                pass

    stopped = []
    with pytest.raises(KeyboardInterrupt):
        search(tmp_path, train, epochs=4)
    run = search(tmp_path, train, epochs=4)
    assert list(run.jobs.status) == ["interrupted", "done", "done", "done"]
    assert (run.jobs.from_epoch[1], run.spent) == (2, 3)


def test_a_changed_closure_is_refused(tmp_path):
    def scaled(scale):
        return lambda job: scale * job.config["x"]

    search(tmp_path, scaled(1))
    search(tmp_path, scaled(1))
    with pytest.raises(evo.InputError, match="scale has changed"):
        search(tmp_path, scaled(2))


def test_a_timeout_is_refused_as_nothing_could_enforce_it(tmp_path):
    with pytest.raises(evo.InputError, match=r"remove search\.timeout"):
        search(tmp_path, lambda job: 1, timeout=5)
    assert not any(tmp_path.iterdir())


def test_ctrl_c_that_a_library_turns_into_an_exit_fails_no_job(tmp_path):
    def train(job):
        try:
            raise KeyboardInterrupt
        except KeyboardInterrupt:
            raise SystemExit(1) from None

    with pytest.raises(KeyboardInterrupt):
        search(tmp_path, train)
    assert list(evo.load(next(tmp_path.rglob("search.db")).parent).jobs.status) == ["interrupted"]


def test_a_breakpoint_stops_in_the_evaluator_and_quitting_blames_no_job(project):
    code = "def train(job):\n    secret = 6 * 7\n    breakpoint()\n    return 1"
    project.write(code, budget=3, backend="inline")
    done = subprocess.run(
        [EVOLADDER, "run", "search.toml", "--dir", "run"],
        cwd=project.folder,
        input="p secret\ncontinue\nquit\n",
        capture_output=True,
        text=True,
    )
    assert (done.returncode, "(Pdb) 42" in done.stdout) == (130, True), done.stderr
    assert [record["status"] for record in project.trainings()] == ["done", "interrupted"]
