"""Bad input gets a short message and status 2, before any run directory is touched."""

import subprocess
import sys
from pathlib import Path

import pytest

from evaluators.errors import InputError
from evo.config.config import parse_config
from evo.config.files import read_config

SOUND = "def train(job): return 1"


@pytest.mark.parametrize(
    ("code", "changes", "cause"),
    [
        (SOUND, {"budgte": 3}, "search.budgte: unknown key. Did you mean 'budget'?"),
        (SOUND, {"budget": None}, "give a budget, a time, or both"),
        (None, {}, "there is no file"),
        ("import no_such_library", {}, "No module named 'no_such_library' (train.py, line 3)"),
        ("def train(job:", {}, "SyntaxError"),
        ("def trian(job): pass", {}, "Did you mean 'trian'?"),
        ("os.abort()", {}, "SIGABRT"),
        (SOUND, {"extra": "[[search.start]]\nx = 7.0"}, "search.start, candidate 1"),
        (SOUND, {"extra": "proxies\xa0= 1"}, r"'proxies\xa0= 1'"),
        (SOUND, {"backend": "task"}, "needs an `async def`"),
        (None, {"evaluator": 'table = "absent.csv"', "genes": ""}, "absent.csv"),
    ],
)
def test_a_search_that_cannot_start_names_the_cause(project, code, changes, cause):
    assert cause in project.write(code, **{"budget": 1} | changes).refusal()
    assert not project.directory.path.exists()


def test_missing_files_and_bad_flags(project):
    project.write(SOUND, budget=1)
    assert "cannot read absent.toml" in project.refusal("run", "absent.toml")
    assert "no search in" in project.refusal("status", "absent")
    assert "no search in" in project.refusal("resume", "train.py")
    assert "Did you mean 'ladder'?" in project.refusal("run", "search.toml", "--strategy", "lader")
    assert "no duration" in project.refusal("run", "search.toml", "--time", "soon")
    assert "cannot write to" in project.refusal("run", "search.toml", "--dir", "train.py")


def test_every_error_is_listed_at_once_with_its_key():
    data = {
        "search": {"direction": "maximise", "budget": -1, "rungs": [3, 1]},
        "space": {"genes": {"lr": {"low": 1, "hihg": 2}}},
        "evaluator": {"function": "train.py", "workers": 2},
        "constraint": {},
        "options": {"rea": {"populaton": 5}},
    }
    with pytest.raises(InputError) as refusal:
        parse_config(data, Path(), "search.toml")
    for problem in (
        "search.direction: must be 'maximize' or 'minimize', not 'maximise'. Did you mean",
        "search.budget: must be greater than 0",
        "search.rungs: they must rise",
        "space.genes.lr.hihg: unknown key. Did you mean 'high'?",
        "evaluator.function: 'train.py' should look like",
        "evaluator.workers: unknown key. It belongs under [search].",
        "constraint: unknown table. Did you mean 'constraints'?",
        "options.rea.populaton: unknown key. Did you mean 'population'?",
    ):
        assert problem in str(refusal.value)


@pytest.mark.parametrize(
    ("typed", "seconds"), [("8h", 28800), ("1h 30m", 5400), ("1.5D", 129600), ("90", 90), (45, 45)]
)
def test_durations(project, typed, seconds):
    project.write(time=typed)
    assert read_config(project.folder / "search.toml").search.time == seconds


def test_a_config_saved_on_windows_reads_as_a_clean_one(project):
    path = project.write(budget=3).folder / "search.toml"
    clean, text = read_config(path), path.read_text()
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert read_config(path) == clean
    path.write_text(text, encoding="utf-16")
    with pytest.raises(InputError, match="Save it as UTF-8"):
        read_config(path)


def test_the_users_file_may_be_named_evaluators_but_a_script_beside_it_is_told(project):
    (project.folder / "evaluators.py").write_text(SOUND)
    project.write(evaluator='function = "evaluators.py:train"', budget=1).run()
    assert project.status().best.value == 1
    script = subprocess.run(
        [sys.executable, "-c", "import evo"], cwd=project.folder, capture_output=True, text=True
    )
    assert "evaluators.py shadows evoladder's own `evaluators` package" in script.stderr
