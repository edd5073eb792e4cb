"""Later workers import libraries while the first loads, but run none of the user's code yet."""

import sys
import textwrap

import pytest

from evo.backends import process
from evo.backends.head_start import import_libraries

LIBRARY = """
import os, pathlib
MODE = os.environ.get("MODE")
pathlib.Path(f"{__name__}-{os.getpid()}").touch()
"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Three installed libraries, which each leave a file where they are imported."""
    installed = tmp_path / "site-packages"
    installed.mkdir()
    for name in ("lib_a", "lib_b", "lib_c"):
        (installed / f"{name}.py").write_text(LIBRARY)
    monkeypatch.syspath_prepend(installed)
    monkeypatch.chdir(tmp_path)

    def file(name, text):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(textwrap.dedent(text))

    yield file
    for name in ("lib_a", "lib_b", "lib_c"):
        sys.modules.pop(name, None)


def imported():
    return {name[-1] for name in sys.modules if name.startswith("lib_")}


@pytest.mark.parametrize(
    ("between", "expected"),
    [
        ("RATE = 2 * 0.1\ndef f(): print()", "ab"),
        ("if __name__ == '__main__': print()", "ab"),
        ("import os\nos.environ['MODE'] = 'x'", "a"),
        ("lib_a.use('agg')", "a"),
        ("import missing", "a"),
    ],
)
def test_libraries_are_imported_up_to_the_first_line_that_could_change_them(
    write, between, expected
):
    write("train.py", f"import lib_a\n{between}\nfrom lib_b import MODE")
    import_libraries(["train.py"])
    assert imported() == set(expected)


def test_the_users_own_packages_are_read_and_not_run(write):
    write("unrun/__init__.py", "import lib_a")
    write("unrun/model.py", "import lib_b\nfrom . import train\nopen('ran', 'w')")
    write("unrun/train.py", "from . import model\nimport lib_c")
    import_libraries(["unrun.train"])
    assert imported() == {"a", "b"}
    assert "unrun" not in sys.modules


def test_the_second_worker_has_its_libraries_before_the_first_has_loaded(
    write, search, monkeypatch, tmp_path
):
    monkeypatch.setattr(process, "usable_cores", lambda: 2)
    write(
        "train.py",
        """
        import glob, os, time
        import lib_a
        os.environ["MODE"] = "set"
        import lib_b

        os.mkdir("loading")  # a download, which two must not make at once
        for _ in range(3000):
            if len(glob.glob("lib_a-*")) == 2:
                break
            time.sleep(0.01)
        else:
            raise TimeoutError("the second worker has no head start")
        os.rmdir("loading")

        def train(job):
            open(f"trained-{os.getpid()}", "w").close()
            while len(glob.glob("trained-*")) < 2:
                time.sleep(0.01)
            return float(lib_b.MODE == "set")
        """,
    )
    run = search("train.py:train", workers=2)
    assert run.best.value == 1
    assert len(list(tmp_path.glob("lib_a-*"))) == 2
