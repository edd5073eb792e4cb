"""What the release of format 3 stored by each way in, and its manual's programs, keep working."""

import csv
import io
import json
import lzma
import os
import re
import shlex
import sqlite3
import subprocess
import sys
import tarfile
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest

import evo
from evo.cli.main import main

ARCHIVE = lzma.decompress(Path(__file__).with_name("format-3.tar.xz").read_bytes())
RECORDED_IN = "/tmp/evoladder/projects"
with tarfile.open(fileobj=io.BytesIO(ARCHIVE)) as archive:
    NAMES = archive.getnames()
    MANUAL = json.load(archive.extractfile("manual.json"))
RUNS = sorted(name.partition("/")[0] for name in NAMES if name.endswith("/command.json"))
MODELS = sorted(name.partition("/")[0] for name in NAMES if name.endswith("/predictions.csv"))


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.fixture
def enter(tmp_path, monkeypatch):
    """Unpack a folder of the archive and work in it, as a user with this Python activated."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)

    def unpack(name):
        with tarfile.open(fileobj=io.BytesIO(ARCHIVE)) as archive:
            members = [m for m in archive if m.name.startswith(f"{name}/")]
            archive.extractall(tmp_path, members, filter="data")
        monkeypatch.chdir(tmp_path / name)

    return unpack


@pytest.fixture
def evoladder(capsys):
    def output(*words):
        capsys.readouterr()
        status, (out, err) = main([*map(str, words)]), capsys.readouterr()
        assert status == 0, err
        return out

    return output


def shell(*words):
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def said(file):
    return json.loads(Path(file).read_text())


def the_run():
    (database,) = Path("run").glob("**/search.db")
    return database.parent


def assert_holds(now, then):
    """A later release may add fields. A checkpoint is the same wherever the directory lies."""
    if isinstance(then, dict):
        if now.get("best_epoch"):  # that release gave the last epoch's loss beside the best's value
            then = then | {"loss": then["value"]}
        for name, value in then.items():
            if name == "checkpoint" and value and not value.endswith(f"-epoch{then['epoch']}"):
                assert now[name] is None  # that release offered the weights of another epoch
            elif name == "checkpoint" and value:
                assert Path(now[name]).name == Path(value).name and Path(now[name]).is_dir()
            else:
                assert_holds(now[name], value)
    elif isinstance(then, list):
        for ours, theirs in zip(now, then, strict=True):
            assert_holds(ours, theirs)
    else:
        assert now == then


def assert_predicts_as_it_did(evoladder, model):
    has_probabilities = "probability" in Path("predictions.csv").read_text()
    now = evoladder("predict", model, "new", *["--probabilities"] * has_probabilities)
    pd.testing.assert_frame_equal(
        pd.read_csv(io.StringIO(now)), pd.read_csv("predictions.csv"), atol=2e-4, rtol=1e-4
    )


@pytest.mark.parametrize("name", RUNS)
def test_a_directory_opens_as_it_did(name, enter, evoladder):
    enter(name)
    path, status = the_run(), said("status.json")
    del status["recommended"], status["notes"]  # advice, which a later release may improve
    assert_holds(json.loads(evoladder("status", path, "--json")), status)
    assert_holds(json.loads(evoladder("export", path, "--format", "json")), said("export.json"))
    run = evo.load(path)
    assert [member.key for member in run.front] == [member["key"] for member in status["front"]]
    for frame, file in ((run.candidates, "candidates.csv"), (run.curves, "curves-frame.csv")):
        now, then = pd.read_csv(io.StringIO(frame.to_csv(index=False))), pd.read_csv(file)
        pd.testing.assert_frame_equal(now[then.columns], then)
    evoladder("report", path, "--out", "report.html")


def move_the_data(name):
    """`fit` names its data by an absolute path, which was another when it was recorded."""
    then, now = f"{RECORDED_IN}/{name}", str(Path.cwd())
    for file in [*Path("run").glob("*.toml"), *Path("run").glob("fit/*.json")]:
        file.write_text(file.read_text().replace(then, now))
    with closing(sqlite3.connect("run/search.db")) as db, db:
        db.execute("UPDATE search SET value = replace(value, ?, ?)", (then, now))


def is_quick(name):
    return name.endswith("-killed") and not name.startswith(("fit", "csv", "scikit_", "warm"))


@pytest.mark.parametrize("name", [name if is_quick(name) else slow(name) for name in RUNS])
def test_the_same_command_resumes_it(name, enter, evoladder):
    """One that had finished gets a larger budget. `fit` has none, and gets another --out."""
    enter(name)
    if name.startswith("fit"):
        move_the_data(name)
    command, budget = said("command.json"), 6 if name.endswith("-finished") else 4
    for file in Path().glob("search.*"):
        file.write_text(re.sub(r"(budget ?= ?)4", rf"\g<1>{budget}", file.read_text()))
    shell(sys.executable, *("again" if word == "model" else word for word in command))

    records = json.loads(evoladder("export", the_run(), "--format", "json"))
    by_attempt = {(record["job"], record["attempt"]): record for record in records}
    for record in said("export.json"):
        if record["status"] == "done":
            record.pop("front", None)
            assert_holds(by_attempt[record["job"], record["attempt"]], record)
    assert [record["error"] for record in records if record["status"] == "failed"] == []
    run = evo.load(the_run())
    if name.startswith("fit"):
        answers = csv.DictReader(io.StringIO(evoladder("predict", "again", "new")))
        assert [row["class"] in ("row", "column") for row in answers] == [True] * 4
    else:
        assert run.state == "finished" and run.best
        assert said("status.json")["spent"] < run.spent >= budget - 1e-6


@pytest.mark.parametrize("name", MODELS)
def test_an_exported_model_predicts_as_it_did(name, enter, evoladder):
    enter(name)
    assert_predicts_as_it_did(evoladder, "model")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["images-finished", "csv-finished"])
def test_its_best_is_exported_as_it_was(name, enter, evoladder):
    enter(name)
    shell("evoladder", "model", "run", "--out", "again")
    assert_predicts_as_it_did(evoladder, "again")


def blocks(page, language):
    return [text for kind, text in MANUAL[page] if kind == language]


@pytest.mark.parametrize(
    "page",
    ["ask-and-tell", "first-search", "objectives", "scikit-learn", "stop-or-go", "strategies"],
)
def test_a_pages_program_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (program,) = blocks(page, "python")
    exec(program, {"__name__": "page"})
    if page == "stop-or-go":
        exec(*blocks("results", "python"), {})
    assert all(evo.load(path).state == "finished" for path in Path().glob("runs/*"))


@pytest.mark.slow
@pytest.mark.parametrize("page", ["first-search", "evaluators"])
def test_a_pages_commands_run(page, enter):
    for language, text in MANUAL[page]:
        if language == "sh":
            shell("sh", "-ec", text)
        elif text.startswith("# "):
            Path(text.splitlines()[0].removeprefix("# ")).write_text(text)
    assert {evo.load(path).state for path in Path().glob("runs/*")} == {"finished"}


def run_with(budget):
    return f"evoladder run search.toml --workers 1 --budget {budget}"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "lines"),
    {
        "async_server": ["python search.py"],
        "command": [run_with(3)],
        "images": ["python draw.py", run_with(1), "evoladder run own_model.toml --budget 1"],
        "lightgbm_train": [run_with(3)],
        "lightning_module": [run_with(2)],
        "optuna_objective": ["python tune.py"],
        "own_strategy": ["python halving.py", run_with(3)],
        "pytorch_loop": [run_with(2)],
        "signals": ["python record.py", run_with(1)],
        "sklearn_model": [run_with(3)],
        "sklearn_search": ["python search.py"],
        "table": ["python sweep.py", run_with(3)],
        "trade_off": [run_with(1)],
        "transformers_trainer": [run_with(1)],
        "unedited_script": [run_with(2)],
        "xgboost_train": [run_with(3)],
    }.items(),
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_example_runs(name, lines, enter):
    enter(f"examples/{name}")
    for line in lines:
        shell(*shlex.split(line))
    runs = [evo.load(path.parent) for path in Path("runs").glob("**/search.db")]
    assert runs and all(run.state == "finished" and run.best for run in runs)
