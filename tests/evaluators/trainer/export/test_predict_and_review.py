"""`evoladder predict`, the review of the best model, and a retraining that resumes."""

import base64
import csv
import io
import json
import os
import pickle
import re
import runpy
import shutil
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from harness import ROOT
from image_files import NAMES, PIXELS, write_folder
from PIL import Image
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook
from training_support import context, stripes, tiny, train

import evo
from evaluators.csv_format import row_printer
from evaluators.errors import InputError
from evaluators.trainer.data.preprocessing import Preprocessing
from evaluators.trainer.data.samples import Samples
from evaluators.trainer.export import retraining
from evaluators.trainer.export.bundle import Winner, export
from evaluators.trainer.review import never_predicted, read_review
from evaluators.trainer.training import loop
from evaluators.trainer.training.evaluator import open_setup
from evaluators.trainer.training.review import review_of
from evo.cli.main import main

ODD = "=<b>red"
CLASSES = [*NAMES[:2], ODD]
FLAT_RECORD = json.dumps(
    {"task": "classes", "inputs": "images", "values": "bytes", "length": None, "sample_rate": None}
)


def linear(_):
    return nn.Sequential(nn.Flatten(), nn.LazyLinear(3))


def predict(capsys, *words, status=0):
    capsys.readouterr()
    assert main(["predict", *map(str, words)]) == status
    printed = capsys.readouterr()
    return list(csv.DictReader(io.StringIO(printed.out))), printed.err


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """With a picture in the wrong class folder, and large test pictures of which some are noise."""
    root = tmp_path_factory.mktemp("photos")
    write_folder(root / "train", 60, CLASSES)
    write_folder(root / "val", 12, CLASSES, start=60)
    (root / "val/blue/60.png").rename(root / "val/café/60.png")
    pixels, labels = stripes(30, seed=1)
    pixels[:9] = PIXELS[1]
    for row, label in enumerate(labels):
        (root / "test" / CLASSES[label]).mkdir(parents=True, exist_ok=True)
        large = Image.fromarray(pixels[row]).resize((24, 16), Image.Resampling.NEAREST)
        large.save(root / "test" / CLASSES[label] / f"{row}.png")
    return root


@pytest.fixture(scope="module")
def settings(photos):
    return tiny(photos, model=linear, image_size=8, shift=0, lr=0.01)


@pytest.fixture(scope="module")
def exported(settings, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    checkpoint = train(settings.load(context(None)), folder / "job", config={}).checkpoints[9]
    card = export(open_setup(settings, None, "cpu"), Winner({}, 0, 9, checkpoint), folder / "model")
    return folder / "model", card


class TestPredict:
    def test_it_gives_the_scores_on_the_card(self, exported, photos, capsys):
        model, card = exported
        rows, _ = predict(capsys, model, photos / "test", "--probabilities")
        truths = [Path(row["file"]).parent.name for row in rows]
        right = [row["class"].lstrip("'") == truth for row, truth in zip(rows, truths, strict=True)]
        assert 100 * np.mean(right) == card.scores["test"]["acc"] == 80
        chances = [float(r[f"probability:{t}"]) for r, t in zip(rows, truths, strict=True)]
        assert -np.log(chances).mean() == pytest.approx(card.scores["test"]["loss"], rel=0.01)
        assert f"'{ODD}" in {row["class"] for row in rows}
        assert "| café | 10 | 100.0% | 62.5% |" in card.markdown()

    def test_arrays_do_too_and_an_unreadable_file_costs_only_its_row(
        self, exported, tmp_path, capsys
    ):
        np.save(tmp_path / "one.npy", PIXELS[0].transpose(2, 0, 1))
        np.savez(tmp_path / "many.npz", x_train=PIXELS[2:], x_test=PIXELS[:2])
        np.save(tmp_path / "floats.npy", PIXELS[0] / 255)
        np.save(tmp_path / "grey.npy", PIXELS[0, ..., 0])
        (tmp_path / "cut.jpg").write_text("no picture")
        names = ("cut.jpg", "one.npy", "floats.npy", "grey.npy", "many.npz")
        rows, errors = predict(capsys, exported[0], *(tmp_path / n for n in names), status=2)
        assert [(Path(row["file"]).name, row["class"]) for row in rows] == [
            ("one.npy", "blue"),
            ("many.npz[0]", "blue"),
            ("many.npz[1]", "café"),
        ]
        assert "cut.jpg: not a format" in errors and "not from floats" in errors
        assert "not images of 8x8 in 1 channel" in errors and "3 files could not" in errors

    @pytest.mark.parametrize("stored", [None, FLAT_RECORD], ids=["release 0.1.0", "flat record"])
    def test_an_older_model_reads_files_as_it_was_trained_to(
        self, stored, exported, photos, tmp_path, capsys
    ):
        def as_it_was(files):
            del files["extra/evoladder.json"]
            files |= {"extra/evoladder.json": stored} if stored else {}

        rewrite_program(old := shutil.copytree(exported[0], tmp_path / "old"), as_it_was)
        before = {file: file.read_bytes() for file in old.iterdir()}
        shape, white = np.full((2, 8, 8, 4), 255, np.uint8)
        shape[:4, :, 3] = 0
        Image.fromarray(shape).save(tmp_path / "shape.png")
        Image.fromarray(white).save(tmp_path / "white.png")
        pages = {"save_all": True, "append_images": [Image.fromarray(PIXELS[0]).convert("RGBA")]}
        Image.fromarray(white).save(tmp_path / "pages.tif", **pages)
        rows, _ = predict(capsys, old, photos / "val", tmp_path, "--probabilities")
        new, _ = predict(capsys, exported[0], photos / "val", "--probabilities")
        assert rows[:12] == new and len(rows) == 15
        assert len({tuple(row.values())[1:] for row in rows[12:]}) == 1
        assert before == {file: file.read_bytes() for file in old.iterdir()}

    @pytest.mark.parametrize("task", ["regression", "labels"])
    def test_other_tasks_are_answered_in_the_datas_terms(self, task, tmp_path, capsys):
        x = np.random.default_rng(0).normal(size=(200, 3))
        np.savez(
            tmp_path / "a.npz", x=x, y=x > 0 if task == "labels" else 900 + 50 * x, classes=NAMES
        )
        settings = tiny(tmp_path / "a.npz", model=linear, task=task, inputs="arrays")
        card = export(open_setup(settings, None), Winner({}, 0, 9, None), tmp_path / "model")
        np.save(tmp_path / "new.npy", [1, -1, 2])
        (row,), _ = predict(capsys, tmp_path / "model", tmp_path / "new.npy")
        if task == "labels":
            assert row["labels"] == "blue;red"
            return
        words = (tmp_path / "model", tmp_path / "new.npy", "--probabilities")
        assert "no probabilities" in predict(capsys, *words, status=2)[1]
        values = [float(row[name]) for name in NAMES]
        assert values == pytest.approx([950, 850, 1000], abs=2)
        weight, bias = torch.load(tmp_path / "model/weights.pt").values()
        scale, offset = (
            json.loads(re.search(f"{n} = (.*)", card.markdown())[1]) for n in ("scale", "offset")
        )
        bare = weight.numpy() @ ((np.array([1, -1, 2]) - card.mean) / card.std) + bias.numpy()
        assert bare * scale + offset == pytest.approx(values)

    def test_a_model_of_tokens_gets_integers_and_no_others(self, tmp_path, capsys):
        def tokens(_):
            return nn.Sequential(nn.Embedding(900, 2), nn.Flatten(), nn.Linear(8, 2))

        x = np.random.default_rng(0).integers(0, 900, (40, 4))
        np.savez(tmp_path / "a.npz", x=x, y=x[:, 0] % 2)
        setup = open_setup(tiny(tmp_path / "a.npz", model=tokens, inputs="arrays"), None)
        card = export(setup, Winner({}, 0, 1, None), tmp_path / "model")
        assert "takes an int64 batch" in card.markdown()
        np.save(tmp_path / "new.npy", [[1, 2, 3, 4], [1, 2, 3, 900], [1, 2, 3, 4.5]])
        rows, errors = predict(capsys, tmp_path / "model", tmp_path / "new.npy", status=2)
        assert [row["file"][-3:] for row in rows] == ["[0]"]
        assert "[1]: the model cannot take it" in errors and "[2]: the model takes whole" in errors

    def test_slips_are_named(self, exported, photos, tmp_path, capsys):
        broken = shutil.copytree(exported[0], tmp_path / "broken")
        (broken / "model.pt2").write_bytes((broken / "model.pt2").read_bytes()[:999])
        shutil.copy(exported[0] / "model.pt2", broken / "other.pt2")
        renamed = shutil.copytree(exported[0], tmp_path / "renamed")
        (renamed / "classes.json").write_text('["a", "b", "c", "d"]')
        for words, message in (
            ((broken / "other.pt2", photos), "only a folder's model.pt2"),
            ((renamed, photos), "has 4 names, for 3 outputs"),
            ((photos, exported[0]), "has no model.pt2"),
            ((exported[0], tmp_path / "absent.png"), "there is no file"),
            ((exported[0], broken), "has no pictures"),
            ((broken, photos), "cut short"),
        ):
            assert message in predict(capsys, *words, status=2)[1]

    def test_a_model_of_one_channel_gets_grey_at_its_own_scale(self, tmp_path):
        def read(train):
            trained = Preprocessing().as_trained_on(Samples.of(train, np.zeros(len(train))))
            return trained.read(tmp_path / "a.png")

        grey = PIXELS[..., :1]
        Image.fromarray(grey[0, ..., 0]).save(tmp_path / "a.png")
        assert np.array_equal(read(grey), grey[0])
        assert read(grey / 255) == pytest.approx(grey[0] / 255, abs=1e-5)
        with pytest.raises(InputError, match="floats of its own scale"):
            read(grey - 99.0)


@pytest.mark.parametrize(
    ("prefix", "cells"),
    [
        ("", ["-1", "+1", "-0.5", "+1e-3", "-5%", "-1;+1", "+", "++", "-", "A+"]),
        ("'", ["=1", "-1+2", "+A1", "@x", " =1", "\t-x", "-1;=x", "-1\n=x", "\uff1d1"]),
    ],
)
def test_only_what_a_spreadsheet_would_work_out_is_changed(prefix, cells, capsys):
    row_printer()(cells)
    assert next(csv.reader(io.StringIO(capsys.readouterr().out))) == [prefix + c for c in cells]


class Trace:
    """Unpickling it leaves a folder."""

    def __reduce__(self):
        return os.makedirs, ("trace",)


def rewrite_program(folder, change):
    with zipfile.ZipFile(folder / "model.pt2") as archive:
        files = {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}
    change(files)
    with zipfile.ZipFile(folder / "model.pt2", "w") as archive:
        for name, content in files.items():
            archive.writestr(f"archive/{name}", content)


def pickle_at(name):
    def change(files):
        torch.save(Trace(), stream := io.BytesIO())
        files[name] = stream.getvalue()

    return change


def replaced(name, old, new):
    def change(files):
        assert old.encode() in files[name]
        files[name] = files[name].replace(old.encode(), new.encode(), 1)

    return change


def pickled_weight(files):
    pickle_at("data/weights/weight_0")(files)
    replaced("data/weights/model_weights_config.json", 'pickle": false', 'pickle": true')(files)


def pickled_object(files):
    files["data/constants/opaque_obj_0"] = pickle.dumps(Trace())
    entry = {"path_name": "opaque_obj_0", "is_param": False, "use_pickle": False}
    listed = {"config": {"thing": entry | {"tensor_meta": None}}}
    files["data/constants/model_constants_config.json"] = json.dumps(listed)


def second_program(files):
    for name in [name for name in files if "/model" in name and name.endswith(".json")]:
        files[name.replace("/model_", "/other_").replace("/model.", "/other.")] = files[name]
    pickle_at("data/sample_inputs/other.pt")(files)


LEAVE_A_TRACE = "__import__('os').makedirs('trace')"
GRAPH = "models/model.json"


@pytest.mark.parametrize(
    ("change", "is_refused"),
    [
        (pickle_at("data/sample_inputs/model.pt"), False),
        (pickle_at("data/weights/model.pt"), False),
        (pickle_at("data/constants/model.pt"), False),
        (second_program, False),
        (replaced(GRAPH, '"guards_code": [', f'"guards_code": ["{LEAVE_A_TRACE}"'), False),
        (pickled_weight, True),
        (pickled_object, True),
        (replaced(GRAPH, '"expr_str": "', f'"expr_str": "{LEAVE_A_TRACE} or '), True),
        (replaced(GRAPH, '_names": ["inputs', f'_names": ["inputs={LEAVE_A_TRACE}'), True),
    ],
)
def test_no_code_in_a_models_file_is_run(
    change, is_refused, exported, photos, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    changed = shutil.copytree(exported[0], tmp_path / "changed")
    rewrite_program(changed, change)
    rows, errors = predict(capsys, changed, photos / "val", status=2 * is_refused)
    assert not Path("trace").exists()
    if is_refused:
        assert "could run" in errors
    else:
        assert rows == predict(capsys, exported[0], photos / "val")[0]


class TestReview:
    def test_the_report_shows_the_mislabelled_picture_and_needs_no_data(self, photos, tmp_path):
        data = shutil.copytree(photos, tmp_path / "data")
        evaluator = {"data": data, "model": linear, "image_size": 8, "shift": 0, "proxies": []}
        run = evo.search(
            {"lr": {"choices": [0.01]}}, evaluator, metric="val_acc", direction="maximize",
            epochs=20, budget=1, backend="inline", dir=tmp_path / "run", progress=False,
        )  # fmt: skip
        review = read_review(run.best.checkpoint)
        assert [(c.name, c.present, c.predicted, c.right) for c in review.classes] == [
            (ODD, 4, 4, 4), ("blue", 3, 4, 3), ("café", 5, 4, 4),
        ]  # fmt: skip
        assert review.confusions == [(0, 0, 4), (1, 1, 3), (2, 1, 1), (2, 2, 4)]
        shutil.rmtree(data)
        words = ["report", str(run.dir), "--out", str(tmp_path / "report.html")]
        assert main(words) == 0
        assert not re.search(r"60\.png|image/png", (tmp_path / "report.html").read_text("utf-8"))
        assert main([*words, "--samples"]) == 0
        page = (tmp_path / "report.html").read_text("utf-8")
        assert "Confusion matrix" in page and ODD not in page and "=&lt;b&gt;red" in page
        assert "<b>café</b>, taken for blue" in page and "café/60.png" in page
        (picture,) = re.findall('data:image/png;base64,([^"]+)', page)
        assert np.array_equal(Image.open(io.BytesIO(base64.b64decode(picture))), PIXELS[60])

    def test_the_summary_names_the_classes_that_are_never_predicted(self, photos, tmp_path, capsys):
        def stubborn(_):
            return nn.Sequential(nn.Threshold(9, 0), linear(_))

        evaluator = {"data": photos, "model": stubborn, "image_size": 8, "proxies": []}
        run = evo.search(
            {"lr": {"choices": [0.01]}}, evaluator, metric="val_acc", direction="maximize",
            epochs=1, budget=1, backend="inline", dir=tmp_path / "run", progress=False,
        )  # fmt: skip
        main(["status", str(run.dir)])
        assert "never predicts 2 of the 3 classes" in capsys.readouterr().out

    def test_the_worst_come_first_in_every_task(self, tmp_path):
        def review(task, targets, outputs):
            waves = np.arange(3 * 16.0).reshape(3, 16)
            np.savez(tmp_path / "a.npz", x=waves, y=targets, x_val=waves, y_val=targets)
            given = tiny(
                tmp_path / "a.npz", model=linear, task=task, inputs="signals", accept="copies"
            )
            return review_of(open_setup(given, None).task, torch.tensor(outputs))

        found = review("regression", [1, 2, 3], [[1.5], [2], [0]])
        assert [(m.source[-5:], m.truth, m.answer) for m in found.mistakes] == [
            ("row 2", "3", "0"),
            ("row 0", "1", "1.5"),
        ]
        assert found.numbers == {"target": [(1, 1.5), (2, 2), (3, 0)]}
        found = review("labels", ["a;b", "a", ""], [[1.0, -1], [1, -1], [5, -1]])
        assert [(m.truth, m.answer) for m in found.mistakes] == [("no label", "a"), ("a + b", "a")]
        assert never_predicted(found.classes) == ["b"]


class TestRetraining:
    @pytest.fixture
    def retrain(self, settings, tmp_path, monkeypatch):
        monkeypatch.setattr(retraining, "SECONDS_BETWEEN_SAVES", 0)

        def run(stop_at=None, seed=0, fails=False):
            """The epochs that it trained, and the weights."""
            trained = []

            def progress(epochs):
                for epoch in epochs:
                    if epoch == stop_at:
                        raise KeyboardInterrupt
                    trained.append(epoch)
                    yield epoch

            setup = open_setup(settings, None, "cpu")
            job = (setup, setup.task.load_everything(), {}, seed, 4)
            with retraining.ResumableTraining(*job, home=tmp_path) as training:
                training.run(progress)
                if fails:
                    raise InputError("the disk is full")
                training.discard()
                return trained, training.model.network.state_dict()

        return run

    def test_it_goes_on_to_the_weights_of_an_unbroken_one(self, retrain, tmp_path):
        _, unbroken = retrain()
        with pytest.raises(KeyboardInterrupt):
            retrain(stop_at=3)
        assert retrain(seed=1)[0] == [1, 2, 3, 4]
        trained, weights = retrain()
        assert trained == [3, 4] and not list(tmp_path.iterdir())
        torch.testing.assert_close(weights, unbroken, rtol=0, atol=0)

    def test_other_code_does_not_go_on_from_its_weights(self, settings):
        def other(_):
            return nn.Sequential(nn.Flatten(), nn.Tanh(), nn.LazyLinear(3))

        setups = (
            open_setup(settings.model_copy(update={"model": m}), None)
            for m in (linear, linear, other)
        )
        first, same, changed = (retraining._name(s, s.task.train, []) for s in setups)
        assert first == same != changed

    def test_a_model_that_could_not_be_written_is_not_trained_again(self, retrain):
        with pytest.raises(InputError):
            retrain(fails=True)
        assert retrain()[0] == []

    def test_a_timed_one_goes_on_and_winds_down_within_an_epoch(
        self, settings, tmp_path, monkeypatch
    ):
        rates = []  # each step takes a second
        monkeypatch.setattr(loop, "time", SimpleNamespace(monotonic=lambda: 1 + len(rates)))
        monkeypatch.setattr(retraining, "SECONDS_BETWEEN_SAVES", 0)
        setup = open_setup(settings.model_copy(update={"batch_size": 2}), None, "cpu")

        def timed(seconds, **options):
            job = (setup, setup.task.train[:24], {}, 0, 99)
            return retraining.ResumableTraining(*job, seconds=seconds, home=tmp_path, **options)

        with register_optimizer_step_post_hook(
            lambda optimizer, *_: rates.append(optimizer.param_groups[0]["lr"])
        ):
            with timed(30) as first:
                first.run(lambda epochs: epochs[:1])
            with timed(18) as second:
                assert second.epochs == 1
                second.run()
            with timed(50) as ended:
                ended.run()
        assert (len(rates), ended.epochs, ended.seconds) == (30, 2.5, 30)
        assert rates[2:] == sorted(rates[2:], reverse=True) and rates[-1] < max(rates) / 100
        torch.testing.assert_close(ended.model.state_dict(), second.model.state_dict())
        with timed(30, start=ended.model) as further:
            assert further.epochs == 0
            torch.testing.assert_close(further.model.state_dict(), ended.model.state_dict())

    def test_a_damaged_checkpoint_starts_anew(self, retrain, tmp_path, caplog):
        with pytest.raises(KeyboardInterrupt):
            retrain(stop_at=3)
        next(tmp_path.glob("*/2/optimizer.pt")).write_text("cut")
        assert retrain()[0] == [1, 2, 3, 4] and "is damaged" in caplog.text


@pytest.mark.slow
def test_the_signals_example_ends_in_predictions(tmp_path, capsys):
    example = ROOT / "examples" / "signals"
    folder = shutil.copytree(example, tmp_path / "a", ignore=shutil.ignore_patterns("r*s", "model"))
    runpy.run_path(str(folder / "record.py"))
    assert main(["run", str(folder / "search.toml"), "--dir", str(folder / "run")]) == 0
    assert main(["model", str(folder / "run"), "--out", str(folder / "model")]) == 0
    on_the_card = float(re.search("Test RMSE: (.*)", capsys.readouterr().out)[1])
    rows, _ = predict(capsys, folder / "model", *folder.glob("recordings/machine2?-*.npy"))
    with (folder / "recordings/speeds.csv").open() as file:
        speeds = {row["file"]: float(row["rpm"]) for row in csv.DictReader(file)}
    errors = [float(row["rpm"]) - speeds[Path(row["file"]).name] for row in rows]
    assert np.sqrt(np.mean(np.square(errors))) == pytest.approx(on_the_card, rel=1e-3)
    assert on_the_card < np.std(list(speeds.values())) / 3
