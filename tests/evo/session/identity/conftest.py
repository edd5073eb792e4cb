import sys

import pytest

import evo


@pytest.fixture
def search(tmp_path, monkeypatch):
    """`evo.search` in a fresh folder: inline, random and silent, unless told otherwise."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])

    def call(evaluator, **settings):
        usual = {"metric": "loss", "direction": "minimize", "strategy": "random", "budget": 2}
        usual |= {"backend": "inline", "workers": 1, "progress": False, "dir": "run"}
        return evo.search({"x": {"low": 0.0, "high": 1.0}}, evaluator, **usual | settings)

    yield call
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]
