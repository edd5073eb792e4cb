"""Another program's results never count unasked, and an unchanged program always resumes."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import textwrap
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import evaluators.errors
import evo
from evaluators.fingerprint import format3
from evo.cli.main import main


def penalised(job, penalty=0):
    return job.config["x"] + np.sum(penalty)


async def awaited(job, penalty=0):
    return penalised(job, penalty)


def write(name, text):
    Path(name).write_text(textwrap.dedent(text))


@pytest.mark.parametrize(
    ("function", "backend"), [(penalised, "inline"), (awaited, "task"), (penalised, "process")]
)
def test_a_change_is_refused_until_the_results_are_said_to_hold(search, function, backend):
    search(partial(function, penalty=1), backend="inline")
    before = Path("run/search.db").read_bytes()
    changed = partial(function, penalty=np.ones(2))
    with pytest.raises(evo.InputError, match="the argument penalty has changed") as refusal:
        search(changed, backend=backend, budget=3)
    assert "keep_results=True" in str(refusal.value) and "warm_start=" in str(refusal.value)
    assert Path("run/search.db").read_bytes() == before
    assert search(changed, backend=backend, budget=3, keep_results=True).spent == 3
    assert search(changed, budget=4).spent == 4
    with pytest.raises(evo.InputError, match="penalty has changed"):
        evo.confirm("run", partial(function, penalty=1), top=1, seeds=1)
    assert evo.confirm("run", partial(function, penalty=1), top=1, seeds=1, keep_results=True)


def test_no_result_is_kept_under_another_direction(search):
    search(penalised)
    with pytest.raises(evo.InputError, match="direction was"):
        search(penalised, direction="maximize", keep_results=True)
    with pytest.raises(evo.InputError, match="one of the two"):
        search(penalised, fresh=True, keep_results=True)


def test_a_search_with_no_result_is_mended_freely_and_keeps_nothing_of_the_bug(search):
    def train(job, by):
        assert job.checkpoint is None
        for epoch in job.epochs:
            job.report(epoch, loss=1)
            with job.save() as folder:
                (folder / "state").write_text(str(1 / (by + 2 - epoch)))

    how = {"epochs": 2, "rungs": [2]}
    with pytest.raises((evo.SearchFailed, ZeroDivisionError)):
        search(partial(train, by=0), attributes=lambda config: {"size": 1}, **how)
    run = search(partial(train, by=1), attributes=lambda config: {"size": 2}, **how)
    assert run.best.metrics["loss"] == 1 and set(run.candidates["size"].dropna()) == {2}


def test_the_checkpoint_of_a_first_training_is_a_result_too(search):
    def train(job, scale):
        job.report(1, loss=scale)
        with job.save():
            pass
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        search(partial(train, scale=1), epochs=2, rungs=[2])
    with pytest.raises(evo.InputError, match="scale has changed"):
        search(partial(train, scale=2), epochs=2, rungs=[2])


def test_state_that_only_running_reveals_is_no_change(search):
    seen = []

    def train(job):
        list.append(seen, job.key)
        return 1

    search(train)
    assert search(train, budget=3).spent == len(seen) == 3


def test_a_variable_that_holds_the_budget_may_grow(search):
    def tuned(budget):
        return search(lambda job: print(f"one of {budget}") or 1, budget=budget)

    def by_any_name(n):
        how = {"direction": "minimize", "strategy": "random", "backend": "inline"}
        space = {"x": {"low": 0.0, "high": 1.0}}
        return evo.search(space, lambda job: print(f"one of {n}") or 1, budget=n, **how)

    assert (tuned(2).spent, tuned(3).spent) == (2, 3)
    assert (by_any_name(2).spent, by_any_name(3).spent) == (2, 3)


def test_its_data_counts_wherever_it_lies_but_not_its_own_output(search, tmp_path):
    def train(job, rows):
        with open("trace.txt", "a") as trace:
            trace.write(job.key)
        subprocess.run(["cp", "trace.txt", "copy.txt"], check=True)
        return float(Path(rows).read_text())

    for name in ("first.csv", "second.csv", "trace.txt", "copy.txt"):
        Path(name).write_text("1")
    search(partial(train, rows=str(tmp_path / "first.csv")))
    search(partial(train, rows="second.csv"), budget=3)
    Path("second.csv").write_text("2")
    with pytest.raises(
        evo.InputError, match=r"results:\n  the content of second.csv has changed\nIf"
    ):
        search(partial(train, rows="second.csv"), budget=4)


def test_output_that_was_written_just_before_a_kill_is_no_change(project):
    code = """
        def train(job):
            subprocess.run(["sed", "-i", "s/^/more/", "state.txt"])
            if os.getenv("DIE_HOST"):
                os.kill(os.getpid(), signal.SIGKILL)
            return 1
    """
    project.write(code, budget=1, backend="inline").run()
    (project.folder / "state.txt").write_text("first")
    project.run("--budget", 2, prefix=["env", "DIE_HOST=1"], status=-9)
    shutil.move(project.folder / "run", project.folder / "moved")
    project.command("resume", "moved")


@pytest.mark.parametrize(
    ("edited", "text", "how"),
    [
        ("rows.csv", "100", {}),
        ("rows.csv", "100", {"backend": "process"}),
        ("rate.py", "RATE = 100", {"backend": "process", "recycle_jobs": 1}),
    ],
)
def test_an_edit_during_a_search_stops_it_before_a_job_sees_that(search, edited, text, how):
    write("rows.csv", "1")
    write("rate.py", "RATE = 1")
    code = "import rate\ndef train(job): return rate.RATE * float(open('rows.csv').read())"
    write("train.py", code)

    def edit(event):
        if evo.load("run").best and Path(edited).read_text() != text:
            write("draft", text)
            Path("draft").rename(edited)

    with pytest.raises(evo.SearchFailed, match="changed during the search"):
        search("train.py:train", callbacks=[edit], budget=500, **how)
    jobs = evo.load("run").jobs
    assert (jobs.value.dropna() > 1).sum() <= 1, "only one that had begun may have seen it"
    with pytest.raises(evo.InputError, match="has changed"):
        search("train.py:train", **how)


def test_a_file_that_a_library_writes_for_the_evaluator_holds_it_up_only_once(search):
    def train(job):
        shutil.copy(shutil.copy(__file__, "copy"), "".join(["score", "s.txt"]))
        os.truncate("".join(["score", "s.txt"]), job.seed % 1000)
        return len(Path("scores.txt").read_text())

    Path("scores.txt").touch()
    with pytest.raises(evo.SearchFailed, match=r"scores\.txt"):
        search(train, budget=3)
    assert search(train, budget=4, keep_results=True).spent == 4
    assert search(train, budget=5).spent == 5


def test_fresh_does_not_move_away_what_the_evaluator_reads(search):
    write("fit.py", "print('@evoladder report 1 loss=1')")
    search({"command": [sys.executable, "fit.py"]}, budget=1)
    shutil.copy("fit.py", "run")
    with pytest.raises(evo.InputError, match="cannot be set aside"):
        search({"command": [sys.executable, "run/fit.py"]}, fresh=True)


def back_to_format3(db):
    db.execute("ALTER TABLE attempts DROP COLUMN in_place")
    db.execute("ALTER TABLE requests DROP COLUMN step")
    db.execute("ALTER TABLE candidates DROP COLUMN outside")
    db.execute("DROP TABLE orders")
    db.execute("DELETE FROM search WHERE name IN ('front_is_stale', 'program')")
    db.execute("PRAGMA user_version = 3")


def as_format3_left_it(function, penalty):
    version = {
        "python": sys.implementation.cache_tag,
        "code": {"penalised": format3.of_function(function.__code__)},
        "values": {"the argument penalty": f"={penalty}"},
        "files": {},
        "results_before": 0,
    }
    with closing(sqlite3.connect("run/search.db")) as db, db:
        back_to_format3(db)
        db.execute("INSERT INTO search VALUES ('evaluator_versions', ?)", [json.dumps([version])])


def test_the_record_of_an_earlier_release_is_checked_and_then_holds_no_value_in_clear(search):
    evaluator = partial(penalised, penalty=86420975)
    search(evaluator)
    as_format3_left_it(penalised, 86420975)
    shutil.copy("run/search.db", "run/search.db.format2")
    with pytest.raises(evo.InputError, match="penalty has changed"):
        search(partial(penalised, penalty=1))
    assert search(evaluator, budget=3).spent == 3
    assert not [file for file in Path("run").glob("search*") if b"=86420975" in file.read_bytes()]


def test_a_secret_that_an_earlier_release_stored_is_gone_after_a_resume(search):
    key, failing = "made-up-13579bdf02468ace", "import sys; sys.exit(1)"
    write("fit.py", failing)
    command = ["env", f"MY_API_KEY={key}", sys.executable, "fit.py"]
    with pytest.raises((evo.SearchFailed, evaluators.errors.ScriptFailed)):
        search({"command": command}, budget=1)
    with closing(sqlite3.connect("run/search.db")) as db, db:
        back_to_format3(db)
        db.execute("UPDATE search SET value = ? WHERE name = 'message'", [f'"Failed: {key}"'])
        db.execute("UPDATE search SET value = replace(value, '<secret>', ?)", [key])
        db.execute("UPDATE attempts SET error = replace(error, '<secret>', ?)", [key])
    assert key.encode() in Path("run/search.db").read_bytes()
    write("fit.py", "print('@evoladder report 1 loss=1')")
    assert search({"command": command}).best
    assert not [file for file in Path("run").glob("search*") if key.encode() in file.read_bytes()]


@pytest.mark.parametrize("way_in", [["confirm"], ["resume"]])
def test_work_that_is_out_is_not_taken_back(project, capsys, way_in):
    project.write("def train(job): return 1", budget=3, backend="inline")
    run, config = str(project.directory.path), str(project.folder / "search.toml")

    def ask():
        assert main(["ask", run, "--config", config]) == 0
        return json.loads(capsys.readouterr().out)

    assert main(["tell", run, ask()["job"], "1"]) == 0
    job = ask()
    Path(job["save_to"], "weights").write_text("trained")
    assert main([*way_in, run]) == 2 and "--lost" in capsys.readouterr().err
    assert Path(job["save_to"], "weights").exists() and main(["tell", run, job["job"], "1"]) == 0
    assert main([*way_in, run]) == 0
