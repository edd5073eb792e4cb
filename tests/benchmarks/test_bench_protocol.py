import math

import numpy as np
import pytest

from benchmarks.__main__ import load_suite, main
from benchmarks.protocol import CATALOGUE, SET_ASIDE, Scores, as_ranks, select
from benchmarks.runs import Options, Results, Run, Trace, code_digest
from benchmarks.suites.tables import over_best_rival

ACCURACY = CATALOGUE["nb201-cifar10"]
LOSS = CATALOGUE["taskset-patch32-gru128-bs128"]
FINALS = np.array([5.0, 9.0, math.nan, 7.0, 7.0, 1.0])


def scores_of(table, *traces):
    """The traces name the rows that were trained."""
    return Scores(table, FINALS, [as_ranks(trace, table, FINALS) for trace in traces])


def test_the_value_at_a_cost_is_the_best_finished_by_then():
    scores = scores_of(ACCURACY, Trace([4, 8, 12], [3, 0, 1]), Trace([8], [0]))
    assert scores.values_at(8).tolist() == [7, 5]
    assert scores.ranks_at(8).tolist() == [2, 4]
    assert scores.rank(12) == pytest.approx(2)


def test_a_loss_is_ranked_from_the_lowest_and_no_result_counts_as_the_worst():
    scores = scores_of(LOSS, Trace([4, 8], [4, 5]), Trace([], []))
    assert scores.values_at(4).tolist() == [7, 9]
    assert scores.ranks_at(8).tolist() == [1, 5]


def test_seeds_that_never_reach_the_target_count_in_the_median():
    early, late, never = Trace([4, 6], [3, 1]), Trace([4, 20], [0, 1]), Trace([4], [0])
    assert scores_of(ACCURACY, early, late, never).median_cost_to(7) == 20
    assert scores_of(ACCURACY, early, never).median_cost_to(7) == math.inf


def test_every_third_table_of_a_family_is_set_aside():
    lcbench = [table.name for table in select(["lcbench"]) if table.name in SET_ASIDE]
    assert lcbench == ["lcbench-final-covertype", "lcbench-final-segment"]


def test_the_best_rival_is_a_peer_that_ran_on_all_the_tables():
    by_method = {"ladder": (4, 9), "asha": (2, 72), "random": (16, 16), "rea": (1, 1), "hebo": (1,)}
    ranks = {
        (method, table): rank
        for method, pair in by_method.items()
        for table, rank in zip("ab", pair, strict=False)
    }
    assert over_best_rival(ranks, "ladder", "ab") == (pytest.approx(0.5), "asha")
    assert over_best_rival(ranks, "ladder", "a") == (pytest.approx(4), "hebo")


def test_a_halving_peer_becomes_its_sampler_where_there_is_one_rung():
    suite = load_suite("tables", Options())
    assert suite.plan("cqr-halving", "lcbench-final-higgs", range(1))[0].method == "cqr"
    assert suite.plan("cqr-halving", LOSS.name, range(1))[0].method == "cqr-halving"


def test_a_peers_run_counts_for_its_own_setting_and_ours_never_mix_versions(tmp_path):
    file, trace = tmp_path / "results.csv", Trace([4.0, 12.5], [2.0, 1.0], 1.5, 9)
    peer, first, second = (
        Run("s", "asha", "t", 0, "eta=2"),
        *(Run("s", "ladder", "t", n) for n in (0, 1)),
    )
    for run in (
        peer,
        first._replace(code="a"),
        second._replace(code="a"),
        first._replace(code="b"),
    ):
        Results(file).add(run, trace)
    results = Results(file)
    assert results.traces[peer] == trace
    assert not results.find([peer._replace(setting="eta=3")], "b")
    assert list(results.find([peer, first, second], "b")) == [peer, first]
    assert list(results.find([first, second], "a")) == [first, second]


def test_code_changes_the_digest_and_comments_do_not(tmp_path):
    def digest_of(folder, text):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "a.py").write_text(text)
        return code_digest((folder,), tmp_path)

    assert (
        digest_of("a", "eta = 3") == digest_of("b", "eta=3  # tuned") != digest_of("c", "eta = 4")
    )


def test_the_runner_makes_a_run_once_and_reports_it_beside_the_kept_peer(tmp_path, capsys):
    command = f"functions --tasks branin --seeds 0 --results {tmp_path / 'results.csv'}".split()
    main(command)
    first = capsys.readouterr()
    assert "| function | ladder | optuna-gp |" in first.out and "seed 0" in first.err
    main(command)
    assert capsys.readouterr() == (first.out, "")
