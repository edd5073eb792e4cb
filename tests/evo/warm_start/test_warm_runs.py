"""Warm starts as users make them: from the command line and from Python, and on a resume."""

import shlex
import shutil
from pathlib import Path

import pytest
from harness import write_curves_table

import evo
from evaluators import from_optuna
from evaluators.errors import InputError
from evo.cli.main import main
from evo.config.sections import SourceSettings
from evo.core.objectives import Objectives
from evo.reports.record import advisers, read_record
from evo.store.directory import RunDirectory
from evo.store.reading import read_status
from evo.warm_start.reading import read_sources

X = {"x": {"low": 0.0, "high": 1.0}}
QUIETLY = {"backend": "inline", "progress": False}
LOSS = {"metric": "loss", "direction": "minimize", **QUIETLY}


def train(job):
    x = job.config["x"]
    if x > 0.9:
        raise ArithmeticError("diverged")
    for epoch in job.epochs:
        job.report(epoch, loss=abs(x - 0.2) + 1 / epoch, acc=x, test_acc=-x)


def record(name):
    return read_record(RunDirectory.at(name))


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder, start = tmp_path_factory.mktemp("first"), [{"x": x} for x in (0.2, 0.85, 0.95)]
    evo.search(X, train, dir=folder, epochs=9, budget=7, strategy="random", start=start, **LOSS)
    return folder


@pytest.fixture(autouse=True)
def old(first, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Path(shutil.copytree(first, "old"))


def test_a_run_advises_by_our_metric_if_it_recorded_that_and_its_failures_come_last():
    def ranked(metric, direction):
        (source,) = read_sources(SourceSettings(path="old"), Path(), Objectives(metric, direction))
        return [config["x"] for config in source.configs]

    by_its_own = ranked("error", "maximize")
    assert by_its_own[0] == 0.2 and by_its_own[-1] > 0.9
    assert ranked("loss", "maximize")[0] > 0.5  # as after mending a slip in the direction
    assert 0.85 <= ranked("acc", "maximize")[0] <= 0.9


def test_old_results_are_only_advice_and_the_run_resumes_without_them(old):
    def worse(job):
        return 100 - abs(job.config["x"] - 0.2)

    space = {"x": {"low": 0.1, "high": 0.6}, "new": {"choices": ["a", "b"], "near": "b"}}
    keys = {"dir": "new", "direction": "maximize", **QUIETLY}
    run = evo.search(space, worse, warm_start=old, budget=2, **keys)
    earliest = record("new").history.candidates[0].config
    assert abs(earliest["x"] - 0.2) < 0.1 and earliest["new"] == "b"
    assert run.best.value > 99 and read_status(RunDirectory.at("new")).spent == 2
    assert len(record("new").history.candidates) == 2

    shutil.rmtree(old)
    evo.search(space, worse, warm_start=[old], budget=4, **keys)
    evo.search(space, worse, budget=6, **keys)
    found = {adviser.name: adviser for adviser in advisers(record("new"))}
    assert found.keys() == {"old", "near"} and found["old"].trust > 0
    assert main(["report", "new"]) == 0
    assert "Which advice earned trust" in Path("report.html").read_text()

    evo.search(space, worse, warm_start=[], budget=8, **keys)
    assert [adviser.name for adviser in advisers(record("new"))] == ["near"]


@pytest.mark.parametrize(
    ("genes", "source", "complaint"),
    [
        ({"y": X["x"], "z": X["x"]}, "old", r"shares no gene.*\n.*genes: x\n.*search's: y, z$"),
        ({"x": {"choices": ["a", "b"]}}, "old", "none with a value that fits"),
        (X, "olf", "olf: cannot read"),
        (X, "old/logs", "no search.db"),
        (X, "postgresql://host/db", "only files are read"),
        (X, {"path": "old", "metric": "test_acc"}, "may not select on a test metric"),
        (X, {"path": "old", "study": "a"}, "no study to choose"),
        (X, {"pth": "old"}, "Did you mean 'path'"),
        ({"x": {"near": 0.5}}, "old", "near goes with choices, or low and high"),
    ],
)
def test_a_useless_source_is_refused_before_anything_is_written(genes, source, complaint):
    with pytest.raises(InputError, match=complaint):
        evo.search(genes, train, dir="new", warm_start=[source], budget=1, **LOSS)
    assert not Path("new").exists()


@pytest.mark.parametrize("cell", ["25%", "(0.25)", "0.25-"])
def test_a_number_that_cannot_be_read_is_named(cell):
    Path("old.csv").write_text(f"gene:x,loss@1\n0.5,1\n{cell},2\nauto,3\n")
    with pytest.raises(InputError, match=r"its gene 'x' has '.*25.*Save numbers plainly"):
        evo.search(X, train, dir="new", warm_start="old.csv", budget=1, **LOSS)


def test_a_search_may_start_anew_from_its_own_directory_but_not_resume_from_it():
    keys = {"dir": "old", "warm_start": "old", "strategy": "ladder", "budget": 1, **LOSS}
    with pytest.raises(InputError, match="this search's own directory"):
        evo.search(X, train, **keys)
    evo.search(X, train, fresh=True, **keys)
    assert [adviser.name for adviser in advisers(record("old"))] == ["old"]


def test_a_changed_search_from_python_is_told_the_arguments(old):
    restart_advice = f'dir="{old.resolve()}-2" and warm_start=\\["{old.resolve()}"\\]'
    with pytest.raises(InputError, match=restart_advice):
        evo.search(X, train, dir="old", epochs=3, budget=9, strategy="random", **LOSS)


@pytest.mark.parametrize("again", ["run 'my project/s.toml' --dir a --budget 3", "resume a"])
def test_the_command_that_a_refused_resume_gives_starts_a_warm_search(capsys, again):
    Path("my project").mkdir()
    write_curves_table(Path("my project/t.csv"))
    Path("my project/s.toml").write_text(
        '[search]\nmetric = "loss"\ndirection = "minimize"\n[evaluator]\ntable = "t.csv"'
    )
    assert main(["run", "my project/s.toml", "--dir", "a", "--budget", "1.5"]) == 0
    write_curves_table(Path("my project/t.csv"), rows=120)
    assert main(shlex.split(again)) == 2
    program, *arguments = shlex.split(capsys.readouterr().err.splitlines()[-1])
    assert program == "evoladder" and main(arguments) == 0
    assert [adviser.name for adviser in advisers(record("a-2"))] == ["../a"]
    assert read_status(RunDirectory.at("a-2")).budget == (3 if "budget" in again else 1.5)


def test_an_objective_that_names_its_own_genes_is_advised_once_they_are_known(caplog):
    def objective(trial):
        return abs(trial.suggest_float("x", 0, 1) - 0.2)

    Path("other.csv").write_text("gene:y,loss@1\n1,1\n2,2\n")
    sources = ["old", "other.csv"]
    evo.search(None, from_optuna(objective), dir="new", warm_start=sources, budget=6, **LOSS)
    assert [a.name for a in advisers(record("new")) if a.trust is not None] == ["old"]
    assert caplog.text.count("other.csv: it shares no gene") == 1


def test_a_run_gives_the_direction_of_each_of_its_objectives():
    def trading(job):
        return {"gain": job.config["x"], "waste": job.config["x"], "other": 0}

    objectives = {"gain": "maximize", "waste": "minimize"}
    keys = {"objectives": objectives, "strategy": "random", "budget": 4, **QUIETLY}
    run, ours = evo.search(X, trading, dir="two", **keys), Objectives("score", "maximize")
    (source,) = read_sources(SourceSettings(path="two", metric="waste"), Path(), ours)
    assert [config["x"] for config in source.configs] == sorted(run.candidates.x)
    with pytest.raises(InputError, match='metric = "other", direction = '):
        read_sources(SourceSettings(path="two", metric="other"), Path(), ours)


def test_with_several_objectives_advice_is_about_the_first():
    objectives = {"loss": "minimize", "acc": "maximize"}
    evo.search(X, train, dir="new", objectives=objectives, warm_start="old", budget=6, **QUIETLY)
    (adviser,) = advisers(record("new"))
    assert adviser.correlation > 0.5


def test_a_warm_search_that_is_killed_in_its_first_job_goes_on_without_its_source(project, old):
    code = """
        def train(job):
            if Path("old").exists():
                Path("began").touch()
                time.sleep(600)
            return abs(job.config["x"] - 0.2)
    """
    project.write(code, strategy="ladder", budget=6, warm_start="old")
    search = project.start()
    project.wait_for_file("began")
    search.kill()
    search.wait()
    shutil.rmtree(old)
    project.run()
    assert len(project.trainings("done")) == 6
    (adviser,) = advisers(record("run"))
    assert adviser.name == "old" and adviser.trust is not None
