"""Workers see what the script has set, in its own modules and in libraries."""

import importlib
import sys
import textwrap
import threading
from pathlib import Path

import numpy as np
import pytest

import evo

SETTINGS = """
    import os
    RATE, TABLE, ROWS, LOCK, PID = 1, {"depth": 1}, None, None, os.getpid()

    class Net:
        width = 1

    def loss():
        return 1
"""
MODEL = """
    import os
    import numpy as np
    import settings
    from settings import RATE, TABLE

    DOUBLED = 2 * RATE

    def train(job):
        import lazily
        assert settings.PID == os.getpid() and TABLE is settings.TABLE and not settings.LOCK
        return {
            "loss": settings.loss(), "doubled": DOUBLED, "depth": TABLE["depth"],
            "rows": settings.ROWS.sum(), "width": settings.Net.width, "late": lazily.LATE,
            "raises": float(np.geterr()["divide"] == "raise"),
        }
"""


@pytest.fixture
def settings(search, monkeypatch):
    for name, text in {"settings": SETTINGS, "model": MODEL, "lazily": "LATE = 1"}.items():
        Path(f"{name}.py").write_text(textwrap.dedent(text))
        monkeypatch.delitem(sys.modules, name, raising=False)  # Other tests use these names.
    return importlib.import_module("settings")


@pytest.mark.parametrize("is_named", [False, True])
def test_a_worker_has_them_as_the_script_does(search, settings, is_named):
    vars(settings).update(RATE=5, ROWS=np.ones(1_000_000))
    settings.TABLE["depth"], settings.Net.width, settings.loss = 3, 4, lambda: 7
    lazily = importlib.import_module("lazily")
    lazily.LATE = 6
    train = "model.py:train" if is_named else importlib.import_module("model").train
    with np.errstate(divide="raise"):
        seen = search(train, backend="process", budget=1).best.metrics
    expected = {"loss": 7, "doubled": 10, "depth": 3, "rows": 1e6, "width": 4, "late": 6}
    assert seen == expected | {"raises": 1}
    settings.TABLE["depth"] = 30
    with pytest.raises(evo.InputError, match=r"depth'\] has changed"):
        search(train, backend="process")


def test_what_cannot_be_sent_is_refused(search, settings):
    settings.LOCK = threading.Lock()
    with pytest.raises(evo.InputError, match=r"has set `settings\.LOCK`"):
        search("model.py:train", backend="process")
    assert not Path("run").exists()


def test_a_named_evaluator_runs_as_its_files_now_are(search):
    Path("tolls.py").write_text("FIRST, SECOND = 1, 10")
    Path("named.py").write_text("import tolls\ndef train(job): return tolls.FIRST + tolls.SECOND")
    assert search("named.py:train").best.value == 11
    Path("tolls.py").write_text("FIRST, SECOND = 200, 10")
    tolls = importlib.import_module("tolls")
    tolls.SECOND = 30
    assert search("named.py:train", backend="process", fresh=True).best.value == 230


def test_a_module_that_was_edited_since_its_import_is_refused(search, settings):
    train = importlib.import_module("model").train
    Path("model.py").write_text("def train(job): return 1")
    with pytest.raises(evo.InputError, match="edited after this program imported it"):
        search(train, backend="process")
