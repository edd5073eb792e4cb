import re
import signal
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.stats import ttest_1samp
from support.backbone_files import CONVOLUTIONAL, TRANSFORMER, corners, write_backbones

import evo
from evaluators.errors import InputError
from evaluators.trainer.export import retraining
from evaluators.trainer.export.bundle import Trained, write_model
from evaluators.trainer.networks.backbones import Backbones, Unavailable
from evaluators.trainer.training import loop, task
from evaluators.trainer.training.batches import Feed, outputs_of
from evaluators.trainer.training.evaluator import open_setup
from evaluators.trainer.training.loop import Training
from evaluators.trainer.training.settings import TrainerSettings
from evo.cli.main import main
from evo.config.files import read_config
from evo.fit import baselines, data, finishing, pretrained, request, searching
from evo.fit.clock import Clock
from evo.fit.contender import Contender, outputs_for
from evo.fit.goal import Goal, Limits
from evo.fit.situation import Situation
from evo.fit.verdict import Verdict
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


def no_hub(*_):
    raise Unavailable("the hub cannot be reached")


def setup_of(**keys):
    return open_setup(TrainerSettings(data="a.npz", **keys), "mobile", "cpu")


def test_it_goes_from_data_to_a_model_whose_card_is_true(weights, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(baselines, "_PLAIN_EPOCHS", 1)
    monkeypatch.setattr(pretrained, "_BASELINE_RESOLUTIONS", (32,))
    flags = ("--weights", weights, "--backbones", f"{TRANSFORMER},{CONVOLUTIONAL}")
    opened, load_splits = [], task.load_splits
    monkeypatch.setattr(task, "load_splits", lambda *a: opened.append(a) or load_splits(*a))
    assert fit(*flags) == 0
    assert len(opened) == 1
    scored = evo.load("runs/model").candidates.dropna(subset="proxy:frozen_fit")
    assert set(scored["backbone"]) == {TRANSFORMER, CONVOLUTIONAL}
    said, card = capsys.readouterr().out, card_of(tmp_path)

    for baseline in ("the commonest class", "a small plain network", "with a linear head"):
        assert baseline in said
        assert f"{baseline} | " in card
    verdict = re.search(r"The search's best is ahead .* on 40 test images \(95% interval .*", said)[
        0
    ]
    assert verdict in card
    assert "its head was fitted on 96 images" in card
    assert "under the licence apache-2.0." in card

    pixels, labels = corners(160)
    np.save("test.npy", pixels[120:])
    assert main(["predict", "model", "test.npy"]) == 0
    predicted = [int(row.split(",")[1]) for row in capsys.readouterr().out.splitlines()[1:]]
    assert f"| test | {100 * np.mean(predicted == labels[120:]):.2f}% |" in card

    config = read_config(tmp_path / "runs/model/search.toml")
    assert (config.space.name, config.evaluator.weights) == ("pretrained", weights)
    assert fit("--max-params", "1M", "--out", "other", "--dir", "runs/model") == 2
    assert "max_params was null, and is now 1000000" in capsys.readouterr().err

    again = (*flags, "--out", "other", "--dir", "runs/model")
    before = {file: file.read_bytes() for file in tmp_path.glob("runs/model/fit/**/*.*")}
    assert fit(*again, "--fresh", "--metric", "none") == 2
    np.savez("a.npz", **dict(np.load("a.npz")) | {"x_train": corners(seed=5)[0]})
    assert fit(*again) == 2
    assert "holds a different fit: the data changed" in capsys.readouterr().err
    assert before == {file: file.read_bytes() for file in tmp_path.glob("runs/model/fit/**/*.*")}


@pytest.mark.slow
def test_with_no_backbone_it_trains_within_the_limit_and_resumes_its_last_training(
    tmp_path, monkeypatch, capsys
):
    flags = ("--max-params", "4k")
    monkeypatch.setattr(Backbones, "_on_hub", no_hub)
    monkeypatch.setattr(retraining, "SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(baselines, "_PLAIN_EPOCHS", 10)
    run_epoch, epochs = Training.run_epoch, []

    def interrupted(training, epoch):
        if epoch == 3 and (tmp_path / "runs/model/fit/last").exists():
            raise KeyboardInterrupt
        return run_epoch(training, epoch)

    with monkeypatch.context() as patch:
        patch.setattr(Training, "run_epoch", interrupted)
        assert fit(*flags) == 130
    assert "it is trained from scratch" in capsys.readouterr().out
    assert not (tmp_path / "model").exists()
    before = read_status(RunDirectory.at("runs/model"))

    monkeypatch.setattr(Training, "run_epoch", lambda t, n: epochs.append(n) or run_epoch(t, n))
    monkeypatch.setattr(searching.Search, "run", None)
    assert fit(*flags) == 0
    assert epochs[0] == 3
    assert read_status(RunDirectory.at("runs/model")) == before
    model = torch.export.load("model/model.pt2").module()
    assert 1000 < sum(parameter.numel() for parameter in model.parameters()) <= 4000


def test_a_schedule_follows_the_clock_and_winds_down_within_an_epoch(monkeypatch):
    setup, now = setup_of(batch_size=8), [0.0]
    monkeypatch.setattr(loop, "time", type("Clock", (), {"monotonic": lambda: 1 + now[0]}))
    training = Training(
        setup, Feed(setup.task.train, setup.device), {"arch": "8s2-1x8f1k3s2"}, 0, 99, seconds=30
    )
    rates = []

    def a_second_passes(optimizer, *_):
        rates.append(optimizer.param_groups[0]["lr"])
        now[0] += 1

    training._optimizer.register_step_post_hook(a_second_passes)
    list(training.run())
    assert (len(rates), training.epochs_done) == (30, 2.5)
    assert rates[-1] < 0.01 * max(rates)


def guessing(constant, test, right, right_in_test, title):
    """A contender that is right on the samples that the two masks mark."""
    targets = (torch.tensor(part.targets) for part in (constant.setup.task.validation, test))
    outputs, tested = (
        torch.eye(4)[(truth + ~torch.as_tensor(mask)) % 4]
        for truth, mask in zip(targets, (right, right_in_test), strict=True)
    )
    return replace(constant, title=title, outputs=outputs, tested=tested)


class TestVerdict:
    def verdict(self, baseline_right, found_right, validated=(10, 20), **keys):
        """Each is right on that many of the first test images, and of the validation images."""
        setup = setup_of(**keys)
        constant, test = baselines.constant(setup), setup.task.load_test()
        rival, found = (
            guessing(constant, test, np.arange(len(constant.outputs)) < v, np.arange(40) < t, title)
            for v, t, title in zip(
                validated, (baseline_right, found_right), ("a plain one", "found"), strict=True
            )
        )
        return Verdict(Goal.choose(setup.task, None), [rival], found, test)

    def test_the_interval_is_that_of_the_paired_difference_on_the_test_set(self):
        verdict = self.verdict(20, 30)
        exact = ttest_1samp([100] * 10 + [0] * 30, 0).confidence_interval()
        assert verdict.lead.interval() == pytest.approx(exact, abs=1.5)
        assert "ahead of the best baseline, a plain one, by 25.0 points" in verdict.sentence
        assert "chance" not in verdict.sentence
        assert "| found | 83.33% | 75.00% |" in verdict.markdown()

    def test_a_small_lead_is_said_to_be_in_doubt(self):
        assert "That could be chance." in self.verdict(30, 31).sentence

    @pytest.mark.parametrize("right", [10, 5])
    def test_a_baseline_that_is_not_beaten_is_chosen_whatever_the_test_set_says(self, right):
        assert self.verdict(10, 40, validated=(10, right)).chosen.title == "a plain one"

    def test_a_lead_that_the_test_set_does_not_bear_out_is_not_claimed(self):
        verdict = self.verdict(30, 20)
        assert verdict.chosen.title == "found"
        assert "is not ahead" in verdict.sentence

    def test_no_lead_is_claimed_without_a_test_set(self):
        verdict = replace(self.verdict(20, 30), test=None)
        assert "no test set" in verdict.sentence and "ahead" not in verdict.markdown()

    def test_the_best_of_many_that_only_guess_has_no_lead(self):
        setup, rng, leads = setup_of(), np.random.default_rng(0), []
        constant, test = baselines.constant(setup), setup.task.load_test()
        aim = Goal.choose(setup.task, None)
        for _ in range(20):
            rival, *others = (
                guessing(constant, test, rng.random(24) < 0.25, rng.random(40) < 0.25, "")
                for _ in range(31)
            )
            best = max(others, key=lambda one: aim.value(one.outputs))
            leads.append(Verdict(aim, [rival], best, test).lead)
        assert abs(np.mean([lead.value for lead in leads])) < 5
        assert sum(lead.interval()[0] > 0 for lead in leads) <= 2

    @pytest.mark.parametrize(("size", "words"), [(4, "95% interval"), (20, "too few")])
    def test_groups_are_drawn_whole(self, size, words):
        alone = self.verdict(16, 32)
        groups = {"groups_train": np.arange(120) // 4, "groups_test": 99 + np.arange(40) // size}
        np.savez("a.npz", **np.load("a.npz"), **groups)
        grouped = self.verdict(16, 32, groups="groups")
        assert grouped.lead.error > 1.5 * alone.lead.error
        assert words in grouped.sentence


class TestLastTraining:
    @pytest.fixture
    def finish(self, tmp_path):
        """On data with no test set of its own."""
        pixels, labels = corners(400)
        np.savez("a.npz", x_train=pixels, y_train=labels)
        sized = data.sizes(*data.recognise({"data": "a.npz"}, print), 64, 600, "cpu")
        setup = setup_of(shift=0, optimizer="adamw", batch_size=32, **sized).with_network(
            lambda _: torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(768, 4))
        )
        training = Training(setup, Feed(setup.task.train, setup.device), {}, 0, 2)
        list(training.run())
        outputs = outputs_for(setup, training.model, setup.task.validation)
        chosen = Contender("linear", setup, {}, training.model, 2, outputs)
        test = setup.task.load_test()
        situation = Situation(Goal.choose(setup.task, "loss"), Limits(), Clock(3600), len(test))
        finisher = finishing.Finisher(situation, test, tmp_path / "fit", print)

        def run(recipe):
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(finishing, "MOST_EPOCHS", 4)
                finished = finisher.finish(finisher.judged(chosen), recipe, 0)
            it = finished.contender
            trained = Trained(
                it.model, it.config, it.epochs, finished.samples, "trained", finished.remarks
            )
            held_out = finisher.held_out(finished)
            card = write_model(setup, trained, held_out, tmp_path / "model", False)
            program = torch.export.load("model/model.pt2").module()
            for name, (samples, _) in held_out.items():
                scores = setup.task.scores(
                    outputs_of(program, Feed(samples, setup.device), 64),
                    torch.tensor(samples.targets),
                )
                assert card.scores[name] == pytest.approx(scores, rel=1e-3, abs=1e-5)
            return finished, card

        return run

    def test_every_score_is_of_the_written_model_on_data_that_it_never_saw(
        self, finish, monkeypatch
    ):
        seen, everything = [], finishing.everything
        monkeypatch.setattr(
            finishing, "everything", lambda *a, **k: seen.append(everything(*a, **k)) or seen[0]
        )
        finished, card = finish({})
        assert list(card.scores) == ["validation, on 40 of 68", "test"]
        assert (finished.contender.epochs, finished.samples) == (6, 300)
        parts = (seen[0], finished.validation, finished.contender.setup.task.load_test())
        assert len({image.tobytes() for part in parts for image in part.read()}) == 400

    def test_one_that_does_harm_is_undone(self, finish):
        finished, card = finish({"lr": 30.0, "weight_decay": 0.3})
        assert finished.contender.epochs == 2
        assert "the one from before it" in card.markdown()


class TestLatency:
    def test_an_export_that_is_over_the_limit_is_not_written(self, tmp_path):
        mean = baselines.constant(setup_of())
        check = partial(Limits(None, 1e-4).time_export, mean.setup)
        with pytest.raises(InputError, match="over --max-latency"):
            write_model(
                mean.setup, Trained(mean.model, {}, 0, 1), {}, tmp_path / "m", False, "", check
            )
        assert not (tmp_path / "m").exists()

    def test_a_baseline_is_held_to_the_limit_as_it_is_exported(self, monkeypatch):
        setup = setup_of()
        monkeypatch.setattr(
            setup.meter, "latency_ms", lambda *_, traced=False: 1.4 if traced else 1
        )
        allows = [Limits(None, most).allow(setup, {"arch": "8s2-1x8f1k3s2"}) for most in (1.3, 2)]
        assert allows == [False, True]


def test_the_plain_baseline_is_trained_once_for_each_seed(tmp_path, monkeypatch):
    monkeypatch.setattr(baselines, "_PLAIN_EPOCHS", 1)

    def trained(seed, **keys):
        setup = setup_of(**keys)
        situation = Situation(Goal.choose(setup.task, None), Limits(), Clock(100), 0)
        return baselines.plain_network(setup, situation, seed, tmp_path / "plain")

    first, other = trained(0), trained(1)
    assert not torch.equal(first.outputs, other.outputs)
    monkeypatch.setattr(Training, "run_epoch", None)
    assert torch.equal(trained(0, shift=1).outputs, first.outputs)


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
    finished = finishing.Finished(baselines.constant(setup), 120, setup.task.validation)
    tested = finisher.held_out(finished)[name]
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
    assert data.sizes(keys, source, 64, 600, "cpu") == {"image_size": [32, 128], "test": 0.15}
    assert data.sizes(keys, source, 224, 600, "cpu") == {"image_size": [100, 400], "test": 0.15}


def test_large_data_is_searched_in_part_where_time_is_short():
    np.savez("b.npz", x_train=np.zeros((50_000, 4, 4), np.uint8), y_train=np.arange(50_000) % 2)
    keys, source = data.recognise({"data": "b.npz"}, print)
    assert 500 <= data.sizes(keys, source, 64, 30, "cpu")["subset"] < 25_000
    assert data.sizes(keys, source, 64, 36_000, "cpu") == {"validation": 0.03, "test": 0.02}


def test_only_part_of_a_large_validation_set_is_taken():
    x = np.random.default_rng(0).integers(0, 256, (20_000, 4, 4), np.uint8)
    y = np.arange(20_000) % 4 == 0
    np.savez("a.npz", x_train=x[:400], y_train=y[:400], x_val=x[400:], y_val=y[400:])
    sized = data.sizes(*data.recognise({"data": "a.npz"}, print), 64, 30, "cpu")
    task = setup_of(**sized).task
    assert len(task.train) == 400
    for half in (task.validation, task.load_test()):
        assert 2 * len(half) == pytest.approx(sized["validation_subset"], abs=2)
        assert half.targets.mean() == pytest.approx(0.25, abs=0.01)
    assert sized["validation_subset"] < 5000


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
        (["--backbones", ""], "names none"),
        (["--backbones", "resnet18.a1_in1k", "--weights", "."], "resnet18.a1_in1k cannot be had"),
        (["--weights", "."], "none of the usual backbones"),
        (["--devices", "0,1"], "`fit` uses one"),
        (["--from-scratch", "--length", "9"], "--length goes with --inputs signals"),
        (["--from-scratch", "--metric", "f1"], "this task has acc, balanced_acc, macro_f1"),
        (["--from-scratch", "--max-params", "10"], "even the smallest network"),
        (["--backbones", "resnet18.a1_in1"], "Did you mean 'resnet18.a1_in1k'"),
    ],
)
def test_bad_flags_are_refused_before_anything_is_written(flags, message, tmp_path, capsys):
    assert fit(*flags) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "runs").exists()


def test_backbones_that_could_not_be_used_are_refused(weights, capsys):
    flags = ("--weights", weights, "--backbones", CONVOLUTIONAL)
    assert fit(*flags, "--max-params", "2k") == 2
    assert "every backbone of --backbones is over the limits" in capsys.readouterr().err
    np.savez("b.npz", x_train=np.random.default_rng(0).normal(size=(40, 32)), y_train=[0, 1] * 20)
    assert fit(*flags, source="b.npz") == 2
    assert "--backbones is for images" in capsys.readouterr().err


def test_a_config_of_the_users_is_not_overwritten(tmp_path, capsys):
    (tmp_path / "fit").mkdir()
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
    assert float(re.search(r"Test accuracy.*: ([0-9.]+)%", said)[1]) > 90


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
    training = Training(setup, Feed(setup.task.train, setup.device), {}, 0, 20)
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
        setup = setup_of(accept="copies").with_network(lambda _: torch.nn.Sequential(*layers))
        model = setup.build({}, 0)
        outputs = outputs_for(setup, model, setup.task.validation)
        situation = Situation(Goal.choose(setup.task, None), Limits(), Clock(100), 0)
        return situation.bearable_distortion(Contender("colour", setup, {}, model, 1, outputs))

    assert bearable(0.1) == 1
    assert 0 < bearable(2) < 0.1
    assert bearable(0) == 0  # nothing shows that distortion keeps the targets true
