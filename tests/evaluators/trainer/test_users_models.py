"""Models, and torch's settings, as users bring them."""

import math
from collections import namedtuple
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from token_files import Embedder, write_tokens
from torch import nn
from training_support import Recording, context, job, stripes, tiny, train, write_stripes

from evaluators import zero_cost_scores
from evaluators.errors import ContractError, Fault, fault_of
from evaluators.job import Job, spec_of
from evaluators.trainer.export.formats import traced
from evaluators.trainer.proxies import ALL_PROXIES
from evaluators.trainer.training import hardware
from evaluators.trainer.training.evaluator import open_setup
from evaluators.trainer.training.loop import load_weights

Pair = namedtuple("Pair", "logits aux_logits")


@pytest.fixture
def data(tmp_path):
    return write_stripes(tmp_path / "stripes.npz")


class TwoHeads(nn.Module):
    def __init__(self, pack, lazy=False):
        super().__init__()
        self.body = nn.Sequential(nn.Flatten(), nn.Linear(192, 99), nn.ReLU())
        self.main, self.side = nn.Linear(99, 3), nn.LazyLinear(3) if lazy else nn.Linear(99, 3)
        self.pack = pack

    def forward(self, images):
        features = self.body(images)
        side = self.side(features) if self.training else None
        return self.pack(self.main(features), side, features)


def two_epochs(data, folder, pack, **settings):
    evaluator = tiny(data, model=lambda _: TwoHeads(pack), **settings).load(context())
    return train(evaluator, folder, epochs=(0, 2)).reports


def as_pair(main, side, _):
    return main, side


@pytest.mark.parametrize(
    "pack",
    [
        lambda main, side, _: main if side is None else Pair(main, side),
        lambda main, side, features: [features, main, [side]],
        lambda main, side, features: {"aux": side, "hidden": features, "out": main},
        lambda main, side, _: SimpleNamespace(loss=None, early=side, logits=main),
    ],
)
def test_however_the_outputs_are_packed_it_trains_alike(data, tmp_path, pack):
    assert two_epochs(data, tmp_path / "a", pack) == two_epochs(data, tmp_path / "b", as_pair)
    scores = tiny(data, model=lambda _: TwoHeads(pack), proxies=ALL_PROXIES).load(context()).scores
    names = scores(job()).keys()
    assert {name for name in names if not name.startswith("graph:")} == set(ALL_PROXIES) < names


def test_an_auxiliary_head_counts_by_its_weight(data, tmp_path):
    alone = two_epochs(data, tmp_path / "a", lambda main, *_: main)
    assert two_epochs(data, tmp_path / "b", as_pair, auxiliary_weight=0) == alone
    assert two_epochs(data, tmp_path / "c", as_pair) != alone


def test_a_lazy_auxiliary_head_trains_and_is_not_exported(data, tmp_path):
    settings = tiny(data, model=lambda _: TwoHeads(as_pair, lazy=True))
    assert train(settings.load(context()), tmp_path, epochs=(0, 1)).reports
    program = traced(open_setup(settings, None, "cpu").build({}, 0), (3, 8, 8))
    assert program.module()(torch.zeros(5, 3, 8, 8)).shape == (5, 3)


def test_a_wrong_output_is_named_with_its_mode(data, tmp_path):
    with pytest.raises(ContractError, match=r"in training mode.*\(2, 3\), not \(2, 99\)"):
        two_epochs(data, tmp_path, lambda main, side, features: main if side is None else features)


def test_the_proxies_take_a_model_with_several_outputs():
    inputs, targets = torch.rand(6, 3, 8, 8), torch.arange(6) % 3
    model = TwoHeads(as_pair)
    both = zero_cost_scores(model, inputs, targets, names=ALL_PROXIES)
    model.pack = lambda main, *_: main
    assert both == zero_cost_scores(model, inputs, targets, names=ALL_PROXIES)


@pytest.mark.parametrize(
    "fail", [lambda: torch.empty(2**50), lambda: torch._check(False, lambda: "CUFFT_ALLOC_FAILED")]
)
def test_the_proxies_do_not_hide_a_lack_of_memory(fail):
    with pytest.raises(RuntimeError) as raised:
        zero_cost_scores(TwoHeads(lambda *_: fail()), torch.rand(2, 3, 8, 8))
    assert fault_of(raised.value) is Fault.MEMORY


def test_grey_images_reach_a_model_that_needs_channels_first(tmp_path):
    class Viewing(nn.Conv2d):
        def forward(self, x):
            return super().forward(x).view(len(x), -1)[:, :3]

    pixels, labels = stripes()
    np.savez(tmp_path / "grey.npz", x_train=pixels[..., 0], y_train=labels)
    settings = tiny(str(tmp_path / "grey.npz"), model=lambda _: Viewing(1, 4, 3))
    assert train(settings.load(context()), tmp_path / "job", epochs=(0, 1)).reports


def test_a_device_that_pools_wrongly_in_channels_last_does_not_use_it(data, monkeypatch):
    def layout():
        hardware.trains_channels_last.cache_clear()
        return open_setup(tiny(data, model=lambda _: TwoHeads(as_pair)), None, "cpu").build({}, 0)

    def shifted(inputs, *args, **options):
        pooled = pool(inputs, *args, **options)
        return pooled if inputs.is_contiguous() else pool(inputs.roll(1, 2), *args, **options)

    pool = nn.functional.avg_pool2d
    with monkeypatch.context() as patch:
        patch.setattr(nn.functional, "avg_pool2d", shifted)
        assert layout().layout == torch.contiguous_format
    assert layout().layout == torch.channels_last


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (torch.backends.cudnn.conv, "fp32_precision", "ieee"),
        (torch.backends.cuda.matmul, "fp32_precision", "tf32"),
        (torch.backends.cudnn, "allow_tf32", False),
    ],
)
def test_a_users_choice_of_precision_is_kept_and_breaks_nothing(data, tmp_path, owner, name, value):
    settings = tiny(data, model=lambda _: TwoHeads(as_pair))
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        assert train(settings.load(context()), tmp_path, epochs=(0, 1)).reports
        traced(open_setup(settings, None, "cpu").build({}, 0), (3, 8, 8))
        assert getattr(owner, name) == value
    finally:
        setattr(owner, name, before)


def test_where_the_best_epoch_counts_each_that_leads_is_saved(data, tmp_path, monkeypatch):
    monkeypatch.setattr("evaluators.trainer.training.evaluator.SECONDS_BETWEEN_SAVES", math.inf)
    scores = iter([0, 5, 3, 7, 6, 4])  # the first is for the trial of the function
    evaluator = tiny(data, metrics=lambda *_: {"own": next(scores)}).load(context())
    spec = replace(spec_of(job(epochs=(0, 5), metric="val_own")), score="best")
    spec = replace(spec, directions={"val_own": "maximize"})
    evaluator.train(Job(spec, saved := Recording(tmp_path / "job"), None, "cpu"))
    assert list(saved.checkpoints) == [1, 3, 5]


def reading_the_stripes(offset, factor):
    """Is right only where its inputs are `factor` times those from 0 to 1."""
    layer = nn.Linear(3, 3)
    with torch.no_grad():
        layer.weight.copy_(torch.diag(torch.tensor([1.0, 2.0, 3.0])) / factor)
        layer.bias.copy_(-offset * torch.tensor([1.0, 2.0, 3.0]))
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), layer)


def offset_stripes(path):
    """Each channel has a level of its own, which a trained network counts on."""
    pixels, labels = stripes()
    np.savez(path, x_train=pixels // 2 + np.array([0, 60, 120], np.uint8), y_train=labels)
    return str(path), (torch.tensor([0, 60, 120]) + 47) / 255


@torch.no_grad()
def untrained_accuracy(model, task):
    inputs = torch.from_numpy(task.validation.read()).movedim(-1, 1) / 255
    return task.scores(model(inputs), torch.from_numpy(task.validation.targets))["acc"]


@pytest.mark.parametrize("factor", [1, 255])
def test_a_trained_network_gets_its_inputs_as_it_learnt_them(tmp_path, factor):
    data, offset = offset_stripes(tmp_path / "a.npz")

    def accuracy(resumed="", **settings):
        settings = tiny(data, model=lambda _: reading_the_stripes(offset, factor), **settings)
        setup = open_setup(settings, None, "cpu", resumed)
        return untrained_accuracy(setup.build({}, 5), setup.task)

    told = accuracy(standardise_inputs=False if factor == 1 else "bytes")
    assert accuracy() == told == 100
    assert accuracy("what a release stored") == accuracy(standardise_inputs=True) < 80


def test_an_untrained_network_gets_standard_scores_even_if_it_seeds_itself(tmp_path):
    def build(config):
        torch.manual_seed(config["seed"])
        return nn.Sequential(nn.Flatten(), nn.Linear(192, 3))

    setup = open_setup(tiny(write_stripes(tmp_path / "a.npz"), model=build), None, "cpu")
    assert all(setup.build({"seed": seed}, 0).mean.all() for seed in range(8))


def test_a_trained_regressor_gives_the_units_that_it_learnt(tmp_path):
    rows = np.random.default_rng(0).normal(50, 10, (80, 4)).astype(np.float32)
    np.savez(tmp_path / "a.npz", x_train=rows, y_train=rows.sum(1))

    def build(config):
        layer = nn.Linear(4, 1, bias=False)
        layer.weight.data = torch.tensor([[1, 1, 1, 1.001]])
        return layer

    settings = tiny(str(tmp_path / "a.npz"), model=build, inputs="arrays", task="regression")
    model = open_setup(settings, None, "cpu").build({}, 0)
    assert model(torch.from_numpy(rows))[:, 0].tolist() == pytest.approx(rows.sum(1), rel=1e-3)


def test_a_checkpoint_keeps_the_scaling_that_it_was_trained_under(tmp_path):
    data, offset = offset_stripes(tmp_path / "a.npz")
    settings = tiny(data, model=lambda _: reading_the_stripes(offset, 1), lr=1e-4, shift=0)
    saved = train(settings.load(context()), tmp_path / "job", epochs=(0, 1))
    other = open_setup(settings.model_copy(update={"standardise_inputs": True}), None, "cpu")
    load_weights(model := other.build({}, 0), saved.checkpoints[1])
    assert untrained_accuracy(model, other.task) == saved.reports[1]["val_acc"] == 100


def test_candidates_do_not_train_each_others_global_backbone(data, tmp_path):
    backbone = nn.Sequential(nn.Flatten(), nn.Linear(192, 8))
    before = backbone[1].weight.clone()
    evaluator = tiny(data, model=lambda _: nn.Sequential(backbone, nn.Linear(8, 3))).load(context())
    first, second = (train(evaluator, tmp_path / name, epochs=(0, 1)).reports for name in "ab")
    assert first == second
    assert torch.equal(backbone[1].weight, before)


def test_token_ids_reach_an_embedding_as_they_are(tmp_path, caplog):
    keys = {"inputs": "arrays", "lr": 1.0, "latency": "cpu", "data_dir": str(tmp_path)}
    evaluator = tiny(write_tokens(tmp_path / "a.npz"), model=Embedder, **keys).load(context(None))
    assert train(evaluator, tmp_path / "job", config={}).reports[9]["val_acc"] == 100
    assert evaluator.attributes({}).keys() == {"params", "flops", "latency_ms"}
    assert "flops" in evaluator.scores(job(config={}))
    assert "jacov" not in caplog.text
    with pytest.raises(IndexError):
        train(evaluator, tmp_path / "few", config={"words": 2})


def test_integers_are_standardised_for_a_network_that_takes_floats(tmp_path):
    settings = tiny(
        write_tokens(tmp_path / "a.npz"), model=lambda _: nn.Linear(5, 3), inputs="arrays"
    )
    model = open_setup(settings, None, "cpu").build({}, 0)
    assert (model.input_dtype, bool(model.mean.all())) == (torch.float32, True)
    assert train(settings.load(context(None)), tmp_path / "job", config={}, epochs=(0, 1)).reports
