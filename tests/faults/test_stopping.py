"""Signals, kills and the time limit, with real processes."""

import os
import signal
import time

import pytest
from harness import wait_until

SAVES_EACH_EPOCH = """
    def train(job):
        done = int((job.checkpoint / "epoch").read_text()) if job.checkpoint else 0
        assert done == job.epochs.start - 1
        if not Path("go").exists():
            subprocess.Popen(["sleep", "600"])
            subprocess.Popen(["sleep", "600"], start_new_session=True)
        for epoch in job.epochs:
            job.report(epoch, loss=job.config["x"])
            with job.save() as folder:
                (folder / "epoch").write_text(str(epoch))
            if epoch >= 3 and not Path("go").exists():
                Path("training").touch()
                time.sleep(0.5)
"""
HANGS_IN_C = """
    import ctypes
    def train(job):
        Path("training").touch()
        while True:
            ctypes.PyDLL(None).sleep(600)  # holds the interpreter's lock
"""


def finish(project):
    (project.folder / "go").touch()
    project.run()
    assert project.status().spent == pytest.approx(1)
    assert [r["status"] for r in project.trainings()] == ["interrupted", "done"]
    return project.trainings()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_lets_jobs_save_and_the_same_command_goes_on_from_there(project, number):
    search = project.write(SAVES_EACH_EPOCH, epochs=100, budget=1).start()
    project.wait_for_file("training")
    os.killpg(search.pid, number)
    output, _ = search.communicate()
    assert search.returncode == 128 + number
    assert "Traceback" not in output
    assert not project.survivors()
    assert project.status().state == "interrupted"
    first, second = finish(project)
    assert second["from_epoch"] == first["to_epoch"] >= 3


def test_a_signal_sent_to_every_process_as_by_a_job_scheduler_fails_no_job(project):
    search = project.write(SAVES_EACH_EPOCH, epochs=100, budget=1).start()
    project.wait_for_file("training")
    for process in project.survivors():
        process.terminate()
    assert search.wait() == 128 + signal.SIGTERM
    assert {r["status"] for r in project.trainings()} == {"interrupted"}
    assert not project.survivors()


def test_after_sigkill_nothing_survives_and_the_job_goes_on_from_its_checkpoint(project):
    search = project.write(SAVES_EACH_EPOCH, epochs=100, budget=1).start()
    wait_until(lambda: project.query("SELECT * FROM checkpoints WHERE epoch >= 3"))
    search.kill()
    search.wait()
    wait_until(lambda: not project.survivors())
    assert project.status().state == "interrupted"
    assert [r["status"] for r in project.trainings()] == ["interrupted"]
    assert finish(project)[1]["from_epoch"] >= 3
    assert len(list(project.directory.checkpoints.iterdir())) == 1


def test_a_worker_hung_in_c_does_not_outlive_a_killed_search(project):
    search = project.write(HANGS_IN_C, budget=1).start()
    project.wait_for_file("training")
    search.kill()
    search.wait()
    wait_until(lambda: not project.survivors())


def test_a_second_signal_does_not_wait_for_the_grace_period(project):
    search = project.write(HANGS_IN_C, budget=1, grace="1h").start()
    project.wait_for_file("training")
    search.send_signal(signal.SIGINT)
    wait_until(lambda: "Stopping" in search.stdout.readline())
    time.sleep(0.2)
    assert search.poll() is None
    search.send_signal(signal.SIGINT)
    assert search.wait() == 130
    assert [r["status"] for r in project.trainings()] == ["interrupted"]
    assert not project.survivors()


def test_a_job_that_cannot_save_is_killed_after_the_grace_period(project):
    search = project.write(HANGS_IN_C, budget=1, grace=0.2).start()
    project.wait_for_file("training")
    search.terminate()
    assert search.wait() == 143
    assert [r["status"] for r in project.trainings()] == ["interrupted"]


def test_the_time_limit_ends_as_interrupted_with_status_0_and_needs_no_budget(project):
    project.write(SAVES_EACH_EPOCH, epochs=1000).run("--time", "4s")
    status = project.status()
    assert (status.state, status.budget) == ("interrupted", None)
    assert not project.trainings("failed")
    assert not project.survivors()


def test_the_time_flag_is_for_one_invocation(project):
    project.write("def train(job): return time.sleep(0.3) or 1", budget=4).run("--time", "0.2s")
    assert project.status().state == "interrupted"
    project.command("resume", "run")
    assert project.status().state == "finished"


def test_ctrl_c_while_the_evaluator_imports_leaves_nothing(project):
    search = project.write("Path('importing').touch(); time.sleep(600)", budget=1).start()
    project.wait_for_file("importing")
    search.send_signal(signal.SIGINT)
    assert search.wait() == 130
    assert not project.directory.path.exists()
    assert not project.survivors()


def test_status_says_what_each_worker_does_or_waits_for(project):
    project.write(HANGS_IN_C, budget=1, workers=2).start()
    project.wait_for_file("training")

    def activities():
        shown = sorted(project.status().workers.values())
        return len(shown) == 2 and "starting" not in shown and shown

    working, waiting = wait_until(activities)
    assert working.startswith("job 1, epoch 1 of 1")
    assert waiting == "waiting: the budget is spent or in flight"
    assert "Worker 1" in project.command("status", "run").stdout
