"""Workers that are forked from the script, which must differ from new ones only in being quick."""

import json
import os
import subprocess
import sys

import pytest

LIBRARY = """
import os
with open(os.environ["IMPORTS"], "a") as file:
    print(os.getpid(), file=file)
registry = set()
def scale(x):
    return x
"""
SCRIPT = """
import atexit, json, os, sys, tempfile, threading, time
import numpy.random
import heavy
import evo
from evo.store.directory import RunDirectory
from evo.store.reading import read_trainings
{before}

def train(job):
    time.sleep(0.1)
    job.note(pid=os.getpid(), drawn=numpy.random.random())
    {inside}
    return heavy.scale(1.0)

settings = dict(direction="minimize", budget=6, workers=2, progress=False, recycle_jobs=2)
settings["strategy"] = "random"
run = evo.search(dict(x=dict(low=0.0, high=1.0)), train, **settings)
keys = [row["key"] for row in read_trainings(RunDirectory.at(run.dir))]
print(json.dumps([run.notes(key) | dict(value=run.best.value) for key in keys]))
{after}
"""


@pytest.fixture
def run_script(tmp_path):
    def run(before="", inside="", after="", module=""):
        (libraries := tmp_path / "site-packages").mkdir()
        (libraries / "heavy.py").write_text(LIBRARY)
        (tmp_path / "mine.py").write_text(module)
        (tmp_path / "script.py").write_text(
            SCRIPT.format(before=before, inside=inside, after=after)
        )
        path = os.pathsep.join([str(libraries), *sys.path])
        variables = os.environ | {"PYTHONPATH": path, "IMPORTS": str(tmp_path / "imports")}
        command = [sys.executable, "script.py"]
        done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout), len((tmp_path / "imports").read_text().split())

    return run


def test_a_library_is_imported_once_and_each_worker_draws_its_own_numbers(run_script):
    notes, imports = run_script(before="numpy.random.seed(0)")
    assert imports == 1 and len({note["pid"] for note in notes}) >= 3
    assert len({note["drawn"] for note in notes}) == 6


@pytest.mark.parametrize(
    "before",
    [
        "threading.Thread(target=time.sleep, args=[60], daemon=True).start()",
        "import _thread; _thread.start_new_thread(time.sleep, (60,))",
        "held = open('mine.py')",
    ],
    ids=["a thread", "a thread that Python's threading does not know", "an open file"],
)
def test_a_process_that_cannot_be_copied_gets_new_interpreters(run_script, before):
    notes, imports = run_script(before=before)
    assert imports > len({note["pid"] for note in notes})


def test_a_worker_cleans_up_nothing_of_the_scripts_but_closes_its_own_files(run_script, tmp_path):
    before = """
import mine
kept = tempfile.TemporaryDirectory()
atexit.register(lambda: print("end", file=open("ends", "a")))
"""
    module = "import functools\nlog = functools.cache(lambda: open('log', 'a'))"
    inside, after = "print('job', file=mine.log())", "assert os.path.isdir(kept.name)"
    assert run_script(before, inside, after, module)[1] == 1
    assert (tmp_path / "ends").read_text() == "end\n"
    assert (tmp_path / "log").read_text() == "job\n" * 6


def test_each_worker_imports_the_users_modules_itself(run_script):
    inside, module = (
        "assert mine.own() == os.getpid()",
        "import os\nown = (lambda p: lambda: p)(os.getpid())",
    )
    assert run_script("import mine", inside, module=module)[1] == 1


def test_a_function_that_the_user_wraps_is_wrapped_once(run_script):
    module = "import heavy\nplain = heavy.scale\nheavy.scale = lambda x: 2 * plain(x)"
    notes, _ = run_script("import mine", "mine.plain", module=module)
    assert notes[0]["value"] == 2


def test_a_library_that_refuses_a_second_registration_is_imported_anew(run_script):
    module = "import heavy\nassert 'mine' not in heavy.registry\nheavy.registry.add('mine')"
    notes, imports = run_script("import mine", "mine.heavy", module=module)
    assert len(notes) == 6 and imports > 1
