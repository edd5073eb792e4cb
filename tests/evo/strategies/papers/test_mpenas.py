import json
from collections import Counter

import numpy as np
import pytest
from support.toy_searches import FULL, cells, forgetful, hill, search

from evo.core.rows import AttemptRow, FitRow, PredictionRow
from evo.strategies.mpenas import Mpenas


def with_proxy(columns, name="synflow", factor=1):
    return columns | {f"proxy:{name}": factor * columns[f"score@{FULL}"]}


def best_of(columns, count):
    return sorted(columns[f"score@{FULL}"], reverse=True)[:count]


@pytest.fixture(scope="module")
def climbed():
    return search("mpenas", hill(), budget=21, options={"population": 10})


def test_the_warm_start_trains_the_best_by_vote_first():
    columns = with_proxy(hill(side=8))
    searched = search("mpenas", columns, budget=8, workers=1)
    warm = searched.trainings[:4]
    assert len(searched.history.scored) == 64
    assert [(c.value, epoch) for c, epoch, _ in warm] == [(v, FULL) for v in best_of(columns, 4)]
    # Every row was sampled, so the generations can only be made of rows that were passed over.
    assert searched.trainings[4][2]["generation"] == 1


@pytest.mark.parametrize("factor", [1e61, -1])
@pytest.mark.parametrize("direction", ["maximize", "minimize"])
def test_the_sign_of_a_users_proxy_is_learnt(factor, direction):
    columns = with_proxy(hill(side=8, epochs=[FULL]), "mine", factor)
    columns["proxy:broken"] = np.full(64, np.nan)
    searched = search("mpenas", columns, budget=10, workers=1, direction=direction)
    pick = max if direction == "maximize" else min
    assert pick(c.value for c, _, _ in searched.trainings[:5]) == pick(columns[f"score@{FULL}"])


def test_candidates_are_cut_on_their_curves_and_the_best_go_on(climbed):
    cuts = [reasons for *_, reasons in climbed.trainings if reasons.get("epoch", 0) > 0]
    assert any(cut["range"] <= cut["kept"] < cut["rivals"] for cut in cuts)
    assert all(cut["mae"] >= 0 and cut["why"] for cut in cuts)

    first = [
        (c, epoch) for c, epoch, reasons in climbed.trainings if reasons.get("generation") == 1
    ]
    members = [c for c, epoch in first if epoch == 1]
    assert len(members) == 10
    assert (max(members, key=lambda c: c.curves["score"][1]), FULL) in first


def test_evolution_improves_on_the_warm_start(climbed):
    assert climbed.history.best.value > max(c.value for c, _, _ in climbed.trainings[:10])


def test_the_mae_is_that_of_stored_predictions_made_without_the_label(climbed):
    fit = climbed.rows(FitRow)[-1]
    summary = json.loads(fit.summary)
    labels = [r.candidate for r in climbed.history.results if r.full][: summary["labels"]]
    stored = {
        (p.candidate, p.rung): p.value for p in climbed.rows(PredictionRow) if p.step <= fit.step
    }
    for rung in summary["rungs"]:
        errors = [abs(stored[label.id, rung["epoch"]] - label.value) for label in labels]
        assert rung["mae"] == pytest.approx(np.mean(errors))
    # Untrained, nothing tells of a candidate's luck; its first epoch does.
    assert summary["rungs"][0]["mae"] > 0.015 > summary["rungs"][1]["mae"]


def test_decisions_need_only_the_history_the_state_and_the_models():
    columns = with_proxy(hill(epochs=[3, FULL]), "mine")
    first, second = (
        search("mpenas", columns, budget=8, subclass=subclass)
        for subclass in (Mpenas, forgetful(Mpenas))
    )
    assert first.story == second.story
    assert first.story[-1][2]["generation"] > 1


def test_separate_schedules_are_run_in_the_warm_start_if_they_are_cheap():
    columns = hill(epochs=[1, 6, FULL])
    searched = search("mpenas", columns, budget=12, workers=1, resumable=False, rungs=[1, 6])
    epochs = [epoch for _, epoch, _ in searched.trainings]
    assert epochs[:11] == [FULL] + [1, FULL] * 5
    assert list(searched.scheduler.strategy.surrogates.rungs) == [0, 1]


@pytest.mark.parametrize("seed", range(4))
def test_a_space_smaller_than_the_budget_is_trained_once_and_whole(seed):
    columns = hill(side=3, epochs=[FULL])
    searched = search("mpenas", columns, workers=1, seed=seed, options={"population": 5})
    assert Counter(c.full for c in searched.history.candidates) == {True: 9}
    assert searched.scheduler.problem.budget.spent == pytest.approx(9)
    assert searched.scheduler.ending().state == "finished"


@pytest.mark.parametrize(("budget", "workers"), [(0.5, 1), (2, 1), (3, 4), (8, 64)])
def test_any_budget_buys_a_result_and_is_spent(budget, workers):
    searched = search("mpenas", with_proxy(hill()), budget=budget, workers=workers)
    assert searched.history.best is not None
    assert budget - 1e-6 <= searched.scheduler.problem.budget.spent < budget + 1


def test_failures_constraints_and_a_starting_candidate():
    columns = hill(epochs=[3, FULL])
    columns["score@3"][::4] = np.nan
    columns[f"score@{FULL}"][1::8] = np.nan
    columns["size@3"] = columns[f"size@{FULL}"] = columns["gene:x"].astype(float)
    searched = search(
        "mpenas",
        columns,
        budget=12,
        start=[{"x": 0.1, "y": 0.1}],
        options={"population": 3},
        tables={"constraints": {"size": {"max": 0.6}}},
    )
    assert "failed" in {attempt.status for attempt in searched.rows(AttemptRow)}
    assert not all(candidate.feasible for candidate in searched.history.candidates)
    assert searched.story[-1][2]["generation"] > 1
    assert searched.history.best.config["x"] <= 0.6


@pytest.mark.parametrize("name", ["nb201", "nb101", "darts", "transnas-micro", "transnas-macro"])
def test_it_breeds_on_every_space(name):
    searched = search("mpenas", cells(name), budget=5, workers=1, tables={"space": {"name": name}})
    assert searched.story[-1][2]["generation"] == 2
