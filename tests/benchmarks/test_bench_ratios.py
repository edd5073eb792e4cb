from dataclasses import replace

import numpy as np
import pytest

from benchmarks.catalogue import CATALOGUE, GENE_FAMILIES, SET_ASIDE, select
from benchmarks.methods import plan
from benchmarks.peers.kept import KeptRuns
from benchmarks.protocol import Run, Trace
from benchmarks.ratios import Ratios, baseline_ranks
from benchmarks.targets import check_ratios

DIABETES, DIGITS = select(["boosting"])


def test_every_third_table_of_a_family_is_set_aside():
    lcbench = [table.name for table in select(["lcbench"]) if table.name in SET_ASIDE]
    assert lcbench == ["lcbench-final-covertype", "lcbench-final-segment"]
    assert (DIABETES.name in SET_ASIDE, DIGITS.name in SET_ASIDE) == (False, True)


def test_a_family_has_one_best_peer_which_ran_on_all_its_tables():
    by_method = {"ladder": (4, 9), "asha": (2, 72), "random": (16, 16), "rea": (1, 1), "hebo": (1,)}
    ranks = {
        (method, table): rank
        for method, pair in by_method.items()
        for table, rank in zip((DIABETES, DIGITS), pair, strict=False)
    }
    ratios = Ratios("ladder", ranks, ranks)
    assert ratios.by_family() == {"boosting": (pytest.approx(0.5), "asha")}
    assert ratios.by_family(SET_ASIDE) == {"boosting": (pytest.approx(9 / 16), "random")}
    assert ratios.by_table()[DIABETES] == (pytest.approx(4), "hebo")


def test_one_bad_table_fails_its_target_though_the_means_hold():
    tables = select(GENE_FAMILIES)
    ranks = {(m, table): rank for m, rank in (("ladder", 2), ("random", 10)) for table in tables}
    ranks["ladder", DIABETES] = 21
    ratios = Ratios("ladder", ranks, ranks)
    failed = [check for check in check_ratios(ratios, ratios) if not check.holds]
    assert [(check.figure.split()[-1], check.measured) for check in failed] == [
        (DIABETES.name, "2.10")
    ]


def test_published_baselines_replace_our_runs_of_the_same_peers(tmp_path):
    (tmp_path / "tables").mkdir()
    lines = "table,method,rank@15,rank@25\nboosting-diabetes,syne-asha,9,4\n"
    (tmp_path / "tables" / "baselines.csv").write_text(lines)
    measured = {("asha", DIABETES): 1, ("asha", DIGITS): 2, ("hebo", DIGITS): 3}
    expected = {("asha", DIABETES): pytest.approx(6), ("asha", DIGITS): 2}
    assert baseline_ranks(measured, tmp_path) == expected


def test_a_halving_peer_becomes_its_sampler_where_there_is_one_rung():
    assert plan("cqr-halving", CATALOGUE["lcbench-final-higgs"])[0].method == "cqr"
    assert plan("cqr-halving", DIGITS)[0].method == "cqr-halving"


def test_a_kept_run_holds_its_improvements_as_ranks_for_its_own_setting(tmp_path):
    path, finals = tmp_path / "runs.csv", np.array([0.71, 0.13, np.nan, 0.37, 0.37])
    run, kept = Run("asha", DIGITS, 3, DIGITS.horizon), KeptRuns(path)
    kept.add(run, Trace([4, 4, 8, 12.5], [0.71, 0.37, 0.71, 0.13], 1.5, 9), finals)
    kept.add(replace(run, workers=8), Trace([1], [0.13]), finals)
    kept.save()
    assert path.read_text().endswith(",4:2 12.5:1\n")
    assert KeptRuns(path).load(run, finals) == Trace([4, 12.5], [0.37, 0.13], 1.5, 9)
    assert KeptRuns(path).load(replace(run, workers=8), finals) is None
    path.write_text(path.read_text().replace("eta=2", "eta=5"))
    assert KeptRuns(path).load(run, finals) is None
