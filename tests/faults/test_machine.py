"""The machine's faults: each has its own words and status, blames no candidate, and resumes."""

import asyncio
import errno
import os
import shutil
import signal
import sqlite3
import threading
import time
from contextlib import chdir, suppress
from pathlib import Path

import psutil
import pytest
from harness import wait_until

import evo
from evaluators.errors import ScriptFailed
from evo.backends.faults import ending_of
from evo.store.checkpoints import CheckpointFolders

SPACE = {"x": {"low": 0.0, "high": 1.0}}
SETTINGS = {"direction": "minimize", "strategy": "random", "workers": 1, "progress": False}


@pytest.fixture
def search(tmp_path):
    with chdir(tmp_path):
        yield lambda evaluator, **more: evo.search(SPACE, evaluator, dir="run", **SETTINGS | more)


def assert_nobody_was_blamed(run, budget):
    assert (run.state, run.spent) == ("finished", pytest.approx(budget))
    assert list(run.jobs["status"]).count("done") == budget
    assert "failed" not in set(run.jobs["status"])


def caused_by(cause):
    error = ValueError("could not save")
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (caused_by(OSError(errno.ENOSPC, "kein Platz")), "disk"),
        (ExceptionGroup("", [KeyError(), OSError(errno.EDQUOT, "")]), "disk"),
        (OSError(errno.EFBIG, ""), "disk"),
        (OSError(errno.ESTALE, ""), "disk"),
        (OSError("800 requested and 112 written"), "disk"),
        (
            RuntimeError("[enforce fail at inline_container.cc:664] . unexpected pos 64 vs 0"),
            "disk",
        ),
        (sqlite3.OperationalError("database or disk is full"), "disk"),
        (ScriptFailed("sh exited with status 1\ncp: No space left on device"), "disk"),
        (RuntimeError("Too many open files. Communication is no longer possible"), "handles"),
        (RuntimeError("CUDA error: uncorrectable ECC error encountered"), "device"),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED"), "memory"),
        (RuntimeError("out of resource: shared memory, Required: 9"), "error"),
        (FileNotFoundError(errno.ENOENT, "No such file"), "error"),
    ],
)
def test_a_fault_is_known_however_it_is_worded(tmp_path, error, cause):
    assert ending_of(error, CheckpointFolders(tmp_path / "checkpoints")).cause == cause


@pytest.mark.parametrize("how", ["moved", "deleted"])
def test_a_run_directory_that_goes_is_named_and_not_made_again(project, how):
    code = """
        def train(job):
            for epoch in job.epochs:
                job.report(epoch, loss=job.config["x"])
                with job.save() as folder:
                    time.sleep(0.001 if Path("mended").exists() else 0.05)
                    (folder / "weights").write_text("w")
    """
    search = project.write(code, epochs=5, budget=20).start()
    wait_until(lambda: project.query("SELECT * FROM attempts WHERE status = 'done'"))
    project.directory.path.rename(project.folder / "away")
    if how == "deleted":
        shutil.rmtree(project.folder / "away")
    output = search.communicate()[0]
    assert search.returncode == 4, output
    assert how in output and "Traceback" not in output and "goes on" not in output
    assert not project.directory.path.exists()
    assert not project.survivors()
    if how == "moved":
        (project.folder / "mended").touch()
        project.command("resume", "away")
        assert_nobody_was_blamed(evo.load(project.folder / "away"), 20)


@pytest.mark.parametrize("doing", ["loading", "saving"])
def test_checkpoints_that_are_cleared_away_under_a_job_do_not_fail_it(search, doing):
    mishaps = [doing]

    def mishap(now):
        if now in mishaps:
            mishaps.clear()
            shutil.rmtree("run/checkpoints")

    async def evaluate(job):
        if job.checkpoint:
            mishap("loading")
            (job.checkpoint / "weights").read_text()
        job.report(job.epochs[-1], value=job.config["x"])
        with job.save() as folder:
            mishap("saving")
            (folder / "weights").write_text("w")

    settings = {"strategy": "ladder", "epochs": 3, "rungs": [1, 3], "budget": 3}
    with suppress(evo.SearchFailed):
        search(evaluate, **settings)
    run = search(evaluate, **settings)
    assert run.best and not mishaps
    assert set(run.jobs["status"]) == {"done", "interrupted"}


def test_a_worker_that_leaks_file_handles_is_replaced_and_a_job_that_lacks_them_stops(search):
    def train(job):
        import resource

        resource.setrlimit(resource.RLIMIT_NOFILE, (60, 60))
        for _ in range(int(Path("wanted").read_text())):
            os.open(os.devnull, os.O_RDONLY)
        return 1

    Path("wanted").write_text("100")
    with pytest.raises(evo.SearchFailed, match=r"File handles ran out, at 60.*ulimit") as raised:
        search(train, budget=3)
    assert raised.value.exit_status == 5
    Path("wanted").write_text("20")
    assert_nobody_was_blamed(search(train, budget=3), 3)


def test_too_many_workers_for_the_file_handles_stop_the_search(project):
    project.write("def train(job): time.sleep(0.2); return 1", budget=2, workers=30)
    limited = ["sh", "-c", 'ulimit -n 24; exec "$@"', "sh"]
    message = project.run(status=5, prefix=limited).stderr
    assert "ulimit -n" in message and "Traceback" not in message
    project.run("--workers", 1)
    assert_nobody_was_blamed(evo.load(project.directory.path), 2)


def test_a_suspended_search_times_nothing_out(project):
    code = """
        def train(job):
            Path("started").touch()
            while not Path("woken").exists():
                time.sleep(0.01)
            time.sleep(0.2)
            return 1
    """
    search = project.write(code, budget=1, timeout=2).start()
    project.wait_for_file("started")
    processes = [psutil.Process(search.pid), *psutil.Process(search.pid).children(recursive=True)]
    for process in processes:
        process.send_signal(signal.SIGSTOP)
    time.sleep(3)
    (project.folder / "woken").touch()
    for process in processes:
        process.send_signal(signal.SIGCONT)
    assert "was suspended" in search.communicate()[0]
    assert_nobody_was_blamed(evo.load(project.directory.path), 1)
    assert project.query("SELECT finished_s - started_s < 2 FROM attempts") == [(1,)]


async def awaits_a_cancelled_request():
    request = asyncio.ensure_future(asyncio.sleep(600))
    request.cancel()
    await request


async def cancels_its_own_task():
    asyncio.current_task().cancel()
    await asyncio.sleep(600)


@pytest.mark.parametrize("mishap", [awaits_a_cancelled_request, cancels_its_own_task])
def test_a_cancelled_evaluator_is_tried_again_and_then_stops_the_search(search, mishap):
    mishaps = [mishap] * 3

    async def evaluate(job):
        if mishaps:
            await mishaps.pop()()
        return 1

    with pytest.raises(evo.SearchFailed, match=f"(?s)was cancelled.*{mishap.__name__}") as raised:
        search(evaluate, budget=2, timeout=60)
    assert raised.value.exit_status == 7
    assert_nobody_was_blamed(search(evaluate, budget=2), 2)


def test_an_async_evaluators_checkpoint_is_flushed_while_the_loop_runs_on(search, monkeypatch):
    went_on, publish = threading.Event(), CheckpointFolders.publish

    def slow_publish(*arguments):
        assert went_on.wait(30), "the loop waited for the disk"
        return publish(*arguments)

    async def evaluate(job):
        for epoch in job.epochs:
            job.report(epoch, value=1 / epoch)
            with job.save() as folder:
                (folder / "epoch").write_text(str(epoch))
        await asyncio.sleep(0.01)
        went_on.set()

    monkeypatch.setattr(CheckpointFolders, "publish", slow_publish)
    assert (search(evaluate, budget=1, epochs=3).best.checkpoint / "epoch").read_text() == "3"


def test_a_disk_that_fills_under_such_a_flush_stops_the_search(search, monkeypatch):
    def fail(*arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    async def evaluate(job):
        job.report(1, value=1)
        with job.save():
            pass

    with monkeypatch.context() as patch, pytest.raises(evo.SearchFailed) as raised:
        patch.setattr(CheckpointFolders, "publish", fail)
        search(evaluate, budget=1)
    assert raised.value.exit_status == 3
    assert_nobody_was_blamed(search(evaluate, budget=1), 1)
