"""The examples that move existing code to a search."""

import difflib
import shutil
import sqlite3
import subprocess
from contextlib import closing, suppress

import pytest
from harness import ROOT, wait_until

import evo

EXAMPLES = ROOT / "examples"


@pytest.mark.parametrize(
    "before", sorted(EXAMPLES.glob("*/before.py")), ids=lambda p: p.parent.name
)
def test_at_most_three_lines_differ_from_the_librarys_ordinary_use(before):
    after = next(p for name in ("train.py", "search.py") if (p := before.with_name(name)).exists())
    old, new = ([line for line in p.read_text().splitlines() if line] for p in (before, after))
    marks = [line[0] for line in difflib.ndiff(old, new)]
    assert 0 < max(marks.count("+"), marks.count("-")) <= 3


def jobs_begun(runs):
    for database in runs.glob("*/search.db"):
        with suppress(sqlite3.Error), closing(sqlite3.connect(database)) as db:
            return db.execute("SELECT count(*) FROM attempts").fetchone()[0]
    return 0


def run_with(budget):
    return ["evoladder", "run", "search.toml", "--workers", "1", "--budget", str(budget)]


# The bounds are what a model that has learnt nothing cannot reach.
@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "command", "has_learnt"),
    [
        ("lightning_module", run_with(4), lambda accuracy: accuracy > 0.8),
        ("transformers_trainer", run_with(2.5), lambda accuracy: accuracy > 0.55),
        ("lightgbm_train", run_with(6), lambda loss: loss < 0.3),
        ("xgboost_train", run_with(6), lambda rmse: rmse < 68),
        ("sklearn_search", ["python", "search.py"], lambda accuracy: accuracy > 0.9),
        ("unedited_script", run_with(2), lambda loss: loss < 1.5),
    ],
)
def test_it_resumes_after_a_kill(shell, tmp_path, name, command, has_learnt):
    leftovers = shutil.ignore_patterns("runs")
    shutil.copytree(EXAMPLES / name, tmp_path, dirs_exist_ok=True, ignore=leftovers)
    with subprocess.Popen(command) as search:
        try:
            wait_until(lambda: jobs_begun(tmp_path / "runs") > 3 or search.poll() is not None, 500)
        finally:
            search.kill()
    assert search.returncode == -9
    (directory,) = (tmp_path / "runs").iterdir()
    done = evo.load(directory).jobs.query("status == 'done'")
    shell(" ".join(command))
    run = evo.load(directory)
    assert (run.state, has_learnt(run.best.value)) == ("finished", True), run.best
    assert len(done) >= 3
    assert run.jobs.head(len(done))[["key", "value"]].equals(done[["key", "value"]])
    assert "failed" not in set(run.jobs.status)
    assert (run.jobs.from_epoch > 0).any() == (name != "sklearn_search")
