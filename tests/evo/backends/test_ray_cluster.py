"""What only a cluster can do, or suffer."""

import os
import re
import signal
import socket
from functools import partial
from unittest.mock import patch

import anyio
import psutil
import pytest
from support.rig import EPOCHS, ON_RAY, PATIENCE_SECONDS, is_running, two_nodes, until

import evo
from evaluators.errors import InputError
from evo.core.messages import Cause, Ended
from evo.store.database import snapshot
from evo.store.reading import read_trainings

pytestmark = ON_RAY


def query(rig, sql):
    if not rig.directory.database.exists():
        return []
    with snapshot(rig.directory) as db:
        return db.execute(sql).fetchall()


def saved_epoch(rig, epoch):
    """The folders of the committed checkpoints of that epoch."""
    rows = query(rig, f"SELECT name FROM checkpoints WHERE epoch = {epoch}")
    return [rig.directory.checkpoints / name for (name,) in rows]


def nodes_in(checkpoint):
    return [step.split("@")[1] for step in (checkpoint / "trail").read_text().split()]


def attempts(rig):
    return [(r["from_epoch"], r["to_epoch"], r["status"]) for r in read_trainings(rig.directory)]


def files_on(cluster, pattern):
    return [path for node in cluster.nodes for path in node.glob(pattern)]


@pytest.mark.slow
async def test_a_lost_node_costs_no_committed_epoch_and_a_new_one_is_put_to_work(rig):
    cluster = two_nodes()
    waiting = "waiting for a node with 1 CPU free"
    rig.allow(3)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(partial(rig.search, retries=0, max_failures=1))
        (checkpoint,) = await until(lambda: saved_epoch(rig, 3))
        await until(lambda: any(a.startswith("waiting: ") for a in rig.activities()))
        busy, idle = sorted(cluster.nodes, key=lambda node: node.name not in nodes_in(checkpoint))

        cluster.kill_node(idle)
        await until(lambda: waiting in rig.activities())
        cluster.kill_node(busy)
        await until(lambda: rig.activities() == [waiting, waiting])
        rig.allow(EPOCHS)
        new = cluster.add_node(cpus=1)

    run = evo.load(rig.directory.path)
    assert (run.state, run.spent) == ("finished", 1)
    assert attempts(rig) == [(0, 3, "interrupted"), (3, EPOCHS, "done")]
    assert next(read_trainings(rig.directory))["cause"] == "lost"
    assert nodes_in(run.best.checkpoint) == [busy.name] * 3 + [new.name] * 3
    epochs = query(rig, "SELECT epoch FROM metrics WHERE name = 'value' ORDER BY epoch")
    assert epochs == [(epoch,) for epoch in range(1, EPOCHS + 1)]


async def test_a_search_begun_on_processes_resumes_on_ray_and_back_again(rig):
    for backend, epoch in (("process", 2), ("ray", 4)):
        rig.allow(epoch)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(partial(rig.search, backend, workers=1))
            await until(partial(saved_epoch, rig, epoch))
            tasks.cancel_scope.cancel()
    rig.allow(EPOCHS)
    run = await rig.search("process", workers=1)
    assert attempts(rig) == [(0, 2, "interrupted"), (2, 4, "interrupted"), (4, 6, "done")]
    assert [node[:4] for node in nodes_in(run.best.checkpoint)[::2]] == ["here", "node", "here"]
    assert run.spent == 1


@pytest.mark.slow
async def test_status_names_the_missing_gpu_until_a_node_brings_one_to_share(rig):
    cluster = two_nodes()
    rig.allow(1)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(partial(rig.search, budget=2, options={"gpus": 0.5}))
        await until(lambda: rig.activities() == ["waiting for a node with 1 CPU and 0.5 GPUs free"])
        node = cluster.add_node(cpus=4, gpus=1)
        await until(lambda: len(saved_epoch(rig, 1)) == 2)
        assert len(rig.activities()) == 2
        rig.allow(EPOCHS)
    cluster.kill_node(node)
    assert [(c / "device").read_text() for c in saved_epoch(rig, EPOCHS)] == ["cuda 0"] * 2


@pytest.mark.slow
async def test_an_actor_that_dies_on_a_live_node_is_the_jobs_own_death(rig):
    async with rig.slots(function="misbehave") as (slot,):
        job = rig.attempt(slot, {"how": "hang"})
        async with job.running():
            report = (await until(lambda: job.reports))[1]
            _guardian, actor, *_ = psutil.Process(int(report["pid"])).parents()
            actor.kill()
        await until(lambda: not (is_running(report["pid"]) or is_running(report["child"])))
    assert job.ended.cause == Cause.DIED


@pytest.mark.slow
async def test_a_node_keeps_nothing_of_a_finished_job_or_search(rig):
    cluster = two_nodes()
    await until(lambda: not files_on(cluster, "evoladder-*"))
    async with rig.slots() as (slot,):
        first = await rig.attempt(slot).run()
        await rig.attempt(slot, to_epoch=4, checkpoint=first.checkpoint).run()
        assert len(files_on(cluster, "evoladder-*/project/scripted.py")) == 1
        assert not files_on(cluster, "evoladder-*/checkpoints/*")
    await until(lambda: not files_on(cluster, "evoladder-*"))


@pytest.mark.slow
async def test_a_shared_folder_is_used_in_place(rig):
    async with rig.slots(shared_folder=True) as (slot,):
        await slot.prepare(lambda activity: None)
        (rig.project / "notes" / "note.txt").write_text("written since")
        job = await rig.attempt(slot).run()
    assert (job.ended, job.saved("note").read_text()) == (Ended(), "written since")


async def test_nothing_outlives_a_killed_coordinator(rig):
    cluster = two_nodes()
    (rig.project / "evaluators.py").write_text("raise ImportError('shadows a package of ours')")
    with rig.command("misbehave", {"how": "hang"}, address=cluster.address) as search:
        sql = "SELECT value FROM metrics WHERE name IN ('pid', 'child') ORDER BY name"
        (child,), (worker,) = await until(lambda: query(rig, sql))
        guardian, actor, *_ = psutil.Process(int(worker)).parents()
        search.kill()
    await until(lambda: not any(map(is_running, (child, worker, guardian.pid, actor.pid))))
    await until(lambda: not files_on(cluster, "evoladder-*"))


async def test_a_local_ray_is_private_and_lets_jobs_save_on_a_signal(rig):
    (too_long_for_a_socket := rig.root / ("t" * 100)).mkdir()
    # No token has been made in that home.
    first_use = patch.dict(os.environ, HOME=str(rig.root), TMPDIR=str(too_long_for_a_socket))
    with first_use, rig.command("train", {"gate": rig.allow(2)}) as search:
        await until(lambda: saved_epoch(rig, 2))
        processes = psutil.Process(search.pid).children(recursive=True)
        (dashboard,) = (p for p in processes if any("dashboard.py" in a for a in p.cmdline()))
        assert "--disable-frontend" in dashboard.cmdline()
        listening = [c for p in processes for c in p.net_connections() if c.status == "LISTEN"]
        assert {c.laddr.ip.removeprefix("::ffff:") for c in listening} == {"127.0.0.1"}

        os.killpg(search.pid, signal.SIGTERM)
        assert any("Stopping: jobs have" in line for line in search.stderr)
        await anyio.sleep(1)  # for the request to reach the worker, if it can in that time
        rig.allow(EPOCHS)
        assert search.wait(PATIENCE_SECONDS) == 128 + signal.SIGTERM
        # Our own lines begin with the time. Ray must add none.
        assert all(re.match(r"\d\d:\d\d:\d\d ", line) for line in search.stderr)
    ((_, reached, _),) = attempts(rig)
    assert reached > 2 and saved_epoch(rig, reached)
    await until(lambda: not any(is_running(process.pid) for process in processes))


async def test_an_address_where_nothing_answers_is_bad_input(rig):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(InputError, match=f"no Ray cluster answers at {address}"):
            await rig.search(options={"address": address})
    assert not rig.directory.path.exists()
