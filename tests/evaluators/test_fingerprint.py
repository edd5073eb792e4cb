"""What counts as a change to an evaluator, and what does not."""

import json
import os
import subprocess
import sys
import textwrap
import time
from functools import partial

import numpy as np
import pandas as pd
import pytest

from evaluators.fingerprint import files, fingerprint

PROGRAM = """
    import argparse, dataclasses, functools, logging, os, threading, time
    from pathlib import Path
    import numpy as np

    began, ticks, guard = time.time(), time.perf_counter(), threading.Lock()
    log, noise, here = logging.getLogger("mine"), np.random.default_rng(), Path.cwd()
    names, calls, cache, count = {"a", "b", "c", "d"}, [], {}, 0
    args = argparse.Namespace(offset=5, budget=10)
    settings = {"depth": 2, "budget": 10}
    x = np.arange(1000.0)

    @dataclasses.dataclass
    class Scale:
        factor: float

        def apply(self, value):
            return self.factor * value

    scale = Scale(3.0)

    @functools.cache
    def helper(power=2):
        return x.sum() ** power

    def train(job):
        "It is documented."
        global count
        count += 1
        calls.append(job.key in {"p", "q", "r"})
        cache[job.key] = (began, ticks, guard, log, noise, here / "out", names, settings["depth"])
        return scale.apply(helper()) + args.offset + 0.25
"""


def of_program(text):
    names = {"__name__": "__main__"}
    exec(compile(textwrap.dedent(text), "tune.py", "exec"), names)
    return fingerprint({"function": names["train"]})


def changes(old, new):
    pairs = (old.code, new.code), (old.values, new.values)
    return {name for a, b in pairs for name in a.keys() & b.keys() if a[name] != b[name]}


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ("0.25", "0.5", {"train"}),
        ("x.sum()", "x.mean()", {"helper"}),
        ("power=2", "power=3", {"power"}),
        ("np.arange(1000.0)", "np.arange(1000.0); x[617] = 0", {"x"}),
        ("offset=5", "offset=6", {"args.offset"}),
        ('"depth": 2', '"depth": 3', {"settings"}),
        ("Scale(3.0)", "Scale(4.0)", {"scale.factor"}),
        ("self.factor * value", "self.factor + value", {"Scale.apply"}),
        ("budget=10", "budget=20", set()),
        ('"budget": 10', '"budget": 20', set()),
        ('"It is documented."', "# A comment.\n\n", set()),
        ("[], {}, 0", "[1], {'k': 1}, 7", set()),
    ],
)
def test_just_what_the_evaluator_uses_counts(old, new, changed):
    assert old in PROGRAM
    assert changes(of_program(PROGRAM), of_program(PROGRAM.replace(old, new))) == changed


@pytest.mark.parametrize(("fraction", "changed"), [(0.123456, set()), (0.5, set()), (0, {"began"})])
def test_the_time_of_day_counts_only_as_a_whole_number_such_as_a_seed(fraction, changed):
    now = int(time.time()) + fraction
    old, new = (of_program(PROGRAM.replace("time.time()", repr(t))) for t in (now - 9, now))
    assert changes(old, new) == changed


def test_it_is_the_same_in_another_process_and_folder(tmp_path):
    show = (
        "import json; from evaluators.fingerprint import fingerprint;"
        "print(json.dumps(vars(fingerprint({'function': 'train.py:train'}))))"
    )
    found = []
    for seed in "12":
        (tmp_path / seed).mkdir()
        (tmp_path / seed / "train.py").write_text(textwrap.dedent(PROGRAM))
        environment = os.environ | {"PYTHONHASHSEED": seed}
        command = [sys.executable, "-c", show]
        found.append(
            json.loads(subprocess.check_output(command, cwd=tmp_path / seed, env=environment))
        )
    assert found[0] == found[1]
    assert {"train", "train.py", "helper"} <= found[0]["code"].keys()


def test_a_setting_from_the_environment_counts_but_not_the_place_or_a_secret(monkeypatch):
    def train(job):
        return os.getenv("SPLIT"), os.environ["SLURM_JOB_ID"], os.environ["API_TOKEN"]

    before = fingerprint({"function": train})
    for name in ("SPLIT", "SLURM_JOB_ID", "API_TOKEN"):
        monkeypatch.setenv(name, "new")
    assert changes(before, fingerprint({"function": train})) == {"$SPLIT"}


def closure(data):
    return lambda job: data


def with_arguments(job, *args, **keywords):
    return args, keywords


class Holder:
    def __init__(self, data):
        self.data = data

    def __call__(self, job):
        return self.data


@pytest.mark.parametrize(
    "wrap",
    [
        closure,
        Holder,
        lambda data: Holder(data).__call__,
        lambda data: partial(with_arguments, data),
        lambda data: partial(with_arguments, data=data),
    ],
)
@pytest.mark.parametrize(
    "make",
    [
        lambda n: n,
        lambda n: [0] * n,
        lambda n: f"split{n}",
        lambda n: {"x": (np.ones(3), np.full((2, 2), n).T)},
        lambda n: pd.DataFrame({"a": [1.5, 2.5], "b": ["u", f"v{n}"]}),
        lambda n: (np.sin, np.cos)[n],
        lambda n: (min, max)[n],
    ],
)
def test_bound_data_counts_however_it_is_bound(wrap, make):
    first, again, other = (fingerprint({"function": wrap(make(n))}) for n in (0, 0, 1))
    assert first == again
    assert changes(first, other)


def test_a_command_counts_with_its_imports_and_the_files_that_it_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("rows.csv", "labels.csv", "unused.csv"):
        (tmp_path / name).write_text("1")
    (tmp_path / "fit.py").write_text("import json\nfrom parts import net\n")
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/net.py").write_text("LABELS = 'labels.csv'")
    sources = {"command": ["sh", "-c", "python fit.py --rows=rows.csv"]}
    before = fingerprint(sources)
    assert before.paths == ("labels.csv", "rows.csv")
    (tmp_path / "parts/net.py").write_text("LABELS = 'unused.csv'")
    assert changes(before, fingerprint(sources)) == {"parts/net.py"}


def test_a_folder_counts_by_its_content_and_not_its_dates(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/1.txt").write_text("one")
    before = files.content_digest(tmp_path)
    os.utime(tmp_path / "a/1.txt", (0, 0))
    assert files.content_digest(tmp_path) == before
    (tmp_path / "a/1.txt").write_text("two")
    assert files.content_digest(tmp_path) != before
