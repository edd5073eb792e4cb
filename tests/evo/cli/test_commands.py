"""run, status, export and confirm, on searches that go well."""

import csv
import io
import json
import subprocess
import sys
from pathlib import Path

import pytest

GENES = """
block = { choices = ["conv", "attention"] }
heads = { choices = [2, 4, 8], when = { block = ["attention"] } }
width = { low = 16, high = 512, log = true }
lr = { low = 1e-4, high = 1e-1, log = true }
"""
TRAINS = """
    import math, random
    def train(job):
        assert ("heads" in job.config) == (job.config["block"] == "attention")
        trained = int((job.checkpoint / "epochs").read_text()) if job.checkpoint else 0
        for epoch in job.epochs:
            trained += 1
            assert trained == epoch
            luck = random.Random(job.seed).random() / 10
            job.report(epoch, loss=abs(math.log10(job.config["lr"]) + 2) + 1 / epoch + luck, cost=7)
        with job.save() as folder:
            (folder / "epochs").write_text(str(trained))
    def size(config):
        return {"params": config["width"] ** 2}
"""


@pytest.mark.parametrize("strategy", ["ladder", pytest.param("mpenas", marks=pytest.mark.slow)])
def test_a_search_stops_some_resumes_others_and_names_its_best(project, strategy):
    project.write(TRAINS, genes=GENES, epochs=27, budget=20, strategy=strategy, workers=2)
    summary = project.command("run", "search.toml").stdout
    status = json.loads(project.command("status", "runs/search", "--json").stdout)
    records = json.loads(project.command("export", "runs/search", "--format", "json").stdout)
    assert (status["state"], status["budget"]) == ("finished", 20)
    assert status["spent"] == pytest.approx(sum(r["cost"] for r in records))
    assert 20 <= status["spent"] < 21
    assert {r["status"] for r in records} == {"done"}
    assert {r["metric:cost"] for r in records} == {7}
    full = [r for r in records if r["to_epoch"] == 27 and not r["replicate"]]
    best = status["best"]
    assert best["value"] == min(r["value"] for r in full) == min(r["loss"] for r in full)
    assert (Path(best["checkpoint"]) / "epochs").read_text() == "27"
    assert best["key"] in summary
    assert best["checkpoint"] in summary
    promotions = [r for r in records if r["from_epoch"]]
    assert all(r["reasons"]["why"] for r in promotions)
    if strategy == "ladder":
        assert promotions
        assert {r["key"] for r in records} > {r["key"] for r in full}


@pytest.mark.slow
def test_a_benchmark_table_config(project, shared):
    (project.folder / "nb201-cifar10.csv.gz").symlink_to(shared / "tables/nb201-cifar10.csv.gz")
    (project.folder / "search.toml").write_text(
        '[search]\nmetric = "val_acc"\ndirection = "maximize"\nbudget = 50\n'
        '[space]\nname = "nb201"\n'
        '[evaluator]\ntable = "nb201-cifar10.csv.gz"\nresumable = false'
    )
    project.run()
    status = project.status()
    assert status.best.config == {"arch": status.best.key}
    assert status.rungs[0] > 0
    assert status.rungs[12] > status.rungs[200] > 0
    assert {r["from_epoch"] for r in project.trainings()} == {0}


def test_constraints_reject_before_training_and_the_summary_compares_with_the_start(project):
    project.write(
        TRAINS,
        genes=GENES,
        evaluator='function = "train.py:train"\nattributes = "train.py:size"',
        extra="[constraints]\nparams = { max = 4096 }\n"
        '[[search.start]]\nblock = "conv"\nwidth = 512\nlr = 0.01',
        epochs=3,
        budget=6,
    )
    summary = project.run().stdout
    baseline, *others = project.trainings()
    assert (baseline["config"]["width"], baseline["status"]) == (512, "done")
    assert {r["status"] for r in others} == {"done", "rejected"}
    for record in others:
        assert (
            (record["cost"] == 0)
            == (record["status"] == "rejected")
            == (record["config"]["width"] > 64)
        )
    best = project.status().best
    assert best.config["width"] <= 64
    assert f"the best differs by {best.value - baseline['value']:+.4g}" in summary


def test_confirm_retrains_with_fresh_seeds_once_and_leaves_the_search_as_it_was(project):
    project.write(TRAINS, genes=GENES, epochs=3, budget=4).run()
    before = project.status()
    project.command("confirm", "run", "--top", 2, "--seeds", 2)
    table = project.command("confirm", "run", "--top", 2, "--seeds", 3).stdout
    fresh = [r for r in project.trainings("done") if r["replicate"]]
    assert len(fresh) == len({r["seed"] for r in fresh}) == 6
    mean = sum(r["value"] for r in fresh if r["key"] == before.best.key) / 3
    assert f"{mean:.6g}" in table
    after = project.status()
    assert (after.best, after.spent, after.state) == (before.best, before.spent, "finished")
    assert len(list(project.directory.checkpoints.iterdir())) == 4 + len(fresh)


def test_csv_export_keeps_users_text_from_becoming_a_formula(project):
    code = """
        from evaluators.errors import ContractError
        def train(job):
            if job.config["k"] == "b":
                raise ContractError("@SUM(A1)")
            job.report(1, **{"loss": -1, "=2+2": -3})
    """
    project.write(code, genes='k = { choices = ["=1+1", "b"] }', budget=2).run()
    rows = list(csv.DictReader(io.StringIO(project.command("export", "run").stdout)))
    assert {row["error"] for row in rows} == {"", "'@SUM(A1)"}
    assert {row["'=2+2"] for row in rows} == {"", "-3.0"}
    assert {json.loads(row["config"])["k"] for row in rows} == {"=1+1", "b"}


@pytest.mark.parametrize("command", ["--help", "status"])
def test_light_commands_import_nothing_heavy(project, command):
    project.write("def train(job): return 1", budget=1).run()
    imports = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "evo", command, "run"],
        cwd=project.folder,
        capture_output=True,
        text=True,
        check=True,
    ).stderr
    assert "argparse" in imports
    assert not [name for name in ("numpy", "pydantic", "anyio", "rich") if name in imports]
