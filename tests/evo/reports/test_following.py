"""A page that follows a search by its changes ends up with what a fresh reading gives."""

import random

import pytest
from reports_support import GENES, scores, search

import evaluators
import evo
from evo.reports.page.view import RunView
from evo.store.directory import RunDirectory


class Browser:
    """This merges updates as the page's script does."""

    def __init__(self, folder):
        self.folder, self.view, self.seen, self.rows, self.parts = folder, None, (), {}, {}
        self.wholes, self._rng = 0, random.Random(0)

    def __call__(self, event):
        if self._rng.random() < 0.1:
            self.update()

    def update(self):
        self.view = self.view or RunView("run", RunDirectory(self.folder), True, False)
        update = self.view.update(*self.seen)
        self.seen, self.wholes = (
            (update["edition"], update["version"]),
            self.wholes + update["is_whole"],
        )
        self.rows = {} if update["is_whole"] else self.rows
        for cells in zip(*update["columns"].values(), strict=True):
            named = zip(update["columns"], cells, strict=True)
            self.rows[cells[0]] = {name: cell for name, cell in named if cell is not None}
        self.parts |= update["parts"]
        self.front = update["front"]
        return update["has_more"]

    def assert_up_to_date(self):
        fresh = Browser(self.folder)
        for browser in (self, fresh):
            while browser.update():
                pass
        assert (self.rows, self.front) == (fresh.rows, fresh.front)
        assert self.parts == fresh.parts


@pytest.mark.parametrize("stop_or_go", [False, True])
def test_through_proxies_promotions_failures_a_stop_and_a_changed_space(tmp_path, stop_or_go):
    def stop(event):
        if isinstance(event, evo.JobStarted) and event.job == 12:
            raise evo.StopSearch

    browser = Browser(tmp_path)
    settings = {"strategy": "ladder", "proxies": scores, "workers": 3, "stop_or_go": stop_or_go}
    settings |= {"constraints": {"memory": {"max": 6}}, "max_failures": 50}
    search(tmp_path, budget=5, callbacks=[browser, stop], **settings)
    browser.assert_up_to_date()
    search(tmp_path, budget=5, callbacks=[browser], **settings)
    browser.assert_up_to_date()
    assert browser.wholes == 1
    narrower = GENES | {"depth": {"low": 4, "high": 9}}
    search(tmp_path, space=narrower, budget=7, callbacks=[browser], **settings)
    browser.assert_up_to_date()
    assert "outside" in {row["state"] for row in browser.rows.values()}


def objective(trial):
    x = trial.suggest_float("x", 0, 1)
    for step in range(3):
        trial.report(x + 1 / (step + 1), step)
        trial.should_prune()
    return x + (trial.suggest_int("n", 1, 5) if x > 0.3 else 0)


def test_through_an_optuna_objective_that_names_its_genes_as_it_goes(tmp_path):
    browser, evaluator = Browser(tmp_path), evaluators.from_optuna(objective)
    settings = {"epochs": None, "budget": 10, "backend": "inline", "callbacks": [browser]}
    run = search(tmp_path, evaluator, None, **settings)
    browser.assert_up_to_date()
    assert len(browser.rows) == len(run.candidates)
