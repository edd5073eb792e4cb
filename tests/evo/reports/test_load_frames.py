import shutil
import subprocess
import sys

import pytest
from reports_support import GENES, MARKUP, loss, scores, search, train

import evo


def test_the_frames_agree_with_the_run(ladder_run):
    candidates, jobs, best = ladder_run.candidates, ladder_run.jobs, ladder_run.best
    full = candidates[candidates.state == "full"]
    winner = full[full.value == full.value.min()].set_index("key", drop=False).loc[best.key]
    assert (winner.key, winner.value, winner.epoch) == (best.key, best.value, 9)
    assert {name: winner[name] for name in GENES} == best.config
    assert candidates.cost.sum() == pytest.approx(ladder_run.spent) == jobs.cost.sum()
    assert set(candidates[candidates.state == "failed"].key) == set(
        jobs[jobs.status == "failed"].key
    )
    assert set(candidates[candidates.state == "untrained"].key).isdisjoint(jobs.key)
    assert candidates[candidates.state == "stopped"].epoch.between(1, 8).all()
    assert set(candidates.parents.explode().dropna()) <= set(candidates.key)
    assert {"proxy:knows", f"proxy:{MARKUP}"} <= set(candidates.columns)


def test_curves_hold_each_epoch_once_although_promotions_retrain(ladder_run):
    assert (ladder_run.jobs.from_epoch == 0).all() and ladder_run.jobs.key.duplicated().any()
    curves = ladder_run.curves
    assert not curves.duplicated(["key", "replicate", "epoch"]).any()
    curve = curves[curves.key == ladder_run.best.key]
    assert list(curve.epoch) == list(range(1, 10))
    assert list(curve.val_loss) == [loss(ladder_run.best.config, e) for e in range(1, 10)]


def test_names_that_are_taken_get_a_prefix(tmp_path):
    async def evaluator(job):
        job.report(1, val_loss=job.config["value"] / 10, key=7, replicate=8, cost=9)

    genes = {"value": {"choices": [3, 4]}, "gene:value": {"choices": ["a"]}}
    run = search(tmp_path, evaluator, genes | {"key": {"choices": ["k"]}}, epochs=1, budget=2)
    first = run.candidates.sort_values("value").iloc[0]
    assert first[["value", "gene:gene:value", "gene:value", "gene:key"]].tolist() == [
        *(0.3, 3, "a", "k")
    ]
    assert first.key == run.best.key
    assert run.curves.iloc[0][["replicate", "metric:key", "metric:replicate"]].tolist() == [0, 7, 8]
    assert run.jobs.iloc[0][["cost", "metric:cost"]].tolist() == [1, 9]


def test_an_empty_run_has_empty_frames_with_their_columns(empty_run):
    assert empty_run.best is None
    for frame in (empty_run.candidates, empty_run.jobs, empty_run.curves):
        assert frame.empty and "key" in frame.columns


def test_a_candidate_that_breaks_a_constraint_is_infeasible(tmp_path):
    run = search(tmp_path, budget=12, constraints={"memory": {"max": 4}})
    trained = run.candidates[run.candidates.state != "failed"]
    assert set(trained.state) == {"full", "infeasible"}
    assert ((trained.depth > 4) == (trained.state == "infeasible")).all()


def test_replicates_leave_the_candidates_as_they_were(ladder_run, tmp_path):
    copy = shutil.copytree(ladder_run.dir, tmp_path / "copy")
    evo.confirm(copy, {"function": train, "proxies": scores}, top=1, seeds=2)
    run = evo.load(copy)
    assert run.candidates.equals(ladder_run.candidates)
    assert set(run.jobs.replicate) == set(run.curves.replicate) == {0, 1, 2}


def test_pandas_loads_with_the_first_frame_and_torch_never(ladder_run):
    script = """
import sys, evo
run = evo.load(sys.argv[1])
assert run.best and "pandas" not in sys.modules
assert len(run.candidates) and len(run.jobs) and len(run.curves)
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, ladder_run.dir], check=True)
