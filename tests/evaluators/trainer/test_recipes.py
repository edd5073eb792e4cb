import numpy as np
import pytest
import torch
from torch import nn
from training_support import CELL, context, stripes, tiny, train, write_stripes

from evaluators.trainer.export.bundle import Winner, export
from evaluators.trainer.training.augmentation import mixed
from evaluators.trainer.training.evaluator import open_setup
from evaluators.trainer.training.loop import _gradients
from evaluators.trainer.training.optimizers import optimizer_for, orthogonalised
from evaluators.trainer.training.recipe import Recipe


@pytest.fixture
def data(tmp_path):
    return write_stripes(tmp_path / "stripes.npz")


@pytest.mark.parametrize("shape", [(8, 4, 3, 3), (40, 6)])
def test_orthogonalising_evens_the_singular_values_and_keeps_the_directions(shape):
    weights = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    weights[:, 0] *= 6
    left, before, right = torch.linalg.svd(weights.flatten(1), full_matrices=False)
    after = left.T @ orthogonalised(weights).flatten(1) @ right.T
    assert before.max() / before.min() > 4
    assert 0.65 < after.diagonal().min() < after.diagonal().max() < 1.25
    torch.testing.assert_close(after, after.diagonal().diag(), atol=1e-4, rtol=0)


def test_muon_is_adamw_but_for_the_hidden_weights():
    def after_steps(name):
        torch.manual_seed(0)
        layers = [nn.Conv2d(3, 8, 3), nn.Conv2d(8, 8, 3), nn.Conv2d(8, 8, 3, groups=8)]
        model = nn.Sequential(*layers, nn.Linear(8, 2))
        optimizer = optimizer_for(model, Recipe(optimizer=name, weight_decay=0.1))
        optimizer.param_groups[0]["lr"] = 0.01
        for _ in range(3):
            for parameter in model.parameters():
                parameter.grad = torch.randn_like(parameter)
            optimizer.step()
        return model.state_dict()

    muon, adamw = after_steps("muon"), after_steps("adamw")
    assert [name for name in muon if not torch.equal(muon[name], adamw[name])] == ["1.weight"]


def test_it_learns_with_muon_and_mixing(data, tmp_path):
    evaluator = tiny(data, optimizer="muon", lr=0.01, mixing=0.5).load(context())
    assert train(evaluator, tmp_path).reports[9]["val_acc"] > 90


def test_a_mixed_input_is_owed_the_same_mixture_of_targets(data):
    setup, targets = open_setup(tiny(data), "nb201", "cpu"), torch.tensor([0, 1, 2, 2])
    aims, foreign = mixed(torch.eye(3)[targets], 1, np.random.default_rng(2))
    assert 0.05 < foreign <= 0.5
    model, inputs = setup.build({"arch": CELL}, 0), torch.rand(4, 3, 8, 8)
    loss, outputs = _gradients(setup, model, [], Recipe(), False, inputs, targets, foreign)
    torch.testing.assert_close(loss, nn.functional.cross_entropy(outputs, aims))


def test_a_model_that_averages_mirrors_is_exported_so_and_counted_twice(data, tmp_path):
    def exported(name, **keys):
        setup = open_setup(tiny(data, **keys), "nb201", "cpu")
        card = export(setup, Winner({"arch": CELL}, 0, 1, None), tmp_path / name)
        return card, torch.export.load(tmp_path / name / "model.pt2").module()

    (card, once), (twice_card, twice) = exported("a"), exported("b", mirror_average=True)
    images = torch.tensor(stripes(4)[0]).movedim(-1, 1) / 255
    assert not torch.allclose(once(images), twice(images))
    torch.testing.assert_close(twice(images), (once(images) + once(images.flip(3))) / 2)
    assert (twice_card.flops, twice_card.params) == (2 * card.flops, card.params)
    assert "mirror" in twice_card.markdown() and "mirror" not in card.markdown()
