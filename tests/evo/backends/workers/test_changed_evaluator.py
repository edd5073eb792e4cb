"""What a search tells its user, and what it leaves alone in the user's process."""

import logging
import threading
from pathlib import Path

import anyio
import pytest
from threadpoolctl import threadpool_info, threadpool_limits


@pytest.fixture
def said(search, caplog):
    """Search, and give its warnings."""

    def call(evaluator, *space, **settings):
        caplog.clear()
        with caplog.at_level(logging.WARNING):
            search(evaluator, *space, **settings)
        return caplog.text

    return call


def test_a_file_that_runs_in_this_process_is_imported_anew_once_edited(search):
    for value in (1, 2):
        Path("edited.py").write_text(f"async def train(job): return {value}")
        assert search("edited.py:train", backend="task", fresh=True).best.value == value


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
