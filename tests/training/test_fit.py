import re
import signal
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest
import torch
from backbone_files import CONVOLUTIONAL, TRANSFORMER, corners, write_backbones
from PIL import Image

from evaluators.fitting import baselines, data, finishing, pretrained, timed
from evaluators.fitting.clock import Clock
from evaluators.fitting.contender import Contender, outputs_for
from evaluators.fitting.goal import Goal, Limits
from evaluators.fitting.situation import Situation
from evaluators.fitting.verdict import Verdict
from evaluators.training.evaluator import open_setup
from evaluators.training.settings import TrainerSettings
from evo.cli.main import main
from evo.config.files import read_config
from evo.fitting import request, searching
from evo.store.directory import RunDirectory
from evo.store.reading import read_status


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pixels, labels = corners(160)
    np.savez(
        "a.npz",
        x_train=pixels[:120],
        y_train=labels[:120],
        x_test=pixels[120:],
        y_test=labels[120:],
    )


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    return write_backbones(tmp_path_factory.mktemp("weights"))


def fit(*flags, source="a.npz"):
    """The time is ample, as a search that reaches 100% ends."""
    return main(["fit", source, "--out", "model", "--time", "4m", "--data-dir", "cache", *flags])


def card_of(folder):
    return (folder / "model" / "model-card.md").read_text(encoding="utf-8")


def setup_of(**keys):
    return open_setup(TrainerSettings(data="a.npz", **keys), "mobile", "cpu")


def test_it_goes_from_data_to_a_model_whose_card_is_true(weights, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(baselines, "_PLAIN_EPOCHS", 1)
    monkeypatch.setattr(pretrained, "_BASELINE_RESOLUTIONS", (32,))
    backbones = f"resnet18.a1_in1k,{TRANSFORMER},{CONVOLUTIONAL}"
    assert fit("--weights", weights, "--backbones", backbones) == 0
    said, card = capsys.readouterr().out, card_of(tmp_path)

    assert "Left out the backbone resnet18.a1_in1k" in said
    for baseline in ("the commonest class", "a small plain network", "with a linear head"):
        assert baseline in said
        assert f"{baseline} | " in card
    verdict = re.search(r"The search's best is ahead .* \(95% interval .*", said)[0]
    assert verdict in card
    assert "its head was fitted on 120 images" in card

    pixels, labels = corners(160)
    np.save("test.npy", pixels[120:])
    assert main(["predict", "model", "test.npy"]) == 0
    predicted = [int(row.split(",")[1]) for row in capsys.readouterr().out.splitlines()[1:]]
    assert f"| test | {100 * np.mean(predicted == labels[120:]):.2f}% |" in card

    config = read_config(tmp_path / "runs/model/search.toml")
    assert (config.space.name, config.evaluator.weights) == ("pretrained", weights)
    assert fit("--max-params", "1M", "--out", "other", "--dir", "runs/model") == 2
    assert "max_params was null, and is now 1000000" in capsys.readouterr().err


@pytest.mark.slow
def test_with_no_backbone_it_trains_within_the_limit_and_resumes_its_last_training(
    tmp_path, monkeypatch, capsys
):
    (tmp_path / "empty").mkdir()
    flags = ("--weights", "empty", "--max-params", "4k")
    monkeypatch.setattr(finishing, "_SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(baselines, "_PLAIN_EPOCHS", 10)
    run = timed.TimedTraining.run

    def interrupted(training):
        for epoch, _ in enumerate(run(training)):
            if epoch == 2 and (tmp_path / "runs/model/fit/last.pt").exists():
                raise KeyboardInterrupt
            yield

    with monkeypatch.context() as patch:
        patch.setattr(timed.TimedTraining, "run", interrupted)
        assert fit(*flags) == 130
    assert "it trains from scratch" in capsys.readouterr().out
    assert not (tmp_path / "model").exists()
    before = read_status(RunDirectory.at("runs/model"))

    taken_up, take_up = [], timed.TimedTraining.take_up
    monkeypatch.setattr(
        timed.TimedTraining, "take_up", lambda t, s: taken_up.append(s["epochs"]) or take_up(t, s)
    )
    monkeypatch.setattr(searching.Search, "run", None)
    assert fit(*flags) == 0
    assert taken_up == [2]
    assert read_status(RunDirectory.at("runs/model")) == before
    model = torch.export.load("model/model.pt2").module()
    assert 1000 < sum(parameter.numel() for parameter in model.parameters()) <= 4000


def test_a_schedule_follows_the_clock_and_winds_down_within_an_epoch(monkeypatch):
    setup, now = setup_of(batch_size=8), [0.0]
    monkeypatch.setattr(timed, "time", type("Clock", (), {"monotonic": lambda: 1 + now[0]}))
    training = timed.TimedTraining(setup, setup.task.train, {"arch": "8s2-1x8f1k3s2"}, 0, 30, 99)
    rates = []

    def a_second_passes(optimizer, *_):
        rates.append(optimizer.param_groups[0]["lr"])
        now[0] += 1

    training._optimizer.register_step_post_hook(a_second_passes)
    list(training.run())
    assert (len(rates), training.epochs) == (30, 2.5)
    assert rates[-1] < 0.01 * max(rates)


class TestVerdict:
    def verdict(self, baseline_right, found_right, **keys):
        """Each is right on that many of the first validation images."""
        setup = setup_of(validation=0.5, **keys)
        constant, targets = baselines.constant(setup), torch.tensor(setup.task.validation.targets)

        def contender(title, right):
            guesses = (targets + (torch.arange(len(targets)) >= right)) % 4
            return replace(constant, title=title, outputs=torch.eye(4)[guesses])

        rivals = [constant, contender("a plain one", baseline_right)]
        return Verdict(Goal.choose(setup.task, None), rivals, contender("found", found_right))

    def test_the_interval_is_that_of_the_paired_difference(self):
        verdict = self.verdict(30, 45)
        error = 100 * (0.25 * 0.75 / 60) ** 0.5
        assert verdict.interval() == pytest.approx((25 - 1.96 * error, 25 + 1.96 * error), abs=2)
        assert verdict.chosen.title == "found"
        assert "ahead of the best baseline, a plain one, by 25.0 points" in verdict.sentence
        assert "chance" not in verdict.sentence

    def test_a_small_lead_is_said_to_be_in_doubt(self):
        assert self.verdict(30, 31).sentence.endswith("That could be chance.")

    @pytest.mark.parametrize("right", [30, 20])
    def test_a_baseline_that_is_not_beaten_is_chosen(self, right):
        verdict = self.verdict(30, right)
        assert verdict.chosen.title == "a plain one"
        assert "is not ahead" in verdict.sentence

    def test_groups_are_drawn_whole(self):
        pixels, labels = corners()
        np.savez("a.npz", x_train=pixels, y_train=labels, groups=np.arange(120) // 12)
        alone, grouped = (
            np.ptp(self.verdict(24, 48, **k).interval()) for k in ({}, {"groups": "groups"})
        )
        assert grouped > 2 * alone


@pytest.mark.parametrize("as_files", [False, True])
@pytest.mark.parametrize(
    ("shape", "values", "given", "found"),
    [
        ((2, 256), 60, {}, {"task": "regression", "inputs": "signals"}),
        ((256, 12), 3, {}, {"inputs": "signals"}),
        ((24, 300), 30, {}, {}),
        ((2, 256), 60, {"task": "classes", "inputs": "images"}, {}),
    ],
)
def test_whole_amounts_and_a_few_sensors_are_no_classes_of_images(
    shape, values, given, found, as_files, tmp_path
):
    x, y = np.random.default_rng(0).normal(size=(60, *shape)), 1200 + 7 * (np.arange(60) % values)
    np.savez("b.npz", x_train=x, y_train=y)
    for number, one in enumerate(x):
        np.save(f"take{number}.npy", one)
    rows = "".join(f"take{number}.npy,{value}\n" for number, value in enumerate(y))
    (tmp_path / "b.csv").write_text("file,rpm\n" + rows)
    keys = {"data": "b.csv" if as_files else "b.npz", **given}
    assert data.recognise(keys, print)[0] == keys | found


def test_names_stay_classes_however_seldom_they_repeat():
    np.savez("b.npz", x_train=corners()[0], y_train=[f"whale{n % 90}" for n in range(120)])
    assert data.recognise({"data": "b.npz"}, print)[0] == {"data": "b.npz"}


def test_a_regression_is_better_when_lower_and_its_constant_is_the_mean():
    values = np.linspace(100, 200, 40) + 0.5
    np.savez("b.npz", x_train=np.random.default_rng(0).normal(size=(40, 32)), y_train=values)
    keys, _ = data.recognise({"data": "b.npz"}, print)
    assert (keys["task"], keys["inputs"]) == ("regression", "signals")
    setup = open_setup(TrainerSettings(**keys), "mobile", "cpu")
    mean = baselines.constant(setup)
    assert mean.outputs == pytest.approx(setup.task.train.targets.mean())
    exact = replace(mean, outputs=torch.tensor(setup.task.validation.targets))
    assert Verdict(Goal.choose(setup.task, None), [mean], exact).chosen is exact


@pytest.mark.parametrize(
    ("spent", "name", "count"), [(99, "test", 40), (102, "test, on 16 of 40 for lack of time", 16)]
)
def test_the_test_set_is_cut_short_only_when_the_clock_is_well_past(
    spent, name, count, tmp_path, monkeypatch
):
    monkeypatch.setattr(finishing, "_TESTED_AT_ONCE", 16)
    monkeypatch.setattr(Clock, "spent", spent)
    setup, clock = setup_of(), Clock(100)
    clock.reserve(5)
    situation = Situation(Goal.choose(setup.task, None), Limits(None, None), clock, 40)
    finisher = finishing.Finisher(situation, setup.task.load_test(), tmp_path, print)
    tested = finisher.held_out(finishing.Finished(baselines.constant(setup), 120, False))[name]
    assert len(tested.samples) == len(tested.outputs) == count


@pytest.mark.parametrize("testing", [10, 170, 250])
def test_spare_time_leaves_room_for_a_slower_test_and_yet_does_not_end_early(
    testing, tmp_path, monkeypatch
):
    monkeypatch.setattr(finishing, "pace_of", lambda *_: testing / 40)
    monkeypatch.setattr(Clock, "spent", 200)
    setup = setup_of()
    situation = Situation(Goal.choose(setup.task, None), Limits(None, None), Clock(600), 40)
    finisher = finishing.Finisher(situation, setup.task.load_test(), tmp_path, print)
    begins = 200 + finisher.seconds_to_spare(baselines.constant(setup))
    assert begins + testing >= 0.9 * 600
    assert begins + 1.25 * testing <= 1.06 * 600


def test_unbalanced_classes_count_alike():
    assert Goal.choose(setup_of().task, None).metric == "acc"
    np.savez("a.npz", x_train=corners()[0], y_train=np.arange(120) < 20)
    assert Goal.choose(setup_of().task, None).metric == "balanced_acc"


def test_pictures_keep_their_shape_and_are_never_enlarged(tmp_path):
    for name in "ab":
        (tmp_path / "photos" / name).mkdir(parents=True)
        for number in range(3):
            Image.new("RGB", (400, 100)).save(tmp_path / "photos" / name / f"{number}.png")
    keys, source = data.recognise({"data": "photos"}, print)
    assert data.sizes(keys, source, 64, 600, "cpu") == {"image_size": [32, 128]}
    assert data.sizes(keys, source, 224, 600, "cpu") == {"image_size": [100, 400]}


def test_large_data_is_searched_in_part_where_time_is_short():
    np.savez("b.npz", x_train=np.zeros((50_000, 4, 4), np.uint8), y_train=np.arange(50_000) % 2)
    keys, source = data.recognise({"data": "b.npz"}, print)
    assert 500 <= data.sizes(keys, source, 64, 30, "cpu")["subset"] < 25_000
    assert data.sizes(keys, source, 64, 36_000, "cpu") == {"validation": 0.03}


def test_only_part_of_a_large_validation_set_is_taken():
    x, y = np.zeros((20_000, 4, 4), np.uint8), np.arange(20_000) % 4 == 0
    np.savez("a.npz", x_train=x[:400], y_train=y[:400], x_val=x, y_val=y)
    sized = data.sizes(*data.recognise({"data": "a.npz"}, print), 64, 30, "cpu")
    validation = setup_of(**sized).task.validation
    assert len(validation) == sized["validation_subset"] < 5000
    assert validation.targets.mean() == 0.25


@pytest.mark.parametrize(
    ("read", "text", "value"),
    [
        *[(request.count, text, 100_000) for text in ("100000", "100,000", "100k", "0.1M", "1e5")],
        *[(request.milliseconds, text, 5) for text in ("5", "5ms", "5 ms", "0.005s", "5000us")],
    ],
)
def test_limits_are_read_as_people_write_them(read, text, value):
    assert read(text) == pytest.approx(value)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--time", "10"], "Write minutes as 10m"),
        (["--time", "soon"], "is no duration"),
        (["--max-latency", "1,5ms"], "--max-latency must be"),
        (["--max-params", "0"], "--max-params must be"),
        (["--from-scratch", "--backbones", "x"], "cannot go with"),
        (["--from-scratch", "--metric", "f1"], "this task has acc, balanced_acc, macro_f1"),
        (["--from-scratch", "--max-params", "10"], "even the smallest network"),
        (["--backbones", "resnet18.a1_in1"], "Did you mean 'resnet18.a1_in1k'"),
    ],
)
def test_bad_flags_are_refused_before_anything_is_written(flags, message, tmp_path, capsys):
    assert fit(*flags) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "runs").exists()


def test_a_config_of_the_users_is_not_overwritten(tmp_path, capsys):
    (tmp_path / "search.toml").write_text("mine")
    assert fit("--dir", ".") == 2
    assert "would be overwritten" in capsys.readouterr().err


@pytest.mark.slow
def test_it_is_killed_and_goes_on_with_a_backbone_from_the_hub(tmp_path):
    flags = ["--out", "model", "--data-dir", "cache", "--backbones", "resnet18.a1_in1k"]
    command = [sys.executable, "-m", "evo", "fit", "digits", "--time", "40s", *flags]
    with subprocess.Popen(command) as first:
        while first.poll() is None and not list(tmp_path.glob("runs/model/checkpoints/job*")):
            time.sleep(0.1)
        first.kill()
    assert first.returncode == -signal.SIGKILL
    config = (tmp_path / "runs/model/search.toml").read_text()
    said = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert "Going on with the search" in said
    assert (tmp_path / "runs/model/search.toml").read_text() == config
    assert float(re.search(r"Validation accuracy.*: ([0-9.]+)%", said)[1]) > 90


@pytest.mark.parametrize("has_sides", [False, True])
def test_inputs_are_not_mirrored_if_even_two_classes_of_ten_have_a_side(has_sides):
    rng, labels = np.random.default_rng(0), np.arange(600) % 10
    pixels = rng.integers(0, 100, (600, 10, 8), dtype=np.uint8)
    pixels[np.arange(600), labels] += 100  # the class is the bright row
    if has_sides:
        pixels[labels < 2, :2] = 0
        pixels[labels == 0, 0, :4] = pixels[labels == 1, 0, 4:] = 200
    np.savez("a.npz", x_train=pixels, y_train=labels)
    setup = setup_of(shift=0).with_network(
        lambda _: torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(80, 10))
    )
    training = timed.TimedTraining(setup, setup.task.train, {}, 0, 3600, 20)
    list(training.run())
    outputs = outputs_for(setup, training.model, setup.task.validation)
    baseline = Contender("linear", setup, {}, training.model, 20, outputs)
    situation = Situation(Goal.choose(setup.task, None), Limits(), Clock(100), 0)
    assert situation.goal.value(outputs) > 95
    assert situation.may_flip(baseline) != has_sides


def test_data_that_a_baseline_has_nearly_solved_is_distorted_less():
    labels = np.arange(200) % 2
    pixels = np.ones((200, 8, 8, 3), np.uint8) * (
        200 * np.eye(3, dtype=np.uint8)[labels, None, None]
    )
    np.savez("a.npz", x_train=pixels, y_train=labels)

    def bearable(certainty):
        head = torch.nn.Linear(3, 2, bias=False)
        head.weight.data = certainty * torch.eye(3)[:2]
        layers = torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), head
        setup = setup_of().with_network(lambda _: torch.nn.Sequential(*layers))
        model = setup.build({}, 0)
        outputs = outputs_for(setup, model, setup.task.validation)
        situation = Situation(Goal.choose(setup.task, None), Limits(), Clock(100), 0)
        return situation.bearable_distortion(Contender("colour", setup, {}, model, 1, outputs))

    assert bearable(0.1) == 1
    assert 0 < bearable(2) < 0.1
    assert bearable(0) == 0  # nothing shows that distortion keeps the targets true
