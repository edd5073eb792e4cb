"""Networks of many families are traced, cut and refitted, with small untrained weights."""

import copy
import random

import pytest
import timm
import torch
import torchvision
import transformers as hf
from support.pretend_gpu import PretendGpu
from torch import nn

from evaluators.architectures.cut import BLOCK, Cut
from evaluators.errors import InputError
from evaluators.shrinking.batches import read
from evaluators.shrinking.calibration import calibrate
from evaluators.shrinking.costs import CostModel
from evaluators.shrinking.cutting import parts_of
from evaluators.shrinking.distillation import Distillation, lessons
from evaluators.shrinking.lesson import UsersCode
from evaluators.trainer.networks.outputs import main_output
from evo.fit.clock import Clock
from evo.shrinking.preparing import opened
from evo.spaces.builtin.cuts import Cuts

SIZES = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4}
SIZES |= {"intermediate_size": 64}
tv = torchvision.models


def images(count):
    return torch.randn(count, 3, 32, 32)


def pixels(count):
    return {"pixel_values": images(count)}


def texts(count, length=9):
    mask = torch.arange(length) < torch.randint(3, length + 1, (count, 1))
    return {"input_ids": torch.randint(1, 90, (count, length)), "attention_mask": mask.long()}


def rows(count):
    return torch.randn(count, 12)


def inverted_residuals():
    stages = [[1, 8, 1, 1], [3, 16, 2, 2]]
    return tv.MobileNetV2(10, width_mult=0.5, inverted_residual_setting=stages)


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.both, self.back = nn.Linear(12, 32), nn.Linear(32, 96), nn.Linear(48, 32)
        self.norm, self.last = nn.BatchNorm1d(32), nn.Linear(32, 3)

    def forward(self, x):
        x = self.norm(self.first(x))
        values, gates = self.both(x).chunk(2, dim=1)
        return self.last(x + self.back(values * gates.sigmoid()))


ALL = {"block", "stream", "heads", "neurons"}
FAMILIES = {
    "timm ResNet": (
        lambda: timm.models.ResNet(
            timm.models.Bottleneck,
            (1, 1, 1, 1),
            cardinality=4,
            base_width=32,
            channels=(8, 8, 16, 16),
        ),
        images,
        {"block", "stream", "channels", "size"},
    ),
    "timm EfficientNet": (
        lambda: timm.create_model("test_efficientnet_gn"),
        images,
        {"channels", "size"},
    ),
    "timm ConvNeXt": (
        lambda: timm.models.ConvNeXt(depths=(1, 1, 1, 1), dims=(8, 12, 16, 24), output_stride=8),
        images,
        {"block", "stream", "neurons", "size"},
    ),
    "timm ViT": (
        lambda: timm.models.VisionTransformer(32, 8, embed_dim=32, depth=1, num_heads=4),
        images,
        ALL | {"size"},
    ),
    "timm Swin": (
        lambda: timm.models.SwinTransformer(
            32, embed_dim=16, depths=(2,), num_heads=(2,), window_size=4
        ),
        images,
        ALL,
    ),
    "torchvision MobileNetV2": (
        inverted_residuals,
        images,
        {"block", "stream", "channels", "size"},
    ),
    "torchvision DenseNet": (lambda: tv.DenseNet(8, (2, 1), 16), images, {"channels", "size"}),
    "torchvision ViT": (lambda: tv.VisionTransformer(32, 8, 1, 4, 32, 64), images, ALL | {"size"}),
    "BERT": (
        lambda: hf.BertForSequenceClassification(hf.BertConfig(vocab_size=99, **SIZES)),
        texts,
        ALL,
    ),
    "GPT-2": (
        lambda: hf.GPT2LMHeadModel(
            hf.GPT2Config(
                vocab_size=99, n_embd=32, n_layer=1, n_head=4, bos_token_id=0, eos_token_id=0
            )
        ),
        texts,
        ALL,
    ),
    "Llama": (
        lambda: hf.LlamaForCausalLM(hf.LlamaConfig(vocab_size=99, num_key_value_heads=2, **SIZES)),
        texts,
        ALL,
    ),
    "DINOv2": (
        lambda: hf.Dinov2ForImageClassification(
            hf.Dinov2Config(image_size=48, patch_size=8, **SIZES)
        ),
        pixels,
        ALL | {"size"},
    ),
    "a gated MLP": (Gated, rows, {"block", "stream", "neurons"}),
}


def answer(model, batch):
    return main_output(model(**batch) if isinstance(batch, dict) else model(batch))


def workshop_of(model, data, device="cpu"):
    """Return a workshop that can cut, and the space of its cuts with half the parameters."""
    readings, device = {"train": read(data, model, 60)}, torch.device(device)
    workshop = opened(model, readings, UsersCode(), device, Clock(60))
    lesson, train = workshop.plan.lesson, workshop.rows["train"]
    outputs = {name: lesson.variances[column] for column, name in lesson.outputs.items()}
    calibration = calibrate(workshop.anatomy, outputs, train.batches(32), 60, device)
    workshop.statistics = calibration.statistics
    parts = parts_of(workshop.anatomy, calibration)
    table = CostModel(workshop.anatomy, parts, train.typical(1), int8=False).table({})
    return workshop, Cuts(table.limited({"params": table.estimates(table.whole)["params"] / 2}))


def made(build):
    """No weight is zero, and no batch norm has its first statistics, so that each counts."""
    torch.manual_seed(0)
    model = build().eval()
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point() and (tensor.std() < 1e-5 or "running" in name):
            tensor += 0.3 * torch.rand_like(tensor)
    return model


@pytest.mark.parametrize("family", FAMILIES)
@torch.no_grad()
def test_uncut_it_is_the_original_and_any_cut_runs_and_trains(family):
    build, draw, kinds = FAMILIES[family]
    model = made(build)
    before = copy.deepcopy(model.state_dict())
    with PretendGpu() as gpu:
        workshop, space = workshop_of(model, [draw(24)], "cuda:1")
        table, rng = space.table, random.Random(0)
        distillation = Distillation(workshop, space.sample(rng))
        distillation.train(lessons(workshop, workshop.rows["train"], 0), [0.1], 1, 0)
        assert workshop.validated(distillation.model, int8=False)["divergence"] >= 0
    assert gpu.used == {1}
    assert {part.kind for part in table.parts} == kinds - {"size"}
    assert (len(table.variants) > 1) == ("size" in kinds)
    assert not workshop.anatomy.dependencies.whole

    whole = workshop.for_use(workshop.cutter.graph(table.whole))
    for batch in (draw(1), texts(5, 14) if draw is texts else draw(5)):
        wanted = answer(model, batch)
        torch.testing.assert_close(answer(whole, batch), wanted, rtol=1e-3, atol=1e-4)
    narrowest = tuple(1 if part.kind == BLOCK else part.widths[0] for part in table.parts)
    for cut in (space.sample(rng), space.smallest, Cut(narrowest, *table.variants[-1])):
        small = workshop.for_use(workshop.cutter.graph(cut))
        found = answer(small, batch)
        assert found.shape == wanted.shape and found.isfinite().all()
        assert small.graph.size == pytest.approx(table.estimates(cut)["params"], abs=0.5)
        assert small.graph.size < whole.graph.size
    assert all(torch.equal(tensor, before[name]) for name, tensor in model.state_dict().items())


@torch.no_grad()
def test_a_refit_makes_up_for_neurons_that_copy_others():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(12, 32), nn.Tanh(), nn.Linear(32, 4)).eval()
    for tensor in (model[0].weight, model[0].bias):
        tensor[8:] = tensor[:8].repeat(3, *[1] * (tensor.dim() - 1))
    workshop, _ = workshop_of(model, [rows(2000)])
    batch, half = rows(200), Cut((16,))

    def error(refits):
        small = workshop.for_use(workshop.cutter.graph(half, refits))
        return float((small(batch) - model(batch)).square().mean() / model(batch).var(0).mean())

    assert error(refits=True) < 0.002 < 0.1 < error(refits=False)


@torch.no_grad()
def test_the_neurons_that_the_outputs_do_not_need_go_first():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(12, 32), nn.ReLU(), nn.Linear(32, 4), nn.Linear(4, 4)).eval()
    model[0].weight[::2] *= 50  # large, but only read by what the last layer ignores
    model[2].weight[1:, ::2] = model[3].weight[:, 0] = 0
    workshop, _ = workshop_of(model, [rows(2000)])
    kept = workshop.cutter.graph(Cut((16, 4))).tensors["layer_0_weight"]
    assert torch.equal(kept, model[0].weight[1::2])


class Odd(nn.Module):
    def __init__(self):
        super().__init__()
        self.before, self.memory = nn.Linear(12, 24), nn.GRU(24, 16, batch_first=True)
        self.hidden, self.summed, self.last = nn.Linear(16, 32), nn.Linear(32, 32), nn.Linear(32, 2)

    def forward(self, x):
        x = self.memory(self.before(x))[0][:, -1]
        return self.last(self.summed(self.hidden(x).relu()).cumsum(1))


@torch.no_grad()
def test_what_is_not_understood_stays_whole_and_is_named():
    model, batch = made(Odd), torch.randn(40, 5, 12)
    workshop, space = workshop_of(model, [batch])
    whole = workshop.anatomy.dependencies.whole
    assert [part.name for part in space.table.parts] == ["hidden"]
    assert "`gru`" in whole["before"] and "gru" in whole["memory"] and "`cumsum`" in whole["summed"]
    assert workshop.for_use(workshop.cutter.graph(space.smallest))(batch).shape == (40, 2)


class ThroughAView(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.last = nn.Linear(12, 32), nn.Linear(32, 8), nn.Linear(8, 2)

    def forward(self, x):
        x = self.second(self.first(x).relu_())
        x[:, :4] *= 3
        return self.last(x)


@torch.no_grad()
def test_a_change_in_place_through_a_view_is_kept():
    model, batch = made(ThroughAView), rows(40)
    workshop, space = workshop_of(model, [batch])
    whole = workshop.for_use(workshop.cutter.graph(space.table.whole))
    torch.testing.assert_close(whole(batch), model(batch))
    assert space.table.parts[0].name == "first"


class BySize(nn.Sequential):
    def forward(self, tokens):
        summed = self[0](tokens).sum(1) / (1 if tokens.shape[1] <= 12 else 2)
        return self[2](self[1](summed.view(len(summed), 4, 4)).flatten(1))


@torch.no_grad()
def test_len_fixes_no_batch_size_and_a_branch_on_a_length_gives_no_wrong_answer():
    model = BySize(nn.Embedding(90, 16), nn.Linear(4, 8), nn.Linear(32, 2)).eval()
    workshop, space = workshop_of(model, [texts(40)["input_ids"]])
    whole, tokens = workshop.for_use(workshop.cutter.graph(space.table.whole)), texts(5, 13)
    shorter = tokens["input_ids"][:, :12]
    torch.testing.assert_close(whole(shorter), model(shorter))
    with pytest.raises(ValueError, match="from 0 to 12"):
        whole(tokens["input_ids"])


class Branching(nn.Linear):
    def forward(self, x):
        return super().forward(x if x.sum() > 0 else -x)


class Noisy(nn.Linear):
    def forward(self, x):
        return super().forward(x + torch.randn_like(x))


@pytest.mark.parametrize(("kind", "cause"), [(Branching, "cannot trace"), (Noisy, "random")])
def test_a_model_that_no_graph_can_stand_for_is_refused(kind, cause):
    with pytest.raises(InputError, match=cause):
        workshop_of(kind(12, 2).eval(), [rows(40)])
