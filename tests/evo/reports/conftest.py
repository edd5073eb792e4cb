"""Run directories that the tests of reports share, and only read."""

import functools
import random

import pytest
from reports_support import always_fail, report, scores, search

import evo
from benchmarks.report import large_search


@pytest.fixture(scope="session")
def ladder_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ladder") / "<b>run"
    return search(folder, strategy="ladder", budget=25, proxies=scores, max_failures=50)


@pytest.fixture(scope="session")
def table_run(tmp_path_factory):
    """Unlike a search on workers, it is the same every time."""
    table, rng = tmp_path_factory.mktemp("table") / "table.csv", random.Random(0)
    lines = ["gene:x,proxy:knows,proxy:noise,val_loss@1,val_loss@3,val_loss@9"]
    for _ in range(400):
        final = rng.random()
        lines.append(f"{rng.random()},{-final},{rng.random()},{final + 2},{final + 1},{final}")
    table.write_text("\n".join(lines))
    return search(table.parent / "run", table, None, strategy="ladder", epochs=None, budget=25)


@pytest.fixture(scope="session")
def empty_run(tmp_path_factory):
    """Its time was up before the first job."""
    folder = tmp_path_factory.mktemp("empty")
    return search(folder, time=0)


@pytest.fixture(scope="session")
def failed_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("failed")
    with pytest.raises(evo.SearchFailed):
        search(folder, always_fail)
    return evo.load(folder)


@pytest.fixture(scope="session")
def large_run(tmp_path_factory):
    return evo.load(large_search(tmp_path_factory.mktemp("large")))


@pytest.fixture(scope="session")
def page_of(tmp_path_factory):
    """The report file of some runs, written once."""

    @functools.cache
    def write(*dirs):
        page = tmp_path_factory.mktemp("page") / "report.html"
        report(page, *dirs)
        return page

    return write
