"""A worker has the script's arguments, logging and classes, and nothing of the job before."""

import logging
import os
import subprocess
import sys
import textwrap
import threading
import time
import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import evo
from evaluators.errors import ContractError
from evo.backends import packing

SCRIPT = """
    import dataclasses, logging, multiprocessing, pickle
    import evo, options

    logging.basicConfig(level=logging.INFO, filename="mine.log", format="%(name)s: %(message)s")
    logging.getLogger("chatty").setLevel(logging.ERROR)

    @dataclasses.dataclass
    class Net:
        steps: int

    class Vocabulary:
        size = 100

    def double(number):
        return 2 * number

    def train(job):
        logging.getLogger("chatty").warning("hush")
        logging.getLogger("fit").info("epoch %d", job.epochs[0])
        options.log.info("from the helper")
        assert pickle.loads(pickle.dumps(Net(3))) == Net(3)
        with open("words.pickle", "rb") as file, multiprocessing.get_context("fork").Pool(1) as p:
            return options.args.offset + pickle.load(file).size + p.apply(double, [10])

    with open("words.pickle", "wb") as file:
        pickle.dump(Vocabulary(), file)
    genes = {"x": {"low": 0.0, "high": 1.0}}
    evo.search(genes, train, direction="minimize", strategy="random", budget=1, workers=1)
"""
OPTIONS = """
    import argparse, logging

    parser = argparse.ArgumentParser()
    parser.add_argument("--offset", type=int, default=1)
    args = parser.parse_args()
    log = logging.getLogger("helper")
    log.addHandler(logging.FileHandler("helper.log"))

    def train(job):
        return args.offset
"""


def test_a_script_keeps_its_arguments_logging_and_classes(tmp_path):
    (tmp_path / "tune.py").write_text(textwrap.dedent(SCRIPT))
    (tmp_path / "options.py").write_text(textwrap.dedent(OPTIONS))
    subprocess.run([sys.executable, "tune.py", "--offset", "5"], cwd=tmp_path, check=True)
    assert evo.load(tmp_path / "runs/search").best.value == 125
    assert (tmp_path / "mine.log").read_text() == "fit: epoch 1\nhelper: from the helper\n"
    assert (tmp_path / "helper.log").read_text() == "from the helper\n"
    assert (tmp_path / "runs/search/logs/worker-0.log").read_text().count("epoch 1") == 1


def test_a_search_may_run_in_a_child_that_multiprocessing_has_spawned(tmp_path):
    script = """
        import multiprocessing, pickle, evo

        class Net:
            loss = 7

        def train(job):
            return pickle.loads(pickle.dumps(Net())).loss

        def tune():
            genes = {"x": {"low": 0.0, "high": 1.0}}
            evo.search(genes, train, direction="minimize", strategy="random", budget=1, workers=1)

        if __name__ == "__main__":
            multiprocessing.get_context("spawn").Process(target=tune).start()
    """
    (tmp_path / "tune.py").write_text(textwrap.dedent(script))
    subprocess.run([sys.executable, "tune.py"], cwd=tmp_path, check=True)
    assert evo.load(tmp_path / "runs/search").best.value == 7


def test_a_file_that_refuses_the_programs_arguments_still_loads(search, monkeypatch):
    Path("options.py").write_text(textwrap.dedent(OPTIONS))
    monkeypatch.setattr(sys, "argv", ["tune.py", "--meant-for-the-script"])
    assert search("options.py:train").best.value == 1


def test_a_file_that_refuses_only_some_of_the_arguments_does_not_lose_its_own(search, monkeypatch):
    Path("options.py").write_text(textwrap.dedent(OPTIONS))
    monkeypatch.setattr(sys, "argv", ["tune.py", "--offset", "7", "--meant-for-the-script"])
    with pytest.raises(evo.InputError, match="parse_known_args"):
        search("options.py:train")


def test_each_warning_is_shown_once_and_through_the_scripts_filters(search, caplog):
    def train(job):
        warnings.warn(f"no convergence at {job.config['x']}", RuntimeWarning, stacklevel=1)
        warnings.warn("old news", FutureWarning, stacklevel=1)
        logging.getLogger("evoladder.job").warning("a remark of ours")
        return job.config["x"]

    with warnings.catch_warnings(record=True) as shown:
        warnings.simplefilter("always")
        warnings.filterwarnings("ignore", "old")
        search(train, budget=4, recycle_jobs=2)
    ours = [w.category for w in shown if w.filename == __file__]
    assert ours == [RuntimeWarning]
    assert caplog.text.count("a remark of ours") == 1


def test_a_warning_that_the_script_turns_into_an_error_fails_the_job(search):
    with warnings.catch_warnings(), pytest.raises(evo.SearchFailed, match="RuntimeWarning: log"):
        warnings.filterwarnings("error", "log", RuntimeWarning)
        search(lambda job: warnings.warn("log of 0", RuntimeWarning, stacklevel=1) or 1, budget=1)


def test_an_async_evaluator_is_warned_once_too(search, caplog):
    async def train(job):
        logging.getLogger("evoladder.job").warning("a remark of ours")
        return job.config["x"]

    search(train, budget=3)
    assert caplog.text.count("a remark of ours") == 1
    assert not logging.getLogger("evoladder.job").filters


class Holder:
    def __init__(self, held):
        self.parts = {"whole": self, "io": [0, held]}

    def __call__(self, job):
        return self.parts


def through_a_helper(held):
    def helper(depth):
        return helper(depth - 1) if depth else held

    return lambda job: helper(3)


@pytest.mark.parametrize(
    ("wrap", "name"),
    [
        (through_a_helper, "`held`, which through_a_helper.<locals>.helper uses"),
        (lambda held: partial(print, rows=held), "`rows`, which the partial of print uses"),
        (Holder, "`self.parts['io'][1]`, which Holder uses"),
        (lambda held: Holder(held).__call__, "`self.parts['io'][1]`"),
    ],
)
@pytest.mark.parametrize(
    ("make", "why"),
    [
        (threading.Lock, "is a lock"),
        (lambda: (n for n in "ab"), "is a generator"),
        (lambda: np.zeros((500, 500)).T, "takes 0.002 GB"),
    ],
)
def test_what_cannot_be_sent_is_named(search, monkeypatch, wrap, name, make, why):
    monkeypatch.setattr(packing, "MOST_BYTES", 1_000_000)
    with pytest.raises(evo.InputError) as raised:
        search(wrap(make()))
    assert name in str(raised.value)
    assert why in str(raised.value)


def test_a_closure_over_the_real_limit_is_refused_without_being_copied(search):
    images = np.zeros(2_200_000_000, np.uint8)  # its pages are never touched
    with pytest.raises(evo.InputError, match=r"`images`.* takes 2.2 GB"):
        search(lambda job: images[0])


@pytest.mark.parametrize("backend", ["process", "task"])
def test_what_a_job_leaves_behind_never_reaches_the_next(search, tmp_path, backend, caplog):
    def wait_for(name):
        while not (tmp_path / name).exists():
            time.sleep(0.005)

    def straggle(job):
        with job.save() as folder:
            (tmp_path / "saving").touch()
            wait_for("second")
        job.report(1, loss=-100)
        job.finish()
        try:
            with suppress(ContractError), job.save() as folder:
                (folder / "owner").write_text("late")
        finally:
            (tmp_path / "over").touch()

    async def train(job):
        assert Path.cwd() == tmp_path
        job.report(1, loss=job.config["x"])
        with job.save() as folder:
            (folder / "owner").write_text(job.key)
        if job.config["x"] == 0.5:
            threading.Thread(target=straggle, args=[job]).start()
            wait_for("saving")
            os.chdir("/")
        else:
            (tmp_path / "second").touch()
            wait_for("over")

    run = search(train, backend=backend, start=[{"x": 0.5}, {"x": 0.25}])
    assert list(run.jobs["value"]) == [0.5, 0.25]
    assert (run.best.checkpoint / "owner").read_text() == run.best.key
    assert caplog.text.count("after its evaluator had returned") == 1
