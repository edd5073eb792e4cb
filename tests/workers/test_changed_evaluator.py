"""An old directory never answers a changed evaluator in silence, and raises no false alarm."""

import logging
import sqlite3
import sys
import threading
from contextlib import closing
from functools import partial
from pathlib import Path

import anyio
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import evo


@pytest.fixture
def said(search, caplog):
    """Search, and give its warnings."""

    def call(evaluator, *space, **settings):
        caplog.clear()
        with caplog.at_level(logging.WARNING):
            search(evaluator, *space, **settings)
        return caplog.text

    return call


async def penalised(job, penalty=0):
    return job.config["x"] + np.sum(penalty)


def test_a_change_is_named_for_as_long_as_its_results_count(said):
    assert not said(partial(penalised, penalty=1))
    assert not said(partial(penalised, penalty=1), budget=3)
    assert "penalty was 1 and is 2. 3 of this search's 3" in said(partial(penalised, penalty=2))
    assert not said(partial(penalised, penalty=1)), "the other one gave no result"
    assert said(partial(penalised, penalty=2), budget=5)
    assert "3 of this search's 5" in said(partial(penalised, penalty=2), budget=5)
    assert "2 of this search's 5" in said(partial(penalised, penalty=1), budget=5)
    assert "has changed" in said(penalised)
    assert "has changed" not in said(penalised, fresh=True)


def test_a_data_set_in_a_closure_counts(said):
    def on(rows):
        return lambda job: rows.mean()

    assert not said(on(np.arange(9.0)))
    assert "changed: rows." in said(on(np.arange(9.0) + 1))


def test_its_file_and_its_data_count_but_not_its_comments_or_its_own_output(project):
    code = """
        def train(job):
            with open("trace.txt", "a") as trace:
                trace.write(job.key)
            return float(Path("rows.csv").read_text()) + 1
    """
    (project.folder / "rows.csv").write_text("1")
    (project.folder / "trace.txt").touch()
    project.write(code, budget=1).run()
    assert not project.write(code + "    # a comment", budget=2).run().stderr.count("changed")
    (project.folder / "rows.csv").write_text("2")
    message = project.write(code.replace("+ 1", "+ 2"), budget=2).run().stderr
    assert "changed: the content of rows.csv, the code of train, the code of train.py." in message


def test_a_file_that_runs_in_this_process_is_imported_anew_once_edited(search):
    for value in (1, 2):
        Path("edited.py").write_text(f"async def train(job): return {value}")
        assert search("edited.py:train", backend="task", fresh=True).best.value == value


def test_mending_an_evaluator_that_gave_no_result_is_no_change(said):
    async def divide(job, by):
        return 1 / by

    with pytest.raises(evo.SearchFailed):
        said(partial(divide, by=0))
    assert not said(partial(divide, by=1))


def test_a_directory_that_has_no_record_of_its_evaluator_resumes_and_gains_one(said):
    said(partial(penalised, penalty=1))
    with closing(sqlite3.connect("run/search.db")) as db, db:
        assert db.execute("DELETE FROM search WHERE name = 'evaluator_versions'").rowcount
    assert not said(partial(penalised, penalty=1))
    assert "2 of this search's 2" in said(partial(penalised, penalty=2))


def test_a_setting_that_the_script_made_in_a_module_is_named(said, monkeypatch, tmp_path):
    Path("tuned.py").write_text("RATE = 1\ndef train(job): return RATE")
    monkeypatch.syspath_prepend(tmp_path)
    import tuned

    monkeypatch.setitem(sys.modules, "tuned", sys.modules.pop("tuned"))
    tuned.RATE = 5
    assert "RATE is 5 here and 1 there" in said(tuned.train)


def test_notes_on_genes_and_on_test_metrics_are_shown(said):
    async def train(job):
        return {"Test/loss": 1, "accTest": 1}

    space, bounds = {"dropout": {"low": 0, "high": 1}}, {"accTest": {"min": 0}}
    warnings = said(train, space, metric="Test/loss", constraints=bounds)
    assert "'dropout' takes only the integers 0 and 1" in warnings
    assert "'Test/loss' looks like" in warnings and "'accTest' looks like" in warnings
    assert evo.load("run").best


def test_no_code_of_the_users_sees_a_limit_on_blas(search):
    seen, is_over = set(), threading.Event()

    def look(*arguments):
        seen.update(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")

    async def evaluate(job):
        look()
        return 1

    def beside():
        while not is_over.wait(0.05):
            look()

    def slow(job):
        anyio.run(anyio.sleep, 0.2)
        return 1

    search(evaluate, dir="loads every library")
    with threadpool_limits(2, "blas"):
        seen.clear()
        search(evaluate, dir="async")
        search(slow, dir="callback", callbacks=[look], budget=1)
        (thread := threading.Thread(target=beside)).start()
        search(slow, dir="thread", budget=1)
        is_over.set()
        thread.join()
    assert seen == {2}
