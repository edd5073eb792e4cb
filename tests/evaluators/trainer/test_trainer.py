import subprocess
import sys
import weakref

import numpy as np
import pytest
import torch
from pydantic import ValidationError
from sklearn import metrics
from torch import nn
from training_support import CELL, context, job, stripes, tiny, train, write_stripes

from evaluators.errors import ContractError, InputError
from evaluators.trainer.data.samples import Samples
from evaluators.trainer.proxies import DEFAULT_PROXIES
from evaluators.trainer.training import batches
from evaluators.trainer.training.augmentation import ShiftAndMirror
from evaluators.trainer.training.batches import Feed
from evaluators.trainer.training.task import classification_scores

METRICS = ("val_acc", "val_loss", "val_balanced_acc", "val_macro_f1", "train_acc", "train_loss")
CPU = torch.device("cpu")


@pytest.fixture
def data(tmp_path):
    return write_stripes(tmp_path / "stripes.npz")


def weights(folder):
    return torch.load(folder / "weights.pt", weights_only=True)


class Homemade(nn.Module):
    """With dropout, a lazy layer, a layer that sometimes rests, and a view that needs NCHW."""

    def __init__(self, config):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, config.get("width", 4), 3), nn.ReLU(), nn.Dropout())
        self.last, self.sometimes = nn.LazyLinear(3), nn.Linear(3, 3)

    def forward(self, x):
        logits = self.last(self.body(x).view(len(x), -1))
        return logits + self.sometimes(logits) if self.training and torch.rand(1) < 0.3 else logits


@pytest.mark.parametrize(
    "settings",
    [
        {"flip": True},
        {"optimizer": "adamw", "precision": "bfloat16"},
        {"model": Homemade, "lr": 0.01},
        {"model": Homemade, "optimizer": "muon", "mixing": 0.5},
    ],
    ids=["sgd", "adamw", "own model", "muon"],
)
def test_three_epochs_resumed_to_nine_equal_an_unbroken_run(data, tmp_path, settings):
    def evaluator():  # a new one each time, as in another worker
        torch.seed()
        return tiny(data, **settings).load(context())

    unbroken = train(evaluator(), tmp_path / "unbroken")
    start = train(evaluator(), tmp_path / "start", epochs=(0, 3))
    rest = train(evaluator(), tmp_path / "rest", epochs=(3, 9), checkpoint=start.checkpoints[3])
    torch.testing.assert_close(
        weights(rest.checkpoints[9]), weights(unbroken.checkpoints[9]), rtol=0, atol=0
    )
    assert start.reports | rest.reports == unbroken.reports


def test_it_learns_and_reports_every_metric_each_epoch(data, tmp_path):
    reports = train(tiny(data).load(context()), tmp_path).reports
    assert [set(reports[epoch]) for epoch in range(1, 10)] == [set(METRICS)] * 9
    assert reports[9]["val_acc"] > 90


def test_slow_epochs_are_each_saved(data, tmp_path, monkeypatch):
    monkeypatch.setattr("evaluators.trainer.training.evaluator.SECONDS_BETWEEN_SAVES", 0)
    recording = train(tiny(data).load(context()), tmp_path, epochs=(0, 3))
    assert list(recording.checkpoints) == [1, 2, 3]


@pytest.mark.parametrize(
    "gene",
    [
        *({"lr": 0.01}, {"weight_decay": 0.1}, {"batch_size": 8}, {"width": 6}, {"depth": 2}),
        *({"optimizer": "muon"}, {"mixing": 1}, {"mirror_average": True}),
    ],
)
def test_a_gene_acts_as_the_setting_of_its_name(data, tmp_path, gene):
    def first_epoch(name, settings, genes):
        evaluator = tiny(data, **settings).load(context(genes=genes))
        config = {"arch": CELL, **genes}
        return train(evaluator, tmp_path / name, config=config, epochs=(0, 1)).reports

    assert first_epoch("a", {}, gene) == first_epoch("b", gene, {}) != first_epoch("c", {}, {})


def test_a_users_model_gets_proxies_and_attributes(data):
    evaluator = tiny(data, model=Homemade).load(context(None, ["width"], wanted=["latency_ms"]))
    scores = evaluator.scores(job(config={"width": 1}))
    assert {name for name in scores if not name.startswith("graph:")} == set(DEFAULT_PROXIES)
    assert scores["graph:longest_path"] == 2
    attributes = evaluator.attributes({"width": 1})
    assert attributes.pop("latency_ms") > 0
    assert attributes == {"params": 28 + 111 + 12, "flops": 36 * (27 + 1 + 3)}


def test_latency_and_proxies_cost_nothing_unless_wanted(data):
    evaluator = tiny(data, proxies=[]).load(context())
    assert evaluator.scores is None
    assert set(evaluator.attributes({"arch": CELL})) == {"params", "flops"}


def test_the_fingerprint_holds_what_would_falsify_earlier_results(data, tmp_path):
    def fingerprint(data, **settings):
        return tiny(data, **settings).load(context()).data

    moved = write_stripes(tmp_path / "moved.npz")
    assert fingerprint(data) == fingerprint(moved, proxies=["zen"], weight_decay=5e-4)
    changes = [{}, {"lr": 0.2}, {"width": 6}, {"validation": 0.3}, {"image_size": 6}]
    assert len({fingerprint(data, **change) for change in changes}) == len(changes)


@pytest.mark.parametrize(
    ("settings", "search", "message"),
    [
        ({}, {"metric": "val_accuracy"}, "Did you mean 'val_acc'"),
        ({}, {"wanted": ["latency"]}, "Did you mean 'latency_ms'"),
        ({}, {"space": None}, "needs a network"),
        ({}, {"genes": ["batchsize"]}, "change nothing.*Did you mean 'batch_size'"),
        ({}, {"space": "darts"}, r"set depth under \[space\]"),
        ({}, {"space": "nb101"}, "width of at least 5"),
        ({"model": "absent.py:build"}, {}, "no file"),
    ],
)
def test_a_mistaken_config_is_refused_on_loading(data, settings, search, message):
    with pytest.raises(InputError, match=message):
        tiny(data, **settings).load(context(**search))


def test_sizes_beside_a_users_model_are_refused(data):
    with pytest.raises(ValidationError, match="your model sizes itself"):
        tiny(data, model=Homemade, width=8)


@pytest.mark.parametrize(
    ("settings", "config", "error", "message"),
    [
        ({"model": lambda _: None}, {}, ContractError, "must return an nn.Module"),
        ({"model": lambda _: nn.Flatten()}, {}, ContractError, r"shape \(2, 3\), not \(2, 192\)"),
        ({}, {"arch": CELL, "batch_size": 9.5}, ContractError, "the gene batch_size is 9.5"),
        ({"lr": 1e30}, None, FloatingPointError, "diverged"),
    ],
)
def test_a_bad_candidate_fails_with_its_cause(data, tmp_path, settings, config, error, message):
    with pytest.raises(error, match=message):
        train(tiny(data, **settings).load(context()), tmp_path, config=config)


def test_a_job_that_ran_out_of_memory_holds_none(data, tmp_path):
    built = []

    class Greedy(Homemade):
        def forward(self, x):
            if self.training:
                built.append(weakref.ref(self))
                raise torch.OutOfMemoryError
            return super().forward(x)

    with pytest.raises(torch.OutOfMemoryError) as kept:
        train(tiny(data, model=Greedy).load(context()), tmp_path)
    assert kept.value.__traceback__ is not None
    assert built[0]() is None


def test_augmentation_is_a_shift_and_a_mirror_of_each_image():
    pixels = stripes()[0][:, :5]
    feed = Feed(Samples.of(np.ascontiguousarray(pixels), np.arange(90)), CPU)
    seen, moves = [], set()
    for images, rows in feed.shuffled(32, ShiftAndMirror(flip=True, shift=1), seed=0):
        assert images.shape == (30, 3, 5, 8)
        for image, row in zip((images * 255).round().permute(0, 2, 3, 1), rows, strict=True):
            padded = np.pad(pixels[row], ((1, 1), (1, 1), (0, 0)))
            (move,) = [
                (y, x, step)
                for y, x, step in [(y, x, s) for y, x in np.ndindex(3, 3) for s in (1, -1)]
                if np.array_equal(padded[y : y + 5, x : x + 8][:, ::step], image)
            ]
            seen.append(int(row))
            moves.add(move)
    assert sorted(seen) == list(range(90)) != seen
    assert len(moves) == 18


def test_streaming_from_disk_in_small_chunks_changes_nothing(data, tmp_path, monkeypatch):
    resident = train(tiny(data).load(context()), tmp_path / "resident", epochs=(0, 2))
    monkeypatch.setattr("evaluators.trainer.data.cache.IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(batches, "CHUNK_VALUES", 1)
    mapped = tiny(data, data_dir=str(tmp_path)).load(context())
    streamed = train(mapped, tmp_path / "streamed", epochs=(0, 2))
    assert streamed.reports == resident.reports


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
def test_metrics_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    labels, predicted = rng.choice([0, 0, 0, 1, 2, 5], 99), rng.choice([0, 0, 1, 3, 5], 99)
    assert classification_scores(predicted, labels) == pytest.approx(
        {
            "acc": 100 * metrics.accuracy_score(labels, predicted),
            "balanced_acc": 100 * metrics.balanced_accuracy_score(labels, predicted),
            "macro_f1": 100 * metrics.f1_score(labels, predicted, average="macro"),
        }
    )


def test_the_settings_load_without_torch():
    code = "import sys, evaluators.trainer.training.settings; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
