"""Orders from Python and the shell, on real searches of every kind."""

import asyncio
import json
import shutil
import sys
import time

import pytest
from harness import wait_until, write_curves_table

import evo
from evo.cli.main import main

SPACE = {"x": {"low": 0.0, "high": 1.0}}
GATED = """
def train(job):
    Path(f"pid-{job.config['x']}").write_text(str(os.getpid()))
    for epoch in job.epochs:
        job.report(epoch, loss=job.config["x"], threads=int(os.environ["OMP_NUM_THREADS"]))
        with job.save() as folder:
            (folder / "model").touch()
        while not Path("go").exists():
            time.sleep(0.01)
"""


async def train(job):
    for epoch in job.epochs:
        await asyncio.sleep(0.005)
        job.report(epoch, loss=job.config["x"] + 1 / epoch)


def search(folder, evaluator=train, space=SPACE, **settings):
    defaults = {"metric": "loss", "direction": "minimize", "strategy": "random", "workers": 1}
    return evo.search(space, evaluator, dir=folder, progress=False, **defaults | settings)


def once(folder, order, kind=evo.JobEnded):
    """Make a callback that gives an order at the first event of that kind."""
    heard = []

    def callback(event):
        if isinstance(event, kind) and not heard:
            heard.append(event)
            order(evo.load(folder))

    return callback


def test_a_job_is_killed_and_workers_come_and_go_while_the_search_runs(project, monkeypatch):
    def running():
        return [record["job"] for record in project.trainings("running")]

    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    start = [{"x": 0.125}]
    search = project.write(GATED, epochs=2, budget=50, max_failures=1)
    with (project.folder / "search.toml").open("a") as config:
        config.write("\n[[search.start]]\nx = 0.125\n")
    process, run = search.start(), str(project.directory.path)
    wait_until(lambda: project.query("SELECT * FROM checkpoints"))
    victim = int((project.folder / "pid-0.125").read_text())

    assert main(["stop", run, "--job", "1"]) == 0
    wait_until(lambda: running() == [2] and victim not in [p.pid for p in project.survivors()])
    assert main(["set", run, "workers=3"]) == 0
    wait_until(lambda: running() == [2, 3, 4] and len(project.status().workers) == 3)
    assert main(["set", run, "workers=1", "budget=7.5"]) == 0
    assert running() == [2, 3, 4]
    (project.folder / "go").touch()
    assert process.wait() == 0

    first, *rest = project.trainings()
    assert (first["config"], first["status"], first["cost"]) == (start[0], "abandoned", 0.5)
    assert [record["status"] for record in rest] == ["done"] * 7
    workers = [record["worker"] for record in rest]
    assert (sorted(workers[:3]), workers[3:]) == ([0, 1, 2], [0] * 4)
    assert rest[0]["threads"] == rest[-1]["threads"] >= rest[1]["threads"]
    loaded = evo.load(run)
    assert loaded.candidates.state[0] == "abandoned" and loaded.budget == 7.5
    assert not list(project.directory.checkpoints.glob("job1.*"))
    assert loaded.orders.details.tolist() == [1, {"workers": 3}, {"workers": 1, "budget": 7.5}]


def test_the_stop_command_returns_once_a_resume_can_follow(project, capsys):
    process = project.write(GATED, epochs=2, budget=2, grace=0).start()
    wait_until(lambda: project.query("SELECT * FROM checkpoints"))
    assert main(["stop", str(project.directory.path)]) == 0
    assert "It has stopped" in capsys.readouterr().out and not project.directory.is_in_use()
    assert process.wait() == 0
    status = project.status()
    assert (status.state, status.message) == ("interrupted", "Stopped by an order.")
    assert status.trainings == {"interrupted": 1}
    assert main(["stop", str(project.directory.path), "--job", "1"]) == 0
    (project.folder / "go").touch()
    project.run()
    assert [r["status"] for r in project.trainings() if r["job"] == 1][-1] == "abandoned"


@pytest.mark.parametrize(
    ("order", "message"),
    [
        ({"budget": 1}, "The budget is spent."),
        ({"time": 0}, "The time is up."),
        ({"target": 5}, "The target of 5 is reached."),
        ({"patience": 0.5}, "No better one in 0.5 full trainings' worth."),
    ],
)
def test_each_limit_ends_a_running_search(tmp_path, order, message):
    events = []
    callbacks = [once(tmp_path, lambda run: run.set(**order)), events.append]
    assert search(tmp_path, budget=10_000, callbacks=callbacks).spent < 1000
    assert events[-1].message == message


def test_an_order_outlasts_the_same_call_until_the_setting_is_given_anew(tmp_path):
    search(tmp_path, budget=2).set(budget=4, target=-1)
    assert evo.load(tmp_path).budget == 4
    assert search(tmp_path, budget=2).spent == 4
    assert search(tmp_path, budget=2).budget == 4
    assert search(tmp_path, budget=5).spent == 5
    assert search(tmp_path, budget=2).budget == 2
    assert len(evo.load(tmp_path).orders) == 1


def test_a_resume_keeps_an_order_and_a_flag_overrules_it(project):
    def budget_after(*words):
        assert main([*map(str, words)]) == 0
        return project.status().budget

    table, run = write_curves_table(project.folder / "t.csv"), project.directory.path
    search(run, table, None, budget=2)
    assert budget_after("set", run, "budget=4") == budget_after("resume", run) == 4
    assert budget_after("resume", run) == 4 <= project.status().spent
    assert budget_after("resume", run, "--budget", 2) == budget_after("resume", run) == 2
    assert budget_after("set", run, "budget=9") == 9
    assert budget_after("resume", run, "--budget", 6) == 6


def test_an_order_whose_file_outlives_its_commit_is_obeyed_once(tmp_path):
    run = search(tmp_path / "run", budget=1)
    run.set(budget=9)
    shutil.copytree(run.dir / "queue", tmp_path / "queue")
    run.set(budget=2)
    search(run.dir, budget=1)
    shutil.copytree(tmp_path / "queue", run.dir / "queue", dirs_exist_ok=True)
    assert search(run.dir, budget=1).spent == 2
    assert not list((run.dir / "queue").iterdir())


def test_a_stop_that_came_too_late_does_not_stop_the_resume(tmp_path):
    search(tmp_path, budget=1, callbacks=[once(tmp_path, evo.Run.stop, evo.SearchEnded)])
    run = search(tmp_path, budget=3)
    assert (run.spent, run.orders.refusal.item()) == (3, "the search had stopped by then")


@pytest.mark.parametrize("strategy", ["ladder", "mpenas", "hotnas", "rea"])
def test_no_strategy_trains_an_abandoned_candidate_until_it_is_added(tmp_path, strategy):
    hanging = []

    async def hangs_once(job):
        if not hanging:
            hanging.append(job.config)
            await asyncio.sleep(1000)
        for epoch in job.epochs:
            job.report(epoch, loss=job.config["x"])

    settings = {"epochs": 3, "strategy": strategy, "max_failures": 1}
    stop = once(tmp_path, lambda run: run.stop(job=1), evo.JobStarted)
    run = search(tmp_path, hangs_once, budget=4, callbacks=[stop], **settings)
    assert run.state == "finished"
    assert run.jobs[run.jobs.key == run.jobs.key[0]].status.tolist() == ["abandoned"]
    run.add(hanging[0])
    run = search(tmp_path, hangs_once, budget=7, keep_results=True, **settings)
    assert run.candidates.set_index("key").state[run.jobs.key[0]] == "full"


def test_a_training_that_went_on_in_place_is_stopped_by_its_earlier_number(tmp_path):
    async def hangs_late(job):
        for epoch in job.epochs:
            await asyncio.sleep(1000 * (job.config["x"] == 0.5 and epoch == 3))
            job.report(epoch, loss=1.0)

    def stop(event):
        if isinstance(event, evo.JobStarted) and event.job == 2:
            evo.load(tmp_path).stop(job=1)

    class Stepwise(evo.Strategy):
        def decide(self, turn):
            config = {"x": 0.25 if self.history.candidates else 0.5}
            candidate = turn.enrol(config)
            return evo.Train(candidate, 1) if candidate.trainable else evo.Wait("that is all")

    settings = {"epochs": 3, "stop_or_go": True, "strategy": Stepwise, "budget": 9}
    jobs = search(tmp_path, hangs_late, callbacks=[stop], **settings).jobs
    assert jobs.status.tolist() == ["done", "abandoned", "done", "done"]


def test_an_inline_job_that_never_saves_ends_at_its_next_report(tmp_path):
    def endless(job):
        while job.config["x"] == 0.5:
            job.report(1, loss=1.0)
        return 1.0

    def orders(run):
        run.stop(job=1)
        with pytest.raises(evo.InputError, match="one job at a time"):
            run.set(workers=2)

    settings = {"backend": "inline", "budget": 2, "start": [{"x": 0.5}]}
    run = search(tmp_path, endless, callbacks=[once(tmp_path, orders, evo.JobStarted)], **settings)
    assert run.jobs.status.tolist()[0] == "abandoned" and set(run.jobs.status[1:]) == {"done"}


def test_a_study_obeys_and_drops_the_result_of_a_stopped_job(tmp_path):
    with evo.Study(SPACE, direction="minimize", strategy="random", dir=tmp_path) as study:
        stopped = study.ask()
        study.run.stop(job=1)
        study.run.set(budget=1000)
        while len(study.run.orders) < 2:
            study.tell(study.ask(), 1.0)
        study.tell(stopped, 0.0)
        study.run.stop()
        while not study.done:
            study.tell(study.ask(), 1.0)
    assert (study.best.value, study.run.budget, study.run.state) == (1.0, 1000, "interrupted")


def test_the_shells_ask_and_tell_obey(project, capsys):
    def ask():
        assert main(["ask", run, "--config", str(project.folder / "search.toml")]) == 0
        return json.loads(capsys.readouterr().out.splitlines()[-1])

    project.write("def train(job): ...", budget=1)
    run = str(project.directory.path)
    first = ask()
    assert main(["stop", run]) == 2 and "stop asking" in capsys.readouterr().err
    assert main(["stop", run, "--job", "1"]) == main(["set", run, "budget=2"]) == 0
    assert ask()["job"] and ask()["job"] and not ask()["job"]
    assert main(["tell", run, first["job"], "0.5"]) == 2
    assert "stopped by an order" in capsys.readouterr().err


def test_a_table_takes_more_workers_and_a_larger_budget_as_it_runs(tmp_path):
    def order(run):
        run.set(workers=3, budget=20)
        with pytest.raises(evo.InputError, match="take no time"):
            run.stop(job=1)
        time.sleep(0.15)  # a search looks for orders ten times a second

    table, folder = write_curves_table(tmp_path / "t.csv"), tmp_path / "run"
    run = search(folder, table, None, budget=9, callbacks=[once(folder, order)])
    assert run.spent >= 20 and set(run.jobs.worker) == {0, 1, 2}


def test_scripts_that_share_a_folder_get_no_second_worker(tmp_path, monkeypatch):
    def order(run):
        with pytest.raises(evo.InputError, match="overwrite each other's files"):
            run.set(workers=2)

    monkeypatch.chdir(tmp_path)
    script = {"command": [sys.executable, "-c", "print('loss: 1')", "{x}"]}
    script["patterns"] = {"loss": r"loss: (\S+)"}
    run = search(tmp_path / "run", script, budget=1, callbacks=[once(tmp_path / "run", order)])
    run.set(workers=2)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["set", "budgt=3"], "Did you mean 'budget'"),
        (["set", "seed=3"], "Change the config"),
        (["set", "budget=-1"], "greater than 0"),
        (["set", "time=soon"], "no duration"),
        (["set", "workers=none"], "needs a number"),
        (["set", "budget=none"], "nothing would end"),
        (["set", "40"], "as in budget=40"),
        (["stop", "--job", "9"], "no job 9"),
        (["stop", "--job", "1"], "has ended already"),
    ],
)
def test_a_bad_order_is_refused_and_nothing_is_queued(tmp_path, capsys, words, message):
    search(tmp_path, budget=1)
    assert main([words[0], str(tmp_path), *words[1:]]) == 2
    assert message in capsys.readouterr().err and not list(tmp_path.glob("queue/*"))


def test_a_callback_named_in_a_config_hears_a_run_and_its_resume(project, capsys):
    def command(*words):
        return main([*map(str, words)])

    (project.folder / "log.py").write_text(
        "import evo\n"
        "def on_event(event):\n"
        "    if isinstance(event, evo.JobEnded):\n"
        "        print('heard', 1 / (3 - event.job))\n"
    )
    code, run = "async def train(job): return 1.0", project.directory.path
    config = project.write(code, budget=1, callbacks=["log.py:on_evnt"]).folder / "search.toml"
    assert command("run", config, "--dir", run) == 2 and not run.exists()
    assert "Did you mean 'on_event'" in capsys.readouterr().err
    project.write(code, budget=1, callbacks=["log.py:on_event"], backend="task")
    assert command("run", config, "--dir", run) == 0
    assert command("resume", run, "--budget", 9) == 1
    said = capsys.readouterr()
    assert "heard 0.5" in said.out and "heard 1.0" in said.out
    assert "ZeroDivisionError" in said.err and "log.py" in said.err
