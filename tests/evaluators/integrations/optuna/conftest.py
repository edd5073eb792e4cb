import pytest

import evo
from evaluators import from_optuna


@pytest.fixture
def search(tmp_path):
    def run(objective, budget=10, space=None, **settings):
        given = {"backend": "inline", "strategy": "random", "progress": False}
        if "objectives" not in settings:
            given["direction"] = "minimize"
        given |= {"budget": budget, "dir": tmp_path / "run"} | settings
        return evo.search(space, from_optuna(objective), **given)

    return run
