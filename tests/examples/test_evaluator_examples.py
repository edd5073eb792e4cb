"""The examples and `init`'s files run as they are written."""

import json
import re
import shutil

import pytest
from harness import ROOT

from evo.cli.main import main


@pytest.fixture
def example(tmp_path):
    def copy(name):
        leftovers = shutil.ignore_patterns("runs", "*.csv")
        shutil.copytree(ROOT / "examples" / name, tmp_path, dirs_exist_ok=True, ignore=leftovers)

    return copy


@pytest.fixture
def finished(shell):
    def best_and_attempts(name="search"):
        status = json.loads(shell(f"evoladder status runs/{name} --json"))
        attempts = json.loads(shell(f"evoladder export runs/{name} --format json"))
        assert status["state"] == "finished"
        assert {attempt["status"] for attempt in attempts} - {"rejected"} == {"done"}
        return status["best"], attempts

    return best_and_attempts


def test_table(example, shell, finished):
    example("table")
    shell("python sweep.py")
    assert "The table opens" in shell("evoladder check search.toml")
    shell("evoladder run search.toml")
    assert finished()[0]["value"] > 0.8


# The bounds are what a model that has learnt nothing cannot reach.
@pytest.mark.parametrize(
    ("name", "has_learnt"),
    [
        ("pytorch_loop", lambda accuracy: accuracy > 0.8),
        ("sklearn_model", lambda rmse: rmse < 65),
        ("command", lambda loss: loss < 0.4),
    ],
)
def test_an_evaluator_that_resumes(example, shell, finished, name, has_learnt, tmp_path):
    example(name)
    if name == "pytorch_loop":  # the inline backend spares it a worker's import of torch
        config = tmp_path / "search.toml"
        config.write_text(config.read_text().replace("[search]", '[search]\nbackend = "inline"'))
    verdict = shell("evoladder check search.toml")
    assert "keeps the contract" in verdict
    assert "could not be verified" not in verdict
    shell("evoladder run search.toml --budget 4 --workers 1")
    best, attempts = finished()
    assert has_learnt(best["value"])
    assert any(attempt["from_epoch"] > 0 for attempt in attempts)


def test_async_server(example, shell, finished):
    example("async_server")
    assert "Best accuracy" in shell("python search.py")
    best, attempts = finished("svm")
    assert best["value"] > 0.8
    assert len(attempts) == 16


def test_inits_files_run_as_they_are(shell, finished):
    next_steps = re.findall(r"^  (evoladder .*?) +#", shell("evoladder init 'my search'"), re.M)
    run, check = next_steps
    assert shell(check).splitlines()[1:] == ["The evaluator keeps the contract."]
    shell(f"{run} --budget 3 --workers 1")
    assert finished()[0]["value"] < 1


@pytest.mark.parametrize("name", ["search.toml", "train.py"])
def test_init_overwrites_nothing(tmp_path, capsys, name):
    (tmp_path / name).write_text("mine")
    assert main(["init", str(tmp_path)]) == 2
    assert name in capsys.readouterr().err
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "mine"}


def test_check_fails_a_broken_evaluator_and_writes_nothing(example, tmp_path, capsys, shell):
    example("command")
    script = tmp_path / "train.py"
    script.write_text(script.read_text().replace('if job["checkpoint"]:', "if False:"))
    assert main(["check", "search.toml"]) == 1
    assert "Resumed after epoch 1, val_loss ends at" in capsys.readouterr().err
    assert {path.name for path in tmp_path.iterdir()} == {"search.toml", "train.py"}
