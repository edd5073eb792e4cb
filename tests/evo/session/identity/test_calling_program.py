"""A study has no evaluator, so the loop that tells its results stands for one."""

import runpy
import sys
import textwrap
from pathlib import Path

import pytest

import evo

OPENING = """
    import argparse, time
    import evo

    parser = argparse.ArgumentParser()
    parser.add_argument("--offset", type=float, default=0)
    parser.add_argument("--budget", type=int, default=2)
    args, began, seen = parser.parse_args(), time.time(), []
    space = {"x": {"low": 0.0, "high": 1.0}}

    def loss(job):
        return args.offset + job.config["x"]

    def opened():
        return evo.Study(space, direction="minimize", strategy="random", budget=args.budget)
"""
LOOPS = [
    """
    with evo.Study(space, direction="minimize", strategy="random", budget=args.budget) as study:
        scale = 1
        while not study.done:
            job = study.ask()
            seen.append(time.time() - began)
            study.tell(job, scale * loss(job))
    """,
    """
    scale = 1
    with opened() as study:
        for _ in range(args.budget):
            if job := study.ask():
                study.tell(job, scale * loss(job))
    """,
    """
    def drive(study, train, scale):
        while job := study.ask():
            study.tell(job, scale * train(job))

    scale = 1
    with opened() as study:
        drive(study, loss, scale)
    """,
]


@pytest.fixture
def run(search, monkeypatch):
    def call(text, *arguments):
        Path("tune.py").write_text(textwrap.dedent(text))
        monkeypatch.setattr(sys, "argv", ["tune.py", *arguments])
        runpy.run_path(str(Path("tune.py").absolute()), run_name="__main__")
        return evo.load("runs/search").spent

    return call


@pytest.mark.parametrize("loop", LOOPS)
def test_the_same_loop_goes_on_and_another_is_refused(run, loop):
    script = OPENING + loop
    assert run(script) == 2
    assert run(script + "print(study.best)  # A remark.", "--budget", "3") == 3
    assert run(script.replace("default=2", "default=4").replace("1.0", "2.0")) == 4
    for other, *arguments in [
        (script.replace("scale *", "scale +"),),
        (script.replace("scale = 1", "scale = 2"),),
        (script.replace("offset +", "offset -"),),
        (script, "--offset", "100"),
    ]:
        with pytest.raises(evo.InputError, match="has changed"):
            run(other.replace("1.0", "2.0"), *arguments)
    kept = script.replace("budget=args.budget", "budget=5, keep_results=True")
    assert run(kept.replace("1.0", "2.0"), "--offset", "1") == 5


def test_a_notebook_goes_on_by_hand_and_from_other_cells(search):
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    shell = InteractiveShell(config=Config(HistoryManager={"enabled": False}), ipython_dir=".")
    script = sys.modules["__main__"]
    space = {"x": {"low": 0.0, "high": 1.0}}
    opening = f"study = evo.Study({space}, direction='minimize', strategy='random')"
    loop = "for _ in range(2):\n    job = study.ask()\n    study.tell(job, loss(job))"

    def cells(*texts):
        for text in texts:
            shell.run_cell(text, silent=True).raise_error()

    try:
        cells("import evo\ndef loss(job): return 1", opening, "job = study.ask()")
        cells("study.tell(job, 0.3)", loop, "study.close()", opening, loop.replace("2", "3"))
        cells("study.close()", opening, "job = study.ask()\nstudy.tell(job, 0.4)", "study.close()")
        assert evo.load("runs/search").spent == 7
        with pytest.raises(evo.InputError, match="the code of loss"):
            cells("def loss(job): return 2", opening, loop)
    finally:
        shell.restore_sys_module_state()
        sys.modules["__main__"] = script


def test_a_search_changes_hands_only_with_the_same_function(search):
    def train(job):
        return job.config["x"]

    def by_hand(budget):
        how = {"metric": "loss", "direction": "minimize", "strategy": "random", "dir": "run"}
        with evo.Study({"x": {"low": 0.0, "high": 1.0}}, budget=budget, **how) as study:
            while job := study.ask():
                study.tell(job, train(job))

    by_hand(1)
    with pytest.raises(evo.InputError, match="the program that trains"):
        search(lambda job: 100)
    assert search(train).spent == 2
    by_hand(3)
