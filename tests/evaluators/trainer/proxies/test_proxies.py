import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from training_support import CELL, DARTS_NORMAL, DARTS_REDUCTION

from evaluators.architectures import nb201
from evaluators.errors import InputError
from evaluators.trainer.networks import BUILDERS
from evaluators.trainer.proxies import ALL_PROXIES
from evaluators.trainer.proxies.scores import zero_cost_scores
from evaluators.trainer.proxies.size import count_flops


class Residual(nn.Module):
    """Written with modules, or with the functional and in-place calls that defeat hooks."""

    def __init__(self, careless=False):
        super().__init__()
        self.careless = careless
        self.first, self.second = nn.Conv2d(3, 4, 3, padding=1), nn.Conv2d(4, 4, 3, padding=1)
        self.norm, self.relu = nn.BatchNorm2d(4, affine=False), nn.ReLU()
        self.last, self.unused = nn.Linear(4, 3), nn.Linear(2, 2)

    def forward(self, x):
        if self.careless:
            x = self.norm(self.first(x.mul_(2))).relu_()
            y = self.second(x)
            y += x
            y = functional.relu(y, inplace=True)
        else:
            x = self.relu(self.norm(self.first(2 * x)))
            y = self.relu(self.second(x) + x)
        return self.last(functional.adaptive_avg_pool2d(y, 1).flatten(1))


@pytest.fixture
def batch():
    torch.manual_seed(0)
    return torch.randn(12, 3, 8, 8), torch.arange(12) % 3


def by_the_definitions(model, inputs, targets):
    """The eight proxies that need data, written directly on torch's own derivatives."""
    layers = [m for m in model.modules() if isinstance(m, nn.Conv2d | nn.Linear)]
    outputs, signs = {}, []
    for module in model.modules():
        if module in layers:
            module.register_forward_hook(lambda m, _, y: outputs.__setitem__(m, y))
        elif isinstance(module, nn.ReLU):
            module.register_forward_pre_hook(lambda _, x: signs.append(x[0].flatten(1) > 0))
    inputs = inputs.clone().requires_grad_()
    logits = model(inputs)
    loss = functional.cross_entropy(logits, targets)
    weights = [layer.weight for layer in outputs]
    jacobian = torch.autograd.grad(logits.sum(), inputs, retain_graph=True)[0]
    to_outputs = torch.autograd.grad(loss, list(outputs.values()), retain_graph=True)
    g = torch.autograd.grad(loss, weights, create_graph=True)
    hg = torch.autograd.grad(g, weights, [gradient.detach() for gradient in g])
    w, g, hg = ([t.detach().numpy() for t in tensors] for tensors in (weights, g, hg))
    r = np.corrcoef(jacobian.flatten(1).numpy())
    v, on, y = np.linalg.eigvalsh(r) + 1e-5, torch.cat(signs, 1).numpy(), targets.numpy()
    saliences = [
        (a * d).detach().reshape(len(a), a.shape[1], -1).sum(2).numpy()
        for a, d in zip(outputs.values(), to_outputs, strict=True)
    ]
    return {
        "nwot": np.linalg.slogdet((on[:, None] == on).sum(2))[1],
        "jacov": -np.sum(np.log(v) + 1 / v),
        "epe_nas": sum(abs(np.log(abs(r[y == c][:, y == c]) + 1e-5).sum()) for c in set(y)),
        "grad_norm": sum(np.linalg.norm(b) for b in g),
        "plain": sum((a * b).sum() for a, b in zip(w, g, strict=True)),
        "snip": sum(abs(a * b).sum() for a, b in zip(w, g, strict=True)),
        "fisher": sum(
            (s**2).mean(0).sum() / 2 * a[0].size for s, a in zip(saliences, w, strict=True)
        ),
        "grasp": -sum((a * b).sum() for a, b in zip(w, hg, strict=True)),
    }


MODELS = {
    "nb201": lambda: BUILDERS["nb201"](CELL, 3, 3, 4, 1).to(memory_format=torch.channels_last),
    "darts": lambda: BUILDERS["darts"](f"3:{DARTS_NORMAL}:{DARTS_REDUCTION}", 3, 3, 2),
    "biases": Residual,
    "dense": lambda: nn.Sequential(
        nn.Flatten(), nn.Linear(192, 40), nn.BatchNorm1d(40), nn.ReLU(), nn.Linear(40, 3)
    ),
}


@pytest.mark.parametrize("build", MODELS.values(), ids=MODELS)
def test_scores_follow_their_definitions(batch, build):
    model, inputs, targets = build().double(), batch[0].double(), batch[1]
    for norm in model.modules():
        if isinstance(norm, nn.BatchNorm2d) and norm.affine:
            nn.init.uniform_(norm.weight, 0.5, 2)
    scores = zero_cost_scores(model, inputs, targets, names=ALL_PROXIES)
    expected = by_the_definitions(model, inputs, targets)
    assert {name: scores[name] for name in expected} == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize(
    ("indices", "params", "synflow", "l2_norm", "zen"),
    [
        ((4, 0, 3, 1, 4, 3), 0.129306, 44.48, 130.20, 63.4),
        ((2, 4, 0, 0, 3, 2), 0.587386, 85.30, 180.49, 119.5),
        ((0, 0, 2, 1, 2, 3), 0.587386, 60.21, 180.93, 92.7),
    ],
)
def test_suite_zeros_data_free_scores(indices, params, synflow, l2_norm, zen):
    torch.manual_seed(0)
    model = BUILDERS["nb201"](str(nb201.from_naslib(indices)), 3, 10)
    names = ["params", "synflow", "l2_norm", "zen"]
    assert zero_cost_scores(model, torch.zeros(64, 3, 32, 32), names=names) == {
        "params": params,
        "synflow": pytest.approx(synflow, abs=0.3),
        "l2_norm": pytest.approx(l2_norm, abs=1.5),
        "zen": pytest.approx(zen, abs=8),
    }


def test_shared_passes_give_the_values_of_separate_ones_even_with_dropout(batch):
    model = nn.Sequential(nn.Dropout(0.3), MODELS["nb201"]())
    separate = {name: zero_cost_scores(model, *batch, names=[name])[name] for name in ALL_PROXIES}
    assert zero_cost_scores(model, *batch, names=ALL_PROXIES) == pytest.approx(separate, rel=1e-6)


def test_the_proxies_that_need_data_share_one_forward_pass(batch):
    model, calls = Residual(), []
    model.register_forward_hook(lambda *_: calls.append(1))
    assert len(zero_cost_scores(model, *batch, names=ALL_PROXIES[5:])) == 8
    assert len(calls) == 1


def test_functional_and_in_place_calls_score_as_modules_do(batch):
    careful = Residual()
    careless = copy.deepcopy(careful)
    careless.careless = True
    expected = zero_cost_scores(careful, *batch, names=ALL_PROXIES)
    assert len(expected) == 13
    assert zero_cost_scores(careless, *batch, names=ALL_PROXIES) == pytest.approx(expected, 1e-4)


def test_the_model_the_batch_and_the_random_state_are_left_alone(batch):
    model = Residual(careless=True).eval().requires_grad_(False)
    before = copy.deepcopy((model.state_dict(), batch, torch.get_rng_state()))
    with torch.no_grad():
        assert len(zero_cost_scores(model, *batch, names=ALL_PROXIES)) == 13
    after = model.state_dict(), batch, torch.get_rng_state()
    torch.testing.assert_close(after, before, rtol=0, atol=0)
    assert not model.training
    assert all(p.grad is None and not p.requires_grad for p in model.parameters())


def test_a_proxy_that_fails_is_missing_and_logged(caplog):
    text = nn.Sequential(nn.Embedding(9, 8), nn.Flatten(), nn.ReLU(), nn.Linear(32, 2))
    tokens, labels = torch.arange(20).view(5, 4) % 9, torch.arange(5) % 2
    scores = zero_cost_scores(text, tokens, labels, names=ALL_PROXIES)
    assert set(ALL_PROXIES) - set(scores) == {"jacov", "epe_nas", "zen"}
    assert "The proxy jacov is missing" in caplog.text


def test_a_disconnected_cell_has_no_jacov_and_no_flow(batch):
    model = BUILDERS["nb201"](str(nb201.from_naslib((2, 1, 1, 1, 1, 1))), 3, 3, 4, 1)
    scores = zero_cost_scores(model, *batch, names=["jacov", "synflow", "params", "grasp"])
    assert set(scores) == {"synflow", "params", "grasp"}


def test_regression_takes_its_own_loss_and_has_no_epe_nas(batch):
    targets = torch.randn(12, 3)
    scores = zero_cost_scores(
        Residual(), batch[0], targets, names=ALL_PROXIES, loss=functional.mse_loss
    )
    assert set(ALL_PROXIES) - set(scores) == {"epe_nas"}


def test_above_100_classes_epe_nas_compares_the_classes():
    model = nn.Linear(4, 101)  # all its Jacobian's rows are alike, so each correlation is 1
    labels = torch.tensor([0, 0, 1, 1, 1, 1, 2])
    score = zero_cost_scores(model, torch.randn(7, 4), labels, names="epe_nas")["epe_nas"]
    assert score == pytest.approx(2 * (4 - 2) * np.log(1 + 1e-5) / 2, rel=1e-4)


def test_flops_see_into_attention():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    linear, attention, relu = 5 * (4 * 8 * 8 + 2 * 8 * 16), 2 * 5 * 5 * 8, 5 * 16
    assert count_flops(layer, torch.zeros(1, 5, 8)) == linear + attention + relu


def test_a_misspelt_proxy_is_refused(batch):
    with pytest.raises(InputError, match="Did you mean 'synflow'"):
        zero_cost_scores(Residual(), *batch, names=["syn_flow"])
