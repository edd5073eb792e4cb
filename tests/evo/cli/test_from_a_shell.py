"""`evoladder ask` and `evoladder tell`."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import evo
from evo.cli.main import main

X = {"x": {"low": 0.0, "high": 1.0}}
CONFIG = """
[search]
metric = "loss"
direction = "minimize"
strategy = "{strategy}"
epochs = {epochs}
budget = {budget}
[space.genes]
x = {{ low = 0.0, high = 1.0 }}
"""


@pytest.fixture
def shell(project, monkeypatch, capsys):
    monkeypatch.chdir(project.folder)

    def run(*words, status=0):
        ended, (out, err) = main(list(map(str, words))), capsys.readouterr()
        assert ended == status, err
        return err if status else out and json.loads(out)

    return run


def start(shell, strategy="random", epochs=3, budget=4):
    Path("s.toml").write_text(CONFIG.format(strategy=strategy, epochs=epochs, budget=budget))
    return shell("ask", "run", "--config", "s.toml")


def test_a_search_climbs_rungs_from_the_checkpoints_that_jobs_leave(shell, project):
    job = start(shell, "ladder", epochs=9, budget=4)
    while not job["done"]:
        saved = Path(job["checkpoint"], "epoch").read_text() if job["checkpoint"] else "0"
        assert int(saved) + 1 == job["first_epoch"]
        Path(job["save_to"], "epoch").write_text(str(job["last_epoch"]))
        epochs = range(job["first_epoch"], job["last_epoch"] + 1)
        shell(
            "tell", "run", job["job"], *(f"loss@{e}={job['config']['x'] + 1 / e}" for e in epochs)
        )
        job = shell("ask", "run")
    status = project.status()
    assert (status.state, (status.best.checkpoint / "epoch").read_text()) == ("finished", "9")
    assert any(record["from_epoch"] for record in project.trainings())
    assert "ask and tell" in shell("resume", "run", status=2)
    assert shell("ask", "run", "--budget", 6)["job"]


def test_jobs_stay_out_between_commands_and_are_told_in_any_order(shell, project):
    jobs = [start(shell)["job"], *(shell("ask", "run")["job"] for _ in range(3))]
    assert (len(set(jobs)), shell("ask", "run")["out"]) == (4, jobs)
    assert (project.status().state, project.status().trainings) == ("waiting", {"running": 4})
    shell("tell", "run", "4.1", "-1e-05")
    shell("tell", "run", "2", json.dumps({"loss": 2, "size": 5}))
    shell("tell", "run", "3.1", "--error", "out of reagent")
    shell("tell", "run", "1.1", "--converged", "loss@2=nan")
    outcomes = [(record["value"], record["error"]) for record in project.trainings()]
    assert outcomes == [
        *((None, "loss is nan at epoch 2"), (2, None), (None, "out of reagent"), (-1e-05, None))
    ]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["1.1", "los=1"], "only ['los']"),
        (["1.1", "loss=high"], "is not a number"),
        (["1.1", "loss@2=1"], "--converged"),
        (["1.1", "loss@4=1"], "epochs 1 to 3"),
        (["1.1", "1", "loss=2"], "twice"),
        (["1.1"], "exactly one"),
        (["1.2", "1"], "no job 1.2"),
        (["null", "1"], "is no job"),
    ],
)
def test_a_slip_is_named_and_stores_nothing(shell, project, words, message):
    start(shell)
    assert message in shell("tell", "run", *words, status=2)
    assert not project.query("SELECT * FROM metrics")
    shell("tell", "run", "1.1", "0.5")
    assert "told already" in shell("tell", "run", "1.1", "0.1", status=2)
    assert project.status().best.value == 0.5


def test_a_job_that_is_taken_back_is_offered_again_and_its_old_result_refused(shell):
    first, second = start(shell), shell("ask", "run")
    shell("tell", "run", second["job"], "--lost")
    assert (shell("ask", "run")["job"][:3], shell("ask", "run", "--restart")["key"]) == (
        "2.2",
        first["key"],
    )
    assert "taken back" in shell("tell", "run", "1.1", "1", status=2)
    shell("tell", "run", "1.2", "1")
    with evo.Study(X, metric="loss", direction="minimize", epochs=3, dir="run") as study:
        assert study.ask().key == second["key"]
        assert "in use" in shell("ask", "run", status=2)


def test_a_search_whose_every_job_fails_ends(shell):
    shell("tell", "run", start(shell, epochs=1, budget=1)["job"], "--error", "oops", status=1)
    assert "oops" in shell("ask", "run", status=1)


def test_a_result_for_a_search_that_was_set_aside_is_credited_to_no_one(shell):
    old = start(shell)
    evo.Study(X, metric="loss", direction="minimize", seed=5, dir="run", fresh=True).close()
    new = shell("ask", "run")
    assert "another search" in shell("tell", "run", old["job"], "0", status=2)
    shell("tell", "run", new["job"], "loss=0.3 size=9")
    assert evo.load("run").jobs[["value", "size"]].values.tolist() == [[0.3, 9]]


def test_a_shell_does_not_go_on_without_the_programs_attributes(shell):
    evo.Study(X, direction="minimize", attributes=lambda config: config, dir="run").close()
    assert "attributes function" in shell("ask", "run", status=2)


@pytest.mark.parametrize(("flags", "is_noted"), [([], True), (["--saved-at", 2], False)])
def test_a_checkpoint_that_is_not_of_the_best_epoch_is_not_handed_over(shell, flags, is_noted):
    evo.Study(X, direction="minimize", score="best", epochs=3, strategy="random", dir="run").close()
    job = shell("ask", "run")
    Path(job["save_to"], "weights").touch()
    shell("tell", "run", job["job"], "value@1=.5 value@2=.1 value@3=.4", *flags)
    status = shell("status", "run", "--json")
    assert ("That of epoch 3 is in" in str(status["notes"])) == is_noted
    assert (status["best"]["checkpoint"] is None) == is_noted


def test_a_wrong_directory_is_refused_and_not_made(shell):
    assert "--config" in shell("ask", "nowhere", status=2)
    assert "no search" in shell("tell", "nowhere", "1.1", "1", status=2)
    assert not Path("nowhere").exists()


def test_many_shells_at_once_each_get_their_own_jobs(project):
    (project.folder / "s.toml").write_text(CONFIG.format(strategy="random", epochs=1, budget=6))

    def work(_):
        job = json.loads(project.command("ask", "run", "--config", "s.toml").stdout)
        project.command("tell", "run", job["job"], job["config"]["x"])

    with ThreadPoolExecutor(6) as shells:
        list(shells.map(work, range(6)))
    done = project.trainings("done")
    assert [record["value"] for record in done] == [record["config"]["x"] for record in done]
    assert (len({record["key"] for record in done}), project.status().state) == (6, "finished")
