"""evo.search and its kin, as scripts and notebooks call them."""

import asyncio
import random
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing

import anyio
import pytest
from harness import wait_until

import evo

SPACE = {"x": {"low": 0.0, "high": 1.0}}
SETTINGS = {"metric": "loss", "direction": "minimize", "workers": 1, "progress": False}


def keys(run):
    with closing(sqlite3.connect(run.dir / "search.db")) as db:
        return [key for (key,) in db.execute("SELECT key FROM trainings ORDER BY job")]


def test_a_closure_is_searched_resumed_by_repeating_the_call_and_confirmed(project):
    target = 0.25

    def distance(job):
        return abs(job.config["x"] - target) + job.seed % 7 / 1000

    first = evo.search(SPACE, distance, budget=3, dir=project.directory.path, **SETTINGS)
    before = keys(first)
    second = evo.search(SPACE, distance, budget=5, dir=first.dir, **SETTINGS)
    assert keys(second)[:3] == before
    assert (second.state, second.spent) == ("finished", 5)
    assert second.best == evo.load(first.dir).best
    assert "Repeat its call" in project.refusal("resume", "run")
    (confirmed,) = evo.confirm(first.dir, distance, top=1, seeds=4)
    assert (confirmed.key, len(confirmed.values)) == (second.best.key, 4)
    assert confirmed.mean == pytest.approx(second.best.value, abs=0.007)


def test_among_equal_results_confirm_takes_the_searchs_best_first(tmp_path):
    started = []

    async def constant(job):
        started.append(job.key)
        while len(started) == 1 or (job.key == started[0] and not evo.load(tmp_path).best):
            await anyio.sleep(0.01)
        return 1.0

    run = evo.search(SPACE, constant, budget=2, dir=tmp_path, **SETTINGS | {"workers": 2})
    (confirmed,) = evo.confirm(tmp_path, constant, top=1, seeds=1)
    assert confirmed.key == run.best.key == started[1]


def test_it_works_where_an_event_loop_already_runs_as_in_a_notebook(tmp_path):
    async def cell():
        return evo.search("nb201", lambda job: len(job.key), budget=2, dir=tmp_path, **SETTINGS)

    best = asyncio.run(cell()).best
    assert best.value == len(best.config["arch"])


def test_a_lambda_around_an_async_function_is_awaited_in_its_worker(tmp_path):
    async def distance(job, target):
        await anyio.sleep(0.001)
        return abs(job.config["x"] - target)

    run = evo.search(SPACE, lambda job: distance(job, 0.25), budget=3, dir=tmp_path, **SETTINGS)
    assert run.best.value == abs(run.best.config["x"] - 0.25)


def test_bad_arguments_and_failed_searches_raise(tmp_path):
    with pytest.raises(evo.InputError, match="Did you mean 'budget'"):
        evo.search(SPACE, len, budgt=1, dir=tmp_path / "run", **SETTINGS)
    lock = threading.Lock()
    with pytest.raises(evo.InputError, match="cannot be sent to a worker"):
        evo.search(SPACE, lambda job: lock, budget=1, dir=tmp_path / "run", **SETTINGS)
    assert not (tmp_path / "run").exists()
    with pytest.raises(evo.SearchFailed, match="ZeroDivisionError"):
        evo.search(SPACE, lambda job: 1 / 0, budget=1, dir=tmp_path / "run", **SETTINGS)


@pytest.mark.anyio
async def test_neither_a_reseeding_evaluator_nor_a_second_search_changes_a_search(tmp_path):
    async def plain(job):
        return job.config["x"]

    async def reseeding(job):
        random.seed(0)
        await anyio.sleep(0)
        return job.config["x"]

    async def search(name, evaluator):
        settings = SETTINGS | {"strategy": "rea", "budget": 30, "dir": tmp_path / name}
        return keys(await evo.search_async(SPACE, evaluator, **settings))

    state = random.getstate()
    alone = await search("alone", plain)
    assert random.getstate() == state
    assert await asyncio.gather(search("a", reseeding), search("b", plain)) == [alone, alone]


@pytest.mark.anyio
async def test_cancelling_at_any_moment_leaves_a_whole_database_and_no_thread(tmp_path):
    async def instant(job):
        return job.config["x"]

    settings = SETTINGS | {"strategy": "random", "workers": 3, "dir": tmp_path}
    for delay in range(1, 120, 6):
        with anyio.move_on_after(delay / 1000):
            await evo.search_async(SPACE, instant, budget=1e9, **settings)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(
                evo.search_async(SPACE, instant, budget=1e9, **settings), delay / 1000
            )
    spent = evo.load(tmp_path).spent
    run = await evo.search_async(SPACE, instant, budget=spent + 10, **settings)
    assert run.spent == spent + 10 == len(set(keys(run)))
    wait_until(lambda: not [t for t in threading.enumerate() if "connection_worker" in t.name])


@pytest.mark.anyio
async def test_a_result_that_arrives_with_the_cancellation_is_kept(tmp_path):
    async def last_word(job):
        await anyio.sleep(0.05)  # until the scheduler waits for news
        job.report(1, loss=0.5)
        search.cancel()

    search = asyncio.create_task(
        evo.search_async(SPACE, last_word, budget=1, strategy="random", dir=tmp_path, **SETTINGS)
    )
    with pytest.raises(asyncio.CancelledError):
        await search
    assert evo.load(tmp_path).jobs[["status", "value"]].values.tolist() == [["done", 0.5]]


def test_ctrl_c_in_a_script_raises_keyboard_interrupt_after_the_job_saved(project):
    script = """if True:
        import pathlib, time, evo
        def train(job):
            for epoch in job.epochs:
                job.report(epoch, loss=1)
                with job.save():
                    pathlib.Path("training").touch()
                time.sleep(0.1)
        try:
            evo.search("nb201", train, metric="loss", direction="minimize", epochs=9999,
                       budget=1, strategy="random", workers=1, dir="run")
        except KeyboardInterrupt:
            raise SystemExit(7)
    """
    with subprocess.Popen([sys.executable, "-c", script], cwd=project.folder) as search:
        project.wait_for_file("training")
        search.send_signal(signal.SIGINT)
    assert search.returncode == 7
    (record,) = project.trainings("interrupted")
    assert project.query("SELECT max(epoch) FROM checkpoints") == [(record["to_epoch"],)]


@pytest.mark.gpu
def test_workers_use_cuda_after_the_parent_has_initialised_it(tmp_path):
    import torch

    if not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")
    torch.ones(1, device="cuda")

    def train(job):
        assert torch.cuda.device_count() == 1
        return torch.ones(3, device=job.device).sum()

    assert evo.search(SPACE, train, budget=1, dir=tmp_path, **SETTINGS).best.value == 3
