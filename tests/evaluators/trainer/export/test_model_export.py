import errno
import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from training_support import (
    CELL,
    DARTS_NORMAL,
    DARTS_REDUCTION,
    context,
    stripes,
    tiny,
    train,
    write_stripes,
)

import evo
from evaluators.errors import InputError
from evaluators.trainer.export.bundle import Checks, Winner, check_target, export
from evaluators.trainer.export.formats import traced
from evaluators.trainer.latency import Meter
from evaluators.trainer.networks import BUILDERS
from evaluators.trainer.training.evaluator import open_setup
from evo.cli.main import main
from evo.store.directory import RunDirectory
from evo.store.reading import read_status

TEST_PIXELS, TEST_LABELS = stripes(30, seed=1)
TEST_IMAGES = torch.from_numpy(TEST_PIXELS).permute(0, 3, 1, 2) / 255


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    file = tmp_path_factory.mktemp("data") / "stripes.npz"
    return tiny(
        write_stripes(file, x_test=TEST_PIXELS, y_test=TEST_LABELS, classes=["r", "g", "ß"])
    )


@pytest.fixture(scope="module")
def exported(settings, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    recording = train(settings.load(context()), folder / "job", epochs=(0, 1))
    setup = open_setup(settings, "nb201", "cpu")
    winner = Winner({"arch": CELL}, seed=0, epochs=1, checkpoint=recording.checkpoints[1])
    return folder / "out", export(setup, winner, folder / "out"), setup, recording.reports[1]


@pytest.fixture(scope="module")
def linear_setup(settings):
    def linear(_):
        return nn.Sequential(nn.Flatten(), nn.Linear(192, 3))

    return open_setup(tiny(settings.data, model=linear, subset=30, shift=0, lr=0.01), None, "cpu")


def test_with_torch_alone_it_gives_the_recorded_validation_score(exported, tmp_path):
    out, card, setup, recorded = exported
    validation = setup.task.validation
    torch.save(
        [torch.tensor(validation.read()), torch.tensor(validation.targets)], tmp_path / "val"
    )
    usage = re.search(r"```python\n(.*?)```", (out / "model-card.md").read_text("utf-8"), re.S)[1]
    absent = ["evaluators", "evo", "fidelity", "numpy", "torchvision", "PIL", "pydantic"]
    code = f"""
import sys
sys.modules.update(dict.fromkeys({absent}))
{usage}
pixels, labels = torch.load({str(tmp_path / "val")!r})
logits = model(pixels.permute(0, 3, 1, 2) / 255)
print(100 * int((logits.argmax(1) == labels).sum()) / len(labels))
print(torch.nn.functional.cross_entropy(logits, labels).item())
"""
    command = [sys.executable, "-X", "utf8", "-c", code]
    result = subprocess.run(command, cwd=out, capture_output=True, encoding="utf-8")
    assert result.returncode == 0, result.stderr
    name, accuracy, loss = result.stdout.split()
    assert name in json.loads((out / "classes.json").read_bytes()) == ["r", "g", "ß"]
    assert float(accuracy) == recorded["val_acc"] == card.scores["validation"]["acc"]
    assert float(loss) == pytest.approx(recorded["val_loss"], rel=1e-5)


def test_the_cards_code_does_not_load_another_file(exported, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(exported[0], tmp_path / "copy"))
    usage = re.search(r"```python\n(.*?)```", Path("model-card.md").read_text("utf-8"), re.S)[1]
    Path("model.pt2").write_bytes(Path("weights.pt").read_bytes())
    monkeypatch.setattr(torch.export, "load", None)
    with pytest.raises(ValueError, match="not the file that this card describes"):
        exec(usage)


@pytest.mark.parametrize(
    ("licence", "words"),
    [("cc-by-nc-4.0", "cc-by-nc-4.0, which forbids commercial use"), (None, "names no licence")],
)
def test_a_backbones_licence_is_on_the_card_and_printed(exported, licence, words):
    card = replace(exported[1], backbone=("a.b", licence))
    assert words in card.markdown() and words in card.headlines()[-1]


def test_weights_that_no_longer_give_their_result_are_refused(exported, tmp_path):
    out, _, setup, recorded = exported
    winner = Winner({"arch": CELL}, 0, 1, out, recorded_loss=1.1 * recorded["val_loss"])
    with pytest.raises(InputError, match="but the search recorded"):
        export(setup, winner, tmp_path / "out")


def test_a_file_that_came_while_it_trained_is_not_overwritten(linear_setup, tmp_path):
    checks = Checks(of_files=lambda _: (tmp_path / "weights.pt").write_text("mine"))
    with pytest.raises(InputError, match="exists already"):
        export(linear_setup, Winner({}, 0, 1, None), tmp_path, checks=checks)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


def test_the_weights_and_the_cards_statistics_rebuild_the_program(exported):
    out, card, *_ = exported
    network = BUILDERS["nb201"](CELL, 3, 3, width=4, depth=1).eval()
    network.load_state_dict(torch.load(out / "weights.pt", weights_only=True))
    mean, std = (torch.tensor(values).view(3, 1, 1) for values in (card.mean, card.std))
    logits = torch.export.load(out / "model.pt2").module()(TEST_IMAGES)
    torch.testing.assert_close(network((TEST_IMAGES - mean) / std), logits)
    assert card.scores["test"]["acc"] == pytest.approx(
        100 * np.mean(logits.argmax(1).numpy() == TEST_LABELS)
    )


@pytest.mark.parametrize(
    ("space", "arch"),
    [
        ("nb101", "0111001100010000:input+maxpool3x3+conv3x3-bn-relu+output"),
        ("darts", f"3:{DARTS_NORMAL}:{DARTS_REDUCTION}"),
        ("transnas-micro", "64-41414-0_10_212"),
    ],
)
def test_the_other_spaces_export_for_any_batch_size(settings, space, arch):
    sizes = {"width": 6, "depth": None if space == "darts" else 1}
    setup = open_setup(settings.model_copy(update=sizes), space, "cpu")
    model = setup.build({"arch": arch}, seed=0)
    program = traced(model, setup.task.train.shape).module()
    for count in (1, 30):
        torch.testing.assert_close(program(TEST_IMAGES[:count]), model(TEST_IMAGES[:count]))


def test_retraining_takes_all_the_data_and_onnx_agrees(linear_setup, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    card = export(linear_setup, Winner({"note": "```"}, 0, 5, checkpoint=None), tmp_path, onnx=True)
    assert (card.training_samples, list(card.scores)) == (90, ["test"])
    assert card.scores["test"]["acc"] > 90
    assert "````json" in card.markdown()
    session = runtime.InferenceSession(tmp_path / "model.onnx")
    (logits,) = session.run(["logits"], {"images": TEST_IMAGES.numpy()})
    expected = torch.export.load(tmp_path / "model.pt2").module()(TEST_IMAGES)
    torch.testing.assert_close(torch.from_numpy(logits), expected, rtol=1e-4, atol=1e-4)


def test_a_model_that_cannot_be_traced_is_refused_before_it_is_retrained(settings, tmp_path):
    class Branching(nn.Linear):
        def forward(self, x):
            return super().forward(x.flatten(1) if x.sum() > 0 else -x.flatten(1))

    setup = open_setup(tiny(settings.data, model=lambda _: Branching(192, 3)), None, "cpu")
    with pytest.raises(InputError, match="cannot trace"):
        export(setup, Winner({}, 0, 10**9, checkpoint=None), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_an_earlier_export_is_not_overwritten_and_a_file_is_no_folder(exported):
    out, *_ = exported
    with pytest.raises(InputError, match="exists already"):
        check_target(out, onnx=False)
    with pytest.raises(InputError, match="cannot be written"):
        check_target(out / "classes.json" / "deeper", onnx=False)


def test_a_disk_that_fills_leaves_no_part_of_a_model(linear_setup, tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(InputError, match="is unchanged: No space left"):
        export(linear_setup, Winner({}, 0, 1, None), tmp_path / "out")
    assert not list(tmp_path.iterdir())


OWN_CODE = """
from torch import nn

def build(config):
    return nn.Sequential(nn.Flatten(), nn.Linear(192, 3))

def measure(model, sample):
    return 1.0
"""


class TestModelCommand:
    @pytest.fixture
    def model(self, tmp_path, monkeypatch, capsys):
        """Of a search with no test set, on a device that took 1 ms."""
        monkeypatch.chdir(tmp_path)
        Path("own_code.py").write_text(OWN_CODE)
        pixels, labels = stripes(300)
        np.savez("a.npz", x_train=pixels, y_train=labels)
        own = {"model": "own_code.py:build", "latency": "own_code.py:measure"}
        evaluator = {"data": "a.npz", "data_dir": "cache", "proxies": [], "shift": 0, **own}
        evo.search(
            {"lr": {"choices": [0.001]}}, evaluator, epochs=6, budget=1, backend="inline",
            objectives={"val_loss": "minimize", "latency_ms": "minimize"}, dir="run",
        )  # fmt: skip

        def run(*flags, status=0):
            capsys.readouterr()
            assert main(["model", "run", "--out", "out", *flags]) == status
            assert Path("out").exists() == (status == 0)
            return "".join(capsys.readouterr())

        return run

    def test_a_model_that_misses_a_limit_is_not_written(self, model, monkeypatch):
        where = ("--where", "latency_ms<=2")
        monkeypatch.setattr(Meter, "latency_ms", lambda *_: 3.0)
        assert "latency_ms 3, which misses" in model(*where, status=2)
        assert "latency_ms 3, which misses" in model(*where, "--epochs", "10000", status=2)
        monkeypatch.setattr(Meter, "latency_ms", lambda *_: open("unplugged").close())
        assert "could not be timed" in model(*where, status=2)
        assert "could not be timed" in model()

    def test_a_retraining_is_held_to_the_limits_on_scores(self, model):
        best = read_status(RunDirectory.at("run")).best.values["val_loss"]
        printed = model("--where", f"val_loss<={1.01 * best}", "--epochs", "1", status=2)
        assert "which misses val_loss" in printed

    def test_a_retraining_is_scored_and_compared_with_the_searchs_weights(self, model):
        printed = model("--epochs", "1")
        count = int(re.search(r"Validation accuracy, on (\d+) of 60", printed)[1])
        assert "the search's own weights have" in printed and "`test = 0.15`" in printed
        assert f"on {300 - count} images" in Path("out/model-card.md").read_text("utf-8")
