import json

import numpy as np
import pytest
from support.toy_searches import FULL, cells, forgetful, hill, search

from evo.core.rows import AttemptRow, FitRow
from evo.strategies import hotnas
from evo.strategies.hotnas import Hotnas


def bred(searched):
    return [candidate for candidate, _, reasons in searched.trainings if "alpha" in reasons]


@pytest.mark.parametrize("sign", [1, -1])
def test_it_climbs_by_the_genes_distance_where_there_is_no_graph(sign):
    columns = hill(epochs=[FULL])
    top = np.sort(columns[f"score@{FULL}"])[-4]
    columns[f"score@{FULL}"] *= sign
    direction = "maximize" if sign > 0 else "minimize"
    for seed in range(3):
        searched = search("hotnas", columns, budget=30, direction=direction, seed=seed)
        assert sign * searched.history.best.value >= top


def test_workers_never_idle_and_never_share_a_candidate():
    searched = search("hotnas", hill(), budget=48, workers=16)
    starts = sorted(attempt.started_s for attempt in searched.rows(AttemptRow) if attempt.step)
    assert starts == [0] * 16 + [1] * 16 + [2] * 16
    assert len({key for key, _, _ in searched.story}) == 48


def test_decisions_need_only_the_history_the_state_and_the_models():
    first, second = (
        search("hotnas", hill(), budget=15, subclass=subclass)
        for subclass in (Hotnas, forgetful(Hotnas))
    )
    assert first.story == second.story


@pytest.mark.parametrize("name", ["nb201", "nb101", "darts", "transnas-micro", "transnas-macro"])
@pytest.mark.parametrize("form", ["separable", "full"])
def test_both_forms_run_on_every_space(name, form):
    tables = {"space": {"name": name}}
    searched = search(
        "hotnas", cells(name, 8), budget=4, workers=1, options={"form": form}, tables=tables
    )
    assert len(bred(searched)) == 2


def test_the_distances_options_reach_the_search():
    stories = [
        search(
            "hotnas", cells("nb201"), budget=5, options=options, tables={"space": {"name": "nb201"}}
        ).story
        for options in ({}, {"epsilon": 1}, {"form": "full"}, {"form": "full", "lam": 1})
    ]
    assert len({json.dumps(story) for story in stories}) == 4


def test_genes_beside_an_architecture_count_in_the_distance():
    arch = cells("nb201")["arch"][0]
    columns = hill(epochs=[FULL]) | {"arch": np.full(400, arch, object)}
    searched = search("hotnas", columns, budget=30, tables={"space": {"name": "nb201"}})
    assert searched.history.best.value >= np.sort(columns[f"score@{FULL}"])[-4]


def test_a_region_that_fails_is_left_alone():
    columns = hill(epochs=[FULL])
    columns[f"score@{FULL}"][columns["gene:x"] < 0.5] = np.nan
    searched = search("hotnas", columns, budget=60)
    assert np.mean([candidate.failed for candidate in bred(searched)]) < 0.2


def test_a_small_space_of_equal_scores_is_exhausted():
    columns = hill(side=5, epochs=[FULL]) | {f"score@{FULL}": np.ones(25)}
    searched = search("hotnas", columns, start=[{"x": 0.0, "y": 0.0}])
    assert len(searched.trainings) == 25
    assert searched.scheduler.ending().state == "finished"


def test_fits_are_bounded_and_seldom_tuned(monkeypatch):
    sizes = []

    def choose(distances, targets):
        sizes.append(len(targets))
        return tune(distances, targets)

    tune = hotnas.choose_hyperparameters
    monkeypatch.setattr(hotnas, "choose_hyperparameters", choose)
    monkeypatch.setattr(hotnas, "_MOST_ROWS", 16)
    searched = search("hotnas", hill(), budget=40, workers=1)
    assert max(sizes) == 16
    assert len(sizes) < len(searched.rows(FitRow)) / 3
