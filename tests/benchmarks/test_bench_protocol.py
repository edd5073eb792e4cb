import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from benchmarks.cache import Cache, source_digest
from benchmarks.catalogue import CATALOGUE, read_frame, select
from benchmarks.overhead import busy_share
from benchmarks.protocol import Run, Scores, Trace
from benchmarks.standings import Standings
from benchmarks.targets import check_targets

ACCURACY = CATALOGUE["nb201-cifar10"]
LOSS = CATALOGUE["taskset-patch32-gru128-bs128"]
FINALS = np.array([5.0, 9.0, math.nan, 7.0, 7.0, 1.0])


def test_the_value_at_a_cost_is_the_best_finished_by_then():
    scores = Scores(ACCURACY, FINALS, [Trace([4, 8, 12], [7, 5, 9]), Trace([8], [5])])
    assert scores.values_at(8).tolist() == [7, 5]
    assert scores.value(12) == 7
    assert scores.ranks_at(8).tolist() == [2, 4]
    assert scores.rank(12) == pytest.approx(2)


def test_a_loss_is_ranked_from_the_lowest_and_no_result_counts_as_the_worst():
    scores = Scores(LOSS, FINALS, [Trace([4, 8], [7, 1]), Trace([], [])])
    assert scores.values_at(4).tolist() == [7, 9]
    assert scores.ranks_at(8).tolist() == [1, 5]


def test_seeds_that_never_reach_the_target_count_in_the_median():
    early, late, never = Trace([4, 6], [7, 9]), Trace([4, 20], [5, 9]), Trace([4], [5])
    assert Scores(ACCURACY, FINALS, [early, late, never]).median_cost_to(7) == 20
    assert Scores(ACCURACY, FINALS, [early, never]).median_cost_to(7) == math.inf


def test_the_last_epoch_variant_hides_every_earlier_epoch(tmp_path):
    benchmark = CATALOGUE["taskset-last-patch32-gru128-bs128"]
    benchmark.path(tmp_path).parent.mkdir()
    columns = ["gene:a", "val_loss@5", "val_loss@50", "train_loss@5", "train_loss@50"]
    pd.DataFrame([range(5)], columns=columns).to_csv(benchmark.path(tmp_path), index=False)
    assert list(read_frame(benchmark, tmp_path)) == ["gene:a", "val_loss@50", "train_loss@50"]


def test_a_trace_is_reused_only_for_the_same_run_and_version(tmp_path):
    run, trace = Run("asha:eta=3", ACCURACY, 1, 50), Trace([4.0], [9.0])
    Cache("a", tmp_path).fetch(run, lambda _: trace)
    assert Cache("a", tmp_path).fetch(run, pytest.fail) == trace
    assert Cache("b", tmp_path).load(run) is None
    assert Cache("a", tmp_path).load(replace(run, method="asha:eta=4")) is None
    assert Cache("a", tmp_path).load(replace(run, workers=8)) is None


def test_code_changes_the_source_digest_and_comments_do_not(tmp_path):
    def digest_of(text):
        (tmp_path / "a.py").write_text(text)
        return source_digest([tmp_path / "a.py"])

    assert digest_of("eta = 3") == digest_of("eta=3  # tuned") != digest_of("eta = 4")


@pytest.mark.parametrize(("own_rank", "verdicts"), [(4, [True, True]), (6, [False, False])])
def test_targets_are_checked_only_on_a_whole_family(own_rank, verdicts):
    ranks = {"ladder": own_rank, "asha": 9, "optuna-halving": 5}
    scores = {
        (method, table): Scores(table, np.arange(1.0, 11), [Trace([4], [rank])])
        for method, rank in ranks.items()
        for table in select(["taskset"])
    }
    assert [check.holds for check in check_targets(Standings(scores), "ladder")] == verdicts
    partial = {key: value for key, value in scores.items() if key[1] != LOSS}
    assert check_targets(Standings(partial), "ladder") == []


def test_the_busy_share_covers_only_the_time_when_every_worker_is_up():
    early, late = [(0, 3), (4, 9)], [(2, 4), (4, 6)]
    assert busy_share([early, late]) == (7 / 8, 4)
