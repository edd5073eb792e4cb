import gc
import logging
import os
from pathlib import Path

import pytest

for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(variable, "1")
# A library that starts threads all the same would have them spin while the other tests need a core.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

STARTUP = str(Path(__file__).parent / "support" / "startup")
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), STARTUP]))

SHARED = Path(__file__).parents[2] / "shared"
TORCH_FOLDERS = {"trainer", "shrinking", "fit", "hooks"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One process runs all of a file, so that its fixtures are made and its libraries load once."""
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            file = item.path.relative_to(Path(__file__).parent)
            group = "torch" if TORCH_FOLDERS & set(file.parts) else file.stem
            item.add_marker(pytest.mark.xdist_group(group))


def pytest_collection_finish():
    # Or each full collection would look through torch and all else that the tests import.
    gc.set_threshold(100_000)
    gc.freeze()
    # pytest would give this logger a handler, and torch.export then writes out all that it does.
    logging.getLogger("torch.__trace").propagate = True


@pytest.fixture(autouse=True, scope="module")
def quick_collections_of_garbage():
    """Hide what earlier modules have left from the collections that the next one causes."""
    gc.collect()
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
