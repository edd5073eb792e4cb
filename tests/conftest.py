import gc
import os
from pathlib import Path

import pytest

for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(variable, "1")

SHARED = Path(__file__).parents[2] / "shared"


def pytest_sessionstart():
    gc.set_threshold(50_000)


def pytest_collection_finish():
    """Or each full collection would look through torch and all else that the tests import."""
    gc.freeze()


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("the benchmark tables and samples are not in ../shared")
    return SHARED


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def project(tmp_path):
    from harness import Project

    made = Project(tmp_path)
    yield made
    made.close()
