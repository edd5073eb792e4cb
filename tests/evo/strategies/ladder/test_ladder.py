"""The strategy on made-up tables, which test its logic and say nothing of its quality."""

import json
import random
from collections import Counter
from unittest.mock import Mock

import numpy as np
import pytest
from support.toy_searches import FULL, forgetful, hill, search

from evo.core.rows import FitRow
from evo.strategies.ladder import Ladder


def ladder(columns, **keys):
    return search("ladder", columns, **keys)


def summary(searched):
    return json.loads(searched.rows(FitRow)[-1].summary)


def with_proxies(columns, **signs):
    final, rng = columns[f"score@{FULL}"], np.random.default_rng(1)
    noisy = {name: sign * final + rng.normal(0, 0.1, len(final)) for name, sign in signs.items()}
    return columns | {f"proxy:{name}": scores for name, scores in noisy.items()}


def place(searched, columns):
    return 1 + np.sum(columns[f"score@{FULL}"] > searched.history.best.value)


@pytest.fixture(scope="module")
def climbed():
    return ladder(hill(), budget=30)


def test_it_finds_the_top_and_few_candidates_climb(climbed):
    assert place(climbed, hill()) == 1
    jobs = Counter(epoch for _, epoch, _ in climbed.trainings)
    assert jobs[1] > 2 * jobs[3] > 2 * jobs[FULL] > 0


def test_it_starts_in_the_middle_of_the_space(climbed):
    first, _, reasons = climbed.trainings[0]
    assert first.config == pytest.approx({"x": 0.5, "y": 0.5}, abs=0.051)
    assert reasons["why"] == "the middle of the space"


def test_only_those_in_a_rungs_effective_range_climb(climbed):
    ranged = [why for _, _, why in climbed.trainings if "effective range" in why["why"]]
    measured = [why for why in ranged if why["cutoff"] is not None]
    assert len(measured) > 5 and all(why["predicted"] >= why["cutoff"] for why in measured)
    assert all(1 <= why["range"] <= why["paused"] for why in ranged)
    assert measured[-1]["range"] < measured[-1]["paused"] / 2


def test_a_lucky_best_does_not_stop_all_climbing(climbed):
    columns, first = hill(), next(c for c, epoch, _ in climbed.trainings if epoch == FULL)
    is_first = (columns["gene:x"] == first.config["x"]) & (columns["gene:y"] == first.config["y"])
    columns[f"score@{FULL}"] = columns[f"score@{FULL}"] + 5 * is_first
    trainings = ladder(columns, budget=40).trainings
    climbs = [why["why"] for _, epoch, why in trainings[len(trainings) // 2 :] if epoch == FULL]
    assert any("long been empty" in why for why in climbs)


def test_noise_at_a_rung_widens_its_range(climbed):
    columns = hill()
    columns["score@3"] = columns["score@3"] + np.random.default_rng(3).normal(0, 0.1, 400)
    columns[f"score@{FULL}"] = columns[f"score@{FULL}"] + np.random.default_rng(4).normal(
        0, 0.1, 400
    )
    quiet, noisy = (summary(s)["rungs"][1] for s in (climbed, ladder(columns, budget=30)))
    assert noisy["mae"] > 2 * quiet["mae"] > 0


def test_it_keeps_looking_elsewhere_once_it_has_found_the_top(climbed):
    starts = [reasons["why"] for _, epoch, reasons in climbed.trainings if epoch == 1]
    looks = [number for number, why in enumerate(starts, 1) if why == "a look elsewhere"]
    assert looks[-3:] == [16, 32, 64]


def test_the_end_game_finishes_the_most_promising_of_any_rung(climbed):
    finished = [epoch for _, epoch, reasons in climbed.trainings if "budget ends" in reasons["why"]]
    strategy = climbed.scheduler.strategy
    forecast, turn = strategy.models["forecast"], Mock()
    paused = [p for rung in forecast.standings for p in rung.prospects if p.subject.trainable]
    assert set(finished) == {FULL} and len({prospect.subject.epoch for prospect in paused}) > 1
    chosen = strategy._policy.finish(turn, forecast).candidate
    assert chosen is max(paused, key=lambda prospect: prospect.bound).subject


def test_promotions_carry_their_reasons_and_predictions(climbed):
    promotions = [entry for entry in climbed.trainings if "rung" in entry[2]]
    assert all(reasons["why"] and reasons["rung"] < epoch for _, epoch, reasons in promotions)
    predicted = [entry for entry in promotions if entry[2].get("predicted") is not None]
    assert len(predicted) > len(promotions) / 2
    for candidate, _, reasons in predicted:
        assert candidate.predictions[reasons["rung"]] == reasons["predicted"]
        assert reasons["value"] == candidate.curves["score"][reasons["rung"]]


def test_the_summary_has_each_rungs_error_and_range(climbed):
    untrained, first, second = summary(climbed)["rungs"]
    assert [rung["epoch"] for rung in (untrained, first, second)] == [0, 1, 3]
    assert untrained["mae"] > first["mae"] > second["mae"] > 0
    assert first["cutoff"] < second["cutoff"] < climbed.history.best.value


def test_a_first_rung_that_says_nothing_is_found_out_and_passed_over(climbed):
    columns = hill()
    columns["score@1"] = np.random.default_rng(2).random(400) / 10
    searched = ladder(columns, budget=20)
    assert (summary(searched)["misleading"], summary(searched)["first_epoch"]) == ([1], 3)
    assert all(epoch > 1 for _, epoch, _ in searched.trainings[-20:])
    assert place(searched, columns) <= 5
    assert (summary(climbed)["misleading"], summary(climbed)["turning"]) == ([], False)


def overfitting():
    """The greater x, the sooner a curve peaks. At x = 0.25 it peaks at the last epoch."""
    columns = hill(epochs=())
    x, y = (columns[f"gene:{name}"].astype(float) for name in "xy")
    for epoch in range(3, 82, 3):
        past_peak = np.log(epoch / 81) + 4 * (x - 0.25)
        columns[f"score@{epoch}"] = -np.hypot(past_peak, 0.5) - abs(y - 0.3) / 2 + x / 5
    return columns


def test_leaders_that_turn_back_give_way_to_those_still_rising():
    searches = [ladder(overfitting(), budget=20, rungs=[9, 27, 81], seed=n) for n in range(3)]
    assert all(summary(searched)["turning"] for searched in searches)
    found = np.median([searched.history.best.config["x"] for searched in searches])
    assert found == pytest.approx(0.25, abs=0.051)


def test_a_curve_that_counts_at_its_best_epoch_is_not_projected():
    columns = overfitting()
    searched = ladder(columns, budget=14, rungs=[9, 27, 81], score="best")
    assert not summary(searched)["turning"]
    assert searched.history.best.config["x"] > 0.7


def test_of_equally_good_candidates_it_avoids_the_dear_ones():
    columns = hill(30, epochs=[FULL])
    x, y = (columns[f"gene:{name}"].astype(float) for name in "xy")
    columns[f"score@{FULL}"] = np.random.default_rng(5).normal(-abs(y - 0.3), 0.1)
    columns[f"seconds@{FULL}"] = 100**x
    searches = [ladder(columns, budget=25, seed=seed).trainings[8:] for seed in range(8)]
    shares = [np.mean([candidate.config["x"] > 0.8 for candidate, _, _ in s]) for s in searches]
    assert np.mean(shares) < 0.1


def test_it_learns_which_proxies_to_trust_and_shrugs_off_junk():
    order = np.random.default_rng(4).permutation(900)  # so that the genes say nothing
    shuffled = {name: c[order] if "@" in name else c for name, c in hill(30).items()}
    columns = with_proxies(shuffled, honest=1, contrary=-1, noise=0)
    columns["proxy:huge"] = 1e61 * columns["proxy:noise"]
    columns["proxy:constant"] = np.ones(900)
    columns["proxy:patchy"] = np.where(np.arange(900) % 3, np.nan, columns["proxy:noise"])
    searched = ladder(columns, budget=20)
    trust = summary(searched)["trust"]
    assert trust["honest"] > abs(trust["noise"]) and trust["contrary"] < 0
    assert trust["constant"] == 0
    assert place(searched, columns) <= 3


def test_one_rung_with_a_misleading_proxy_still_finds_the_top():
    columns = with_proxies(hill(30, epochs=[FULL]), contrary=-1)
    assert place(ladder(columns, budget=40), columns) <= 5


def test_it_minimises_too():
    columns = {name: -column if "@" in name else column for name, column in hill().items()}
    best = ladder(columns, budget=30, direction="minimize").history.best
    assert best.value == columns[f"score@{FULL}"].min()


@pytest.mark.parametrize("barred_by", ["failure", "constraint"])
def test_it_learns_to_stay_out_of_a_barred_region_beside_the_top(barred_by):
    columns = hill(60, epochs=[FULL])
    x, limits = columns["gene:x"].astype(float), {}
    columns[f"score@{FULL}"] = x - abs(columns["gene:y"].astype(float) - 0.3)
    if barred_by == "failure":
        columns[f"score@{FULL}"][x > 0.7] = np.nan
    else:
        columns[f"memory@{FULL}"], limits = x, {"constraints": {"memory": {"max": 0.7}}}
    searched = ladder(columns, budget=80, tables=limits)
    late = [candidate.config["x"] > 0.7 for candidate, _, _ in searched.trainings[40:80]]
    assert np.mean(late) < 0.25
    assert 0.67 < searched.history.best.value <= 0.7


@pytest.mark.parametrize(("budget", "workers"), [(2, 1), (2, 256), (5, 4), (30, 256)])
def test_the_last_of_the_budget_finishes_paused_candidates(budget, workers):
    searched = ladder(hill(), budget=budget, workers=workers)
    candidate, epoch, reasons = searched.trainings[-1]
    assert epoch == FULL and reasons["rung"] < FULL and candidate.full


@pytest.mark.parametrize("proxies", [{}, {"honest": 1}])
@pytest.mark.parametrize("constant", [False, True])
def test_a_small_space_is_trained_to_its_end(proxies, constant):
    columns = with_proxies(hill(4), **proxies)
    if constant:
        columns = {name: 0 * c if "@" in name else c for name, c in columns.items()}
    searched = ladder(columns, budget=100)
    assert sum(candidate.full for candidate in searched.history.candidates) == 16
    assert searched.scheduler.ending().state == "finished"


def test_it_learns_from_a_starting_candidate_that_skipped_the_rungs():
    start = [{"x": 0.7, "y": 0.3}]
    searched = ladder(hill(), budget=8, start=start, resumable=False)
    assert searched.trainings[0][1] == FULL
    assert any(candidate.predictions for candidate, _, _ in searched.trainings[1:])


class Amnesic(forgetful(Ladder)):
    def fitter(self, fit, rng):
        return Ladder(self.problem, self.history, self.options).fitter(fit, rng)


def test_no_cache_changes_a_decision():
    columns = with_proxies(hill(), honest=1)
    columns["score@3"][::7] = np.nan
    columns["loss@1"] = -columns["score@1"]
    assert ladder(columns, budget=10, subclass=Amnesic).story == ladder(columns, budget=10).story


def test_a_fit_sees_a_bounded_part_of_a_long_history():
    searched = search("random", hill(50, epochs=[FULL]), budget=2500)
    strategy = Ladder(searched.scheduler.problem, searched.history, None)
    strategy._index.update()
    evidence = strategy._sampler.gather({"memory": {}, "timed": False}, random.Random(0))
    assert len(evidence.candidates) < 300
    assert searched.history.best in evidence.candidates


def test_it_goes_on_when_every_fit_fails():
    class Unlucky(Ladder):
        def fitter(self, fit, rng):
            raise np.linalg.LinAlgError

    searched = ladder(hill(), budget=6, subclass=Unlucky)
    assert searched.scheduler.problem.budget.spent >= 6
    assert searched.history.best.curves["score"].keys() >= {1, FULL}
