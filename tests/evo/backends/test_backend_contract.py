"""What the engine may expect of any backend. On Ray, two slots are on two nodes."""

import importlib
import shutil
import sys

import anyio
import pytest
from support.rig import EPOCHS, ON_RAY, is_running, until

import evo
from evaluators.errors import InputError
from evo.backends.process import EXIT_SECONDS
from evo.backends.ray.transfer import PARCEL_BYTES
from evo.core.messages import Cause, Ended, Measured, Noted, Scored
from evo.store.reading import read_trainings

RAY = pytest.param("ray", marks=ON_RAY)
on_every_backend = pytest.mark.parametrize("backend", ["process", "task", RAY])
where_workers_are_processes = pytest.mark.parametrize("backend", ["process", RAY])


@on_every_backend
async def test_epochs_arrive_while_the_job_runs(rig):
    async with rig.slots() as (slot,):
        job = rig.attempt(slot, {"gate": rig.allow(1)}, to_epoch=3)
        async with job.running():
            await until(lambda: job.checkpoint)
            assert list(job.reports) == [1]
            rig.allow(3)
    assert job.ended == Ended()
    assert [(m["value"], m["seed"]) for m in job.reports.values()] == [(101, 7), (102, 7), (103, 7)]
    assert job.saved("note").read_text() == "beside the evaluator\n"


@on_every_backend
async def test_a_stop_or_go_job_follows_its_verdicts_and_leaves_its_notes_and_files(rig):
    async with rig.slots() as (slot,):
        stopped = await rig.attempt(slot, {"attach": "notes"}, verdicts=[4, None]).run()
        whole = await rig.attempt(slot, verdicts=[EPOCHS]).run()
    assert (stopped.ended, list(stopped.reports)) == (Ended(Cause.STOPPED), [1, 2, 3, 4])
    assert Noted((0, 0), {"jobs": "1"}) in stopped.said
    assert (rig.root / "files/0/notes/note.txt").read_text() == "beside the evaluator\n"
    assert whole.ended == Ended()
    assert [m["jobs"] for m in whole.reports.values()] == [2] * EPOCHS


@on_every_backend
async def test_a_checkpoint_from_one_slot_resumes_on_another(rig):
    size = 2 * PARCEL_BYTES + 1
    async with rig.slots(2) as (one, other):
        first = await rig.attempt(one, {"bytes": size}, to_epoch=1).run()
        second = await rig.attempt(other, to_epoch=3, checkpoint=first.checkpoint).run()
    assert first.saved("weights").read_bytes() == b"\1" * size
    assert second.ended == Ended()
    trail = [step.split("@") for step in second.saved("trail").read_text().split()]
    assert [epoch for epoch, _ in trail] == ["1", "2", "3"]
    assert len({node for _, node in trail}) == (2 if rig.backend == "ray" else 1)


@on_every_backend
async def test_a_damaged_or_missing_checkpoint_is_never_trained_from(rig):
    async with rig.slots() as (slot,):
        first = await rig.attempt(slot).run()
        first.saved("weights").write_bytes(b"?")
        damaged = await rig.attempt(slot, to_epoch=3, checkpoint=first.checkpoint).run()
        shutil.rmtree(first.saved(""))
        missing = await rig.attempt(slot, to_epoch=3, checkpoint=first.checkpoint).run()
    for job in (damaged, missing):
        assert (job.ended.cause, job.said) == (Cause.CHECKPOINT, [])
        assert first.checkpoint.name in job.ended.error


@on_every_backend
async def test_an_exception_fails_one_job_and_the_worker_keeps_its_state(rig):
    async with rig.slots() as (slot,):
        before = await rig.attempt(slot).run()
        failed = await rig.attempt(slot, {"fail": "no luck"}).run()
        after = await rig.attempt(slot).run()
    assert failed.ended.cause == Cause.ERROR
    assert "scripted.py" in failed.ended.error and "RuntimeError: no luck" in failed.ended.error
    assert after.reports[1]["jobs"] == before.reports[1]["jobs"] + 2


@on_every_backend
async def test_proxies_and_attributes_come_back_and_limits_hold(rig):
    async with rig.slots() as (slot,):
        scoring = await rig.attempt(slot, {"size": 1}, {"size": 4}, scoring=True).run()
        too_big = await rig.attempt(slot, {"size": 9}, limits={"size": (0, 5)}).run()
    assert scoring.said == [Scored("key0", {"size": 2}), Scored("key1", {"size": 8})]
    assert (too_big.ended.cause, too_big.said) == (
        Cause.INFEASIBLE,
        [Measured("key0", {"size": 9})],
    )


@on_every_backend
async def test_a_stop_request_ends_the_job_at_a_save(rig):
    async with rig.slots() as (slot,):
        job = rig.attempt(slot, to_epoch=10**6)
        async with job.running():
            await until(lambda: job.checkpoint)
            job.stopping.set()
        following = await rig.attempt(slot).run()
    assert job.ended == Ended(Cause.STOPPED)
    assert job.checkpoint.epoch == max(job.reports)
    assert following.ended == Ended()


@on_every_backend
async def test_a_cancelled_job_says_no_more_and_frees_its_slot(rig):
    async with rig.slots() as (slot,):
        job = rig.attempt(slot, {"gate": rig.allow(1)})
        async with job.running() as scope:
            await until(lambda: job.checkpoint)
            scope.cancel()
        following = await rig.attempt(slot, {"gate": rig.allow(2)}).run()
    assert (list(job.reports), job.ended) == ([1], None)
    assert (list(following.reports), following.ended) == ([1, 2], Ended())


@on_every_backend
async def test_an_evaluator_that_does_not_load_is_bad_input(rig):
    with pytest.RaisesGroup(
        pytest.RaisesExc(InputError, match="no function 'trian'. Did you mean"),
        flatten_subgroups=True,
        allow_unwrapped=True,
    ):
        async with rig.slots(function="trian") as (slot,):
            await slot.prepare(lambda activity: None)


@on_every_backend
async def test_a_whole_search_keeps_its_results_and_its_best_checkpoint(rig):
    rig.allow(EPOCHS)
    run = await rig.search(budget=4, workers=2)
    assert (run.state, run.spent, run.best.value) == ("finished", 4, 100 + EPOCHS)
    assert [record["status"] for record in read_trainings(rig.directory)] == ["done"] * 4
    assert len((run.best.checkpoint / "trail").read_text().split()) == EPOCHS


@where_workers_are_processes
async def test_a_dead_worker_is_reported_with_its_last_words_and_replaced(rig):
    async with rig.slots(function="misbehave") as (slot,):
        slot.log.attach(rig.root / "log")
        died = await rig.attempt(slot, {"how": "die"}).run()
        assert not is_running(died.reports[1]["child"])
        following = await rig.attempt(slot, {"how": "well"}, to_epoch=1).run()
    assert died.ended.cause == Cause.DIED
    assert "SIGKILL" in died.ended.error and "famous last words" in died.ended.error
    assert following.ended == Ended()
    assert (rig.root / "log").read_text() == "famous last words\n" * 2


@where_workers_are_processes
async def test_cancelling_kills_a_job_that_hangs_in_c_and_all_that_it_started(rig):
    async with rig.slots(function="misbehave") as (slot,):
        job = rig.attempt(slot, {"how": "hang"})
        async with job.running() as scope:
            report = (await until(lambda: job.reports))[1]
            assert is_running(report["pid"]) and is_running(report["child"])
            scope.cancel()
            cancelled = anyio.current_time()
        await until(lambda: not (is_running(report["pid"]) or is_running(report["child"])))
        assert anyio.current_time() - cancelled < EXIT_SECONDS, "it had an idle worker's patience"


@where_workers_are_processes
async def test_a_worker_is_recycled_after_its_share_of_jobs(rig):
    async with rig.slots(recycle_jobs=2) as (slot,):
        jobs = [await rig.attempt(slot).run() for _ in range(3)]
    assert [job.reports[1]["jobs"] for job in jobs] == [1, 2, 1]


@where_workers_are_processes
async def test_workers_see_what_the_script_set_in_a_module_and_in_the_environment(rig):
    code = "import os\nRATE = 1\ndef train(job): return RATE + int(os.environ['MORE'])"
    (rig.project / "rated.py").write_text(code)
    options = {rig.backend: rig._options(rig.backend, {})}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(rig.project)
        patch.syspath_prepend(rig.project)
        patch.setenv("MORE", "20")
        rated = importlib.import_module("rated")
        rated.RATE = 100
        how = {"direction": "maximize", "strategy": "random", "budget": 1, "progress": False}
        how |= {"backend": rig.backend, "options": options, "workers": 1}
        try:
            run = await evo.search_async({"x": {"low": 0.0, "high": 1.0}}, rated.train, **how)
        finally:
            del sys.modules["rated"]
    assert run.best.value == 120
