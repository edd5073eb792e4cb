"""Short searches with real workers and real training, and `evoladder model` after them."""

import json
import re
import runpy
import shutil
import sqlite3
import tomllib
from contextlib import closing

import pytest
import torch
from harness import ROOT
from training_support import DARTS_NORMAL, DARTS_REDUCTION, write_stripes

import evo
from evaluators.architectures import NOTATIONS
from evaluators.trainer.data.named import DEBIAN_FASHION_MNIST
from evo.cli.main import main
from evo.config.files import DEFAULT_SEARCH
from evo.store.directory import RunDirectory
from evo.store.reading import read_status, read_trainings

EXAMPLES = ROOT / "examples"


def search(space, evaluator, folder, **settings):
    settings = {"metric": "val_loss", "direction": "minimize", "epochs": 2, "budget": 2} | settings
    run = evo.search(space, evaluator, dir=folder / "run", workers=1, progress=False, **settings)
    return run.best, finished_trainings(run.dir)


def finished_trainings(folder):
    directory = RunDirectory.at(folder)
    # A candidate that breaks a constraint is rejected untrained.
    trainings = [t for t in read_trainings(directory) if t["status"] != "rejected"]
    assert read_status(directory).state == "finished"
    assert {training["status"] for training in trainings} == {"done"}
    return trainings


@pytest.mark.parametrize(
    "space", ["nb101", "transnas-macro", pytest.param("transnas-micro", marks=pytest.mark.slow)]
)
def test_a_space_is_searched(space, tmp_path):
    evaluator = {"data": write_stripes(tmp_path / "stripes.npz"), "width": 6, "depth": 1}
    best, trainings = search(space, evaluator, tmp_path, backend="inline")
    assert len({training["key"] for training in trainings}) > 1
    assert str(NOTATIONS[space](best.key)) == best.config["arch"]
    assert (best.checkpoint / "weights.pt").is_file()


@pytest.mark.parametrize(
    ("held", "varying"),
    [
        ({}, {"depth", "normal", "reduction"}),
        ({"depth": 3}, {"normal", "reduction"}),
        ({"normal": DARTS_NORMAL, "reduction": DARTS_REDUCTION}, {"depth"}),
    ],
    ids=["all", "depth held", "cells held"],
)
@pytest.mark.slow
def test_darts_is_searched(held, varying, tmp_path):
    space = {"name": "darts", "depth": {"low": 3, "high": 6}} | held
    evaluator = {"data": write_stripes(tmp_path / "stripes.npz"), "width": 2}
    _, trainings = search(space, evaluator, tmp_path, epochs=1, budget=4, strategy="random")
    networks = [NOTATIONS["darts"](training["key"]) for training in trainings]
    parts = ("depth", "normal", "reduction")
    assert {part for part in parts if len({getattr(n, part) for n in networks}) > 1} == varying


@pytest.mark.slow
def test_the_default_search_climbs_the_ladder_on_a_small_budget(tmp_path):
    config = tomllib.loads(DEFAULT_SEARCH.read_text("utf-8"))
    shorter = config["search"] | {"epochs": 9, "budget": 3}
    best, trainings = search(config["space"], config["evaluator"], tmp_path, **shorter)
    assert read_status(RunDirectory.at(tmp_path / "run")).rungs[0] > 0
    assert {t["key"] for t in trainings} > {t["key"] for t in trainings if t["to_epoch"] == 9}
    assert any(training["from_epoch"] > 0 for training in trainings)
    assert best.value > 90


@pytest.mark.slow
def test_the_fashion_mnist_example_on_a_small_budget(tmp_path):
    if not DEBIAN_FASHION_MNIST.is_dir():
        pytest.skip("Debian's dataset-fashion-mnist is not installed")
    config = tomllib.loads((EXAMPLES / "fashion_mnist" / "search.toml").read_text("utf-8"))
    evaluator = config["evaluator"] | {"subset": 600, "data_dir": tmp_path / "data"}
    best, _ = search(config["space"], evaluator, tmp_path, **config["search"] | {"budget": 2})
    assert best.value > 50


def run_image_example(folder, name, setting):
    shutil.copytree(
        EXAMPLES / "images", folder, ignore=shutil.ignore_patterns("runs", "shapes", "model")
    )
    runpy.run_path(str(folder / "draw.py"))
    config = folder / name
    config.write_text(
        config.read_text("utf-8").replace("[search]", f"[search]\n{setting}"), "utf-8"
    )
    assert main(["run", str(config), "--dir", str(folder / "run")]) == 0
    finished_trainings(folder / "run")
    return folder


def test_the_image_example_describes_its_data_once_and_gives_a_model(tmp_path, caplog):
    folder = run_image_example(tmp_path / "project", "search.toml", "workers = 2")
    assert caplog.text.count("3 classes, with train+validation images: circle 64+16") == 1
    assert read_status(RunDirectory.at(folder / "run")).best.value > 70
    assert main(["model", str(folder / "run"), "--out", str(tmp_path / "out")]) == 0
    card = (tmp_path / "out/model-card.md").read_text("utf-8")
    assert int(re.search(r"([\d,]+) parameters", card)[1].replace(",", "")) <= 20_000
    assert json.loads((tmp_path / "out/classes.json").read_bytes()) == ["circle", "cross", "square"]


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own") / "project"
    return run_image_example(folder, "own_model.toml", 'backend = "inline"')


class TestModelCommand:
    @pytest.fixture
    def project(self, searched, tmp_path):
        return shutil.copytree(searched, tmp_path / "moved")

    @pytest.fixture
    def model(self, project, capsys):
        def run(*flags, status=0):
            command = ["model", str(project / "run"), "--out", str(project / "out"), *flags]
            assert main(command) == status
            assert (project / "out" / "model.pt2").exists() == (status == 0)
            return "".join(capsys.readouterr())

        return run

    def test_a_users_model_has_the_score_that_the_search_recorded(self, project, model):
        best = read_status(RunDirectory.at(project / "run")).best
        printed = model()
        assert f"Validation accuracy: {best.value:.2f}%" in printed
        assert "code changed" not in printed

    @pytest.mark.slow
    def test_changed_data_is_refused_unless_it_is_trained_on(self, project, model):
        next((project / "shapes" / "cross").iterdir()).unlink()
        assert "the data has changed" in model(status=2)
        model("--epochs", "2")
        card = (project / "out" / "model-card.md").read_text("utf-8")
        assert "retrained from scratch for 2 epochs on 200 images" in card

    def test_a_checkpoint_with_other_weights_is_refused(self, project, model):
        weights = read_status(RunDirectory.at(project / "run")).best.checkpoint / "weights.pt"
        torch.save({name: 2 * value for name, value in torch.load(weights).items()}, weights)
        assert "is damaged or missing" in model(status=2)

    def test_an_earlier_epochs_checkpoint_does_not_pass_for_the_last(self, project, model):
        with closing(sqlite3.connect(RunDirectory.at(project / "run").database)) as db, db:
            db.execute("UPDATE checkpoints SET epoch = epoch - 1")
        assert "only the checkpoint of epoch 8" in model(status=2)

    def test_code_that_changed_but_takes_the_weights_is_refused(self, project, model):
        code = project / "model.py"
        code.write_text(code.read_text("utf-8").replace("ReLU", "Tanh"), "utf-8")
        assert "ran other code" in model(status=2)

    def test_no_epochs_are_refused(self, model):
        assert "--epochs must be" in model("--epochs", "0", status=2)


def test_only_the_trainers_searches_have_a_model(tmp_path, capsys):
    table = tmp_path / "table.csv"
    table.write_text("gene:x,value@1\n1,1\n2,2\n")
    run = evo.search(None, table, direction="maximize", budget=2, dir=tmp_path / "run")
    assert main(["model", str(run.dir), "--out", str(tmp_path / "out")]) == 2
    assert "only the built-in trainer" in capsys.readouterr().err
