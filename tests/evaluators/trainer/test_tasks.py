"""Regression, several labels, class weights, and the user's own loss, metrics and proxies."""

import numpy as np
import pytest
import torch
from pydantic import ValidationError
from sklearn import metrics
from torch import nn
from training_support import context, job, train, write_stripes

from evaluators.errors import InputError
from evaluators.trainer.training.augmentation import ShiftAndReverse
from evaluators.trainer.training.evaluator import open_setup
from evaluators.trainer.training.settings import TrainerSettings
from evaluators.trainer.training.task import label_scores

MOBILE = {"arch": "8s2-1x8f1k5s2"}
FEATURES = np.random.default_rng(0).normal(size=(200, 3)).astype(np.float32)


@pytest.fixture
def rng():
    return np.random.default_rng(1)


def linear(outputs):
    return lambda _: nn.Sequential(nn.Flatten(), nn.LazyLinear(outputs))


@pytest.fixture
def arrays(tmp_path):
    def settings(targets, **more):
        np.savez(tmp_path / "a.npz", x=FEATURES, y=targets)
        width = more.pop("outputs", 1)
        given = {"inputs": "arrays", "model": linear(width), "batch_size": 32, **more}
        return TrainerSettings(data=tmp_path / "a.npz", **given)

    return settings


def last_report(settings, folder, metric="val_loss", config=None):
    space = "mobile" if settings.model is None else None
    evaluator = settings.load(context(space, metric=metric))
    return train(evaluator, folder, config=config or {}).reports[9]


def test_a_regression_on_signals_learns_whatever_its_unit(tmp_path, rng):
    heights = rng.uniform(1, 3, 160)
    waves = heights[:, None] * np.sin(np.arange(32) + rng.uniform(0, 7, (160, 1)))
    reports = []
    for name, targets in (("small", heights), ("large", 5000 + 1024 * heights)):
        np.savez(tmp_path / "a.npz", x=waves, y=targets)
        settings = TrainerSettings(
            data=tmp_path / "a.npz", task="regression", inputs="signals", batch_size=32
        )
        reports.append(last_report(settings, tmp_path / name, "val_rmse", MOBILE))
    small, large = reports
    assert set(small) == {"val_rmse", "val_mae", "val_r2", "val_loss", "train_rmse", "train_loss"}
    assert min(small["val_r2"], large["val_r2"]) > 0.9
    assert large["val_rmse"] == pytest.approx(1024 * small["val_rmse"], rel=0.2)
    assert set(settings.load(context("mobile", metric="val_r2")).scores(job(config=MOBILE))) == {
        "flops", "nwot", "jacov",
    }  # fmt: skip


def test_a_model_of_one_number_may_leave_out_that_axis(arrays, tmp_path):
    def flat(_):
        return nn.Sequential(nn.Linear(3, 1), nn.Flatten(0))

    settings = arrays(FEATURES @ [1, 2, 3], task="regression", model=flat)
    assert last_report(settings, tmp_path / "job")["val_r2"] > 0.99


def test_several_labels_are_learnt(arrays, tmp_path):
    report = last_report(arrays(FEATURES > 0, task="labels", outputs=3, lr=1.0), tmp_path / "job")
    assert report["val_macro_f1"] > 90 and report["val_mean_ap"] > 95


def test_a_diverged_model_of_labels_still_has_scores():
    scores = label_scores(np.array([[np.nan], [np.inf], [-np.inf]]), np.array([[1], [1], [0]]) > 0)
    assert np.isfinite(list(scores.values())).all()


def test_metrics_agree_with_scikit_learn(arrays, rng):
    truth, logits = rng.random((99, 4)) < 0.3, rng.integers(-3, 3, (99, 4)).astype(float)
    assert label_scores(logits, truth) == pytest.approx(
        {
            "macro_f1": 100 * metrics.f1_score(truth, logits > 0, average="macro"),
            "micro_f1": 100 * metrics.f1_score(truth, logits > 0, average="micro"),
            "mean_ap": 100 * metrics.average_precision_score(truth, logits),
            "acc": 100 * metrics.accuracy_score(truth, logits > 0),
        }
    )
    task = open_setup(arrays(FEATURES[:, :2], task="regression"), None).task
    wanted, given = FEATURES[:, :2] * [1, 9], FEATURES[:, 1:].astype(float)
    assert task.metrics(torch.tensor(given), torch.tensor(wanted)) == pytest.approx(
        {
            "rmse": metrics.mean_squared_error(wanted, given) ** 0.5,
            "mae": metrics.mean_absolute_error(wanted, given),
            "r2": metrics.r2_score(wanted, given),
        }
    )


@pytest.mark.parametrize("task", ["classes", "labels"])
def test_class_weights_bring_out_a_rare_class(arrays, task):
    is_rare = np.arange(200) < 20  # and nothing in the inputs tells
    width = 2 if task == "classes" else 1

    def odds(weights, **keys):
        """Of the rare class, in the constant outputs that the training loss likes best."""
        setup = open_setup(arrays(is_rare, task=task, class_weights=weights, **keys), None)
        targets, logits = torch.tensor(setup.task.train.targets), torch.linspace(-3, 3, 121)
        outputs = nn.functional.pad(logits[:, None], (width - 1, 0))
        losses = [setup.task.loss(row.expand(160, -1), targets, setup.settings) for row in outputs]
        return float(logits[torch.stack(losses).argmin()].exp())

    own = {"1" if task == "classes" else "label": 18}
    found = [odds(weights) for weights in (None, 0.5, "balanced", own)]
    assert found == pytest.approx([1 / 9, 1 / 3, 1, 2], rel=0.03)
    assert odds("adjusted") == odds("adjusted", label_smoothing=0.3) == pytest.approx(1, rel=0.03)


def test_the_users_loss_is_trained_on_and_their_metrics_are_reported(arrays, tmp_path, rng):
    def upper_quantile(outputs, targets):
        return torch.maximum(0.9 * (targets - outputs), 0.1 * (outputs - targets))

    def covered(outputs, targets):
        return (targets <= outputs).float().mean()

    settings = arrays(rng.normal(size=200), task="regression", loss=upper_quantile, metrics=covered)
    report = last_report(settings, tmp_path / "job", "val_covered")
    assert 0.8 <= report["val_covered"] < 1 and report["val_r2"] < 0
    assert set(settings.sources()) == {"model", "loss", "metrics"}


def test_the_users_proxies_stand_beside_ours_and_cannot_harm_them(tmp_path, caplog):
    def vandal(model, inputs, targets):
        inputs.zero_()
        return {
            "batch": len(targets),
            "zeroed": sum(p.data.zero_().numel() for p in model.parameters()),
        }

    def broken(model, inputs, targets):
        raise KeyError("slip")

    def scores(*proxies):
        settings = TrainerSettings(data=write_stripes(tmp_path / "a.npz"), proxies=proxies)
        return settings.load(context("mobile")).scores(job(config=MOBILE))

    found = scores(vandal, broken, "nwot")
    assert found.pop("zeroed") > 1000 and found == {"batch": 64, **scores("nwot")}
    assert "The proxy broken is missing: KeyError" in caplog.text


def test_a_signal_is_shifted_and_reversed_with_its_ends_held():
    signals = torch.arange(1.0, 6).expand(3, 2, 5).mT
    draws = torch.tensor([[0, 9], [2, 9], [3, 9]]), torch.tensor([False, True, False])
    moved = ShiftAndReverse(flip=True, shift=2).apply(signals, *draws)
    assert moved[:, :, 1].tolist() == [[1, 1, 1, 2, 3], [5, 4, 3, 2, 1], [2, 3, 4, 5, 5]]


@pytest.mark.parametrize(
    ("settings", "search", "message"),
    [
        ({}, {"metric": "val_rmse"}, 'a metric of task = "regression"'),
        ({"class_weights": {"3": 2}}, {}, "no class '3'"),
        ({"class_weights": 2}, {}, "a number from 0 to 1"),
        ({"task": "regression", "class_weights": "balanced"}, {}, "would change nothing"),
        ({"loss": nn.CrossEntropyLoss()}, {"genes": ["label_smoothing"]}, "the loss is your own"),
        ({"loss": lambda o, t: (o.argmax(1) != t).float()}, {}, "has no gradient"),
        ({"loss": lambda o, t: o - t}, {}, r"outputs of shape \(18, 3\) and torch.int64 targets"),
        ({"metrics": lambda o, t: {"acc": 1}}, {}, "'acc' of its own"),
        ({"metrics": lambda o, t: {"auc": 1}}, {"metric": "val_aucc"}, "Did you mean 'val_auc'"),
        ({"proxies": ["nwott"]}, {}, "Did you mean 'nwot'"),
        ({"proxies": ["absent.py:score"]}, {}, "no file"),
        ({"inputs": "signals"}, {"space": "nb201"}, 'name the space "mobile"'),
        ({"inputs": "signals", "image_size": 8}, {}, "`image_size` goes with"),
        ({"width": 8}, {}, "max_width"),
        ({"mirror_average": True}, {"space": "pretrained"}, "not for a backbone"),
    ],
)
def test_a_mistaken_config_is_refused_on_loading(tmp_path, settings, search, message):
    data = write_stripes(tmp_path / "a.npz")
    with pytest.raises((InputError, ValidationError), match=message):
        TrainerSettings(data=data, **settings).load(context(**{"space": "mobile", **search}))
