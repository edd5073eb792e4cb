"""Callbacks, goals, queued candidates and a fresh start, on real searches."""

import json

import pytest
from harness import wait_until, write_curves_table

import evo

SPACE = {"x": {"low": 0.0, "high": 1.0}, "depth": {"choices": [1, 2, 3]}}
HELD = """
def train(job):
    Path("began").touch()
    while not Path("go").exists():
        time.sleep(0.01)
    return job.config["x"]
"""


async def train(job):
    for epoch in job.epochs:
        job.report(epoch, loss=job.config["x"] + 1 / epoch)


def search(tmp_path, evaluator=train, space=SPACE, **settings):
    defaults = {"metric": "loss", "direction": "minimize", "strategy": "random", "workers": 1}
    settings = defaults | {"dir": tmp_path / "run", "progress": False} | settings
    return evo.search(space, evaluator, **settings)


def test_a_callback_hears_each_event_once_it_is_on_disk(tmp_path):
    events, on_disk = [], []

    def listen(event):
        events.append(event)
        if isinstance(event, evo.JobEnded):
            jobs = evo.load(tmp_path / "run").jobs
            on_disk.append(jobs[jobs.job == event.job].value.item() == event.value)

    run = search(tmp_path, epochs=2, budget=3, callbacks=[listen])
    first = [type(event).__name__ for event in events[:5]]
    assert first == ["JobStarted", "EpochReported", "EpochReported", "JobEnded", "NewBest"]
    assert on_disk == [True] * 3
    assert [e for e in events if isinstance(e, evo.NewBest)][-1].value == run.best.value
    assert events[-1] == evo.SearchEnded("finished", "The budget is spent.")


def raising_at(job, error):
    def callback(event):
        if isinstance(event, evo.JobEnded) and event.job == job:
            raise error

    return callback


def test_a_callback_that_raises_stops_the_search_and_loses_nothing(tmp_path):
    heard = []
    with pytest.raises(ZeroDivisionError):
        search(tmp_path, budget=9, callbacks=[raising_at(3, ZeroDivisionError()), heard.append])
    stopped = evo.load(tmp_path / "run")
    assert (stopped.state, stopped.spent, heard[-1].state) == ("interrupted", 3, "interrupted")
    jobs = search(tmp_path, budget=9).jobs
    assert list(jobs[jobs.status == "done"].job) == list(range(1, 10))
    assert list(jobs.value[:3]) == list(stopped.jobs.value[:3])


def test_a_callback_can_finish_a_search_that_has_no_other_limit(tmp_path):
    run = search(tmp_path, callbacks=[raising_at(4, evo.StopSearch("Enough."))])
    assert (run.state, run.spent) == ("finished", 4)


def test_a_table_search_stopped_by_a_callback_goes_on_as_if_unbroken(tmp_path):
    table = {"evaluator": write_curves_table(tmp_path / "t.csv"), "space": None, "budget": 12}
    table |= {"workers": 3, "strategy": "rea"}
    with pytest.raises(KeyError):
        search(tmp_path, callbacks=[raising_at(5, KeyError())], **table)
    assert evo.load(tmp_path / "run").spent < 9
    unbroken = search(tmp_path, dir=tmp_path / "unbroken", **table)
    assert search(tmp_path, **table).jobs.equals(unbroken.jobs)


@pytest.mark.parametrize("callbacks", [print, [3], [train]])
def test_what_cannot_be_called_back_is_refused_before_anything_is_written(tmp_path, callbacks):
    with pytest.raises(evo.InputError, match="callback"):
        search(tmp_path, budget=1, callbacks=callbacks)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("direction", "target"), [("minimize", 1.05), ("maximize", 1.95)])
def test_a_search_finishes_at_the_first_result_that_meets_its_target(tmp_path, direction, target):
    run = search(tmp_path, direction=direction, target=target, budget=500)
    met = list(run.jobs.value <= target if direction == "minimize" else run.jobs.value >= target)
    assert (run.state, met) == ("finished", [False] * (len(met) - 1) + [True])
    assert search(tmp_path, direction=direction, target=target, budget=500).spent == run.spent


def test_patience_counts_from_the_last_better_result_across_a_resume(tmp_path):
    search(tmp_path, patience=6, budget=4)
    run = search(tmp_path, patience=6)
    assert (run.state, run.spent) == ("finished", run.jobs.value.idxmin() + 1 + 6)


def test_patience_runs_out_where_nothing_is_feasible(tmp_path):
    run = search(tmp_path, patience=3, constraints={"loss": {"max": 0}})
    assert (run.state, run.spent, run.best) == ("finished", 3, None)


def test_a_start_with_some_genes_gets_the_rest_drawn_once(tmp_path):
    search(tmp_path, start=[{"x": 0.5}, {"depth": 2}], budget=2)
    configs = list(search(tmp_path, start=[{"depth": 2}, {"x": 0.5}], budget=5).jobs.config)
    assert (configs[0]["x"], configs[1]["depth"]) == (0.5, 2)
    assert [config["x"] for config in configs].count(0.5) == 1


def test_a_candidate_counts_at_its_best_epoch_and_keeps_that_checkpoint(tmp_path):
    async def overfit(job):
        for epoch in job.epochs:
            job.report(epoch, loss=job.config["x"] + abs(epoch - 2))
            with job.save() as folder:
                (folder / "epoch").write_text(str(epoch))

    best = search(tmp_path, overfit, score="best", epochs=5, budget=3).best
    assert (best.value, best.epoch) == (best.config["x"], 2)
    assert (best.checkpoint / "epoch").read_text() == "2"
    with pytest.raises(evo.InputError, match='score was "best"'):
        search(tmp_path, overfit, score="last", epochs=5, budget=3)


def test_a_candidate_added_to_a_live_search_is_trained_next(project):
    running = project.write(HELD, budget=3).start()
    project.wait_for_file("began")
    assert "next" in project.command("add", "run", "x=.125").stdout
    wait_until(lambda: project.query("SELECT * FROM requests"))
    (project.folder / "go").touch()
    assert running.wait() == 0
    assert project.trainings()[1]["config"] == {"x": 0.125}
    assert not list(project.directory.queue.iterdir())


def test_a_candidate_added_to_a_stopped_search_is_checked_and_trained_once(project):
    search(project.folder, budget=2)
    assert "'x'" in project.refusal("add", "run", "xx=0.5")
    assert "not JSON" in project.refusal("add", "run", "{x: 0.5}")
    assert "budget is spent" in project.command("add", "run", json.dumps({"x": 0.25})).stdout
    (queued,) = project.directory.queue.iterdir()
    text = queued.read_text()
    search(project.folder, budget=3)
    queued.write_text(text)  # as after a kill between the commit and the file's removal
    values = [config["x"] for config in search(project.folder, budget=6).jobs.config]
    assert (values[2], values.count(0.25)) == (0.25, 1)


def test_a_fresh_start_sets_the_old_run_aside_whole_unless_the_new_one_is_unsound(project):
    project.write("def train(job): return 1.0", budget=2).run()
    old = project.trainings()
    project.write("def train(job: return", budget=1).run("--fresh", status=2)
    assert project.trainings() == old
    done = project.write("def train(job): return 2.0", budget=1, direction="maximize").run(
        "--fresh"
    )
    assert "run.old-1" in done.stderr
    assert [record["value"] for record in project.trainings()] == [2.0]
    assert list(evo.load(project.folder / "run.old-1").jobs.value) == [1.0, 1.0]


def test_a_fresh_start_never_moves_the_users_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    search(tmp_path, dir=".", budget=1)
    with pytest.raises(evo.InputError, match="cannot be set aside"):
        search(tmp_path, dir=".", budget=1, fresh=True)
