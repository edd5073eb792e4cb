"""A test marked `ray` is called in one isolated process, so pytest's own never starts Ray.

Its arguments travel by pickle. Tests here may be `async def`, wherever they are called.
"""

import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest
from support.rig import Rig, call_test

from benchmarks.loopback import Unavailable, isolated


@pytest.fixture(scope="session")
def call_in_isolation():
    with ExitStack() as stack:
        try:
            call = stack.enter_context(isolated())
        except Unavailable as reason:
            pytest.skip(str(reason))
        yield call


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    test, code = pyfuncitem.obj, pyfuncitem.obj.__code__
    arguments = {name: pyfuncitem.funcargs[name] for name in code.co_varnames[: code.co_argcount]}
    if pyfuncitem.get_closest_marker("ray"):
        pyfuncitem.funcargs["isolation"](call_test, test, arguments)
    else:
        call_test(test, arguments)
    return True


@pytest.fixture(autouse=True)
def isolation(request):
    if request.node.get_closest_marker("ray"):
        return request.getfixturevalue("call_in_isolation")
    return None


@pytest.fixture
def backend():
    """Unless the test is parametrised by it."""
    return "ray"


@pytest.fixture
def rig(backend, tmp_path):
    project = Path(__file__).with_name("project")
    shutil.copytree(project, tmp_path / "project", ignore=shutil.ignore_patterns("__pycache__"))
    return Rig(backend, tmp_path)
