import errno
import json
import os
import re
import subprocess
import sys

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

from evaluators.errors import InputError
from evaluators.export.bundle import Winner, check_target, export
from evaluators.export.formats import traced
from evaluators.export.whole import write_whole
from evaluators.networks import BUILDERS
from evaluators.training.evaluator import open_setup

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


def test_retraining_takes_all_the_data_and_onnx_agrees(settings, tmp_path):
    runtime = pytest.importorskip("onnxruntime")

    def linear(_):
        return nn.Sequential(nn.Flatten(), nn.Linear(192, 3))

    setup = open_setup(tiny(settings.data, model=linear, subset=30, shift=0, lr=0.01), None, "cpu")
    card = export(setup, Winner({"note": "```"}, 0, 5, checkpoint=None), tmp_path, onnx=True)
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


@pytest.mark.parametrize("out", ["new", "."])
@pytest.mark.parametrize("call", ["fsync", "rename"])
def test_a_disk_that_fills_leaves_no_part_of_a_model(tmp_path, monkeypatch, out, call):
    real, calls = getattr(os, call), []

    def full(*args):
        calls.append(args)
        if len(calls) == 2 or out == "new":
            raise OSError(errno.ENOSPC, "No space left")
        return real(*args)

    (tmp_path / "notes.txt").touch()
    monkeypatch.setattr(os, call, full)
    with pytest.raises(InputError, match="is unchanged: No space left"):
        write_whole(tmp_path / out, {"a": b"1", "b": b"2"})
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
