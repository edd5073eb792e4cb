"""The pretend GPU refuses what CUDA refuses, and so finds mistakes planted in the trainer."""

import io

import pytest
import torch
from support.pretend_gpu import PretendGpu
from torch import nn
from training_support import context, tiny, train, write_stripes

from evaluators.trainer.training import augmentation, batches, loop, model, optimizers
from evaluators.trainer.training.task import Classification


def on_gpu():
    return torch.ones(2, 3, device="cuda")


def index_of_a_gpu():
    return torch.zeros(1, dtype=torch.long).cuda()


MISTAKES = {
    "a tensor of the CPU": lambda: on_gpu() + torch.ones(3),
    "a tensor of another GPU": lambda: torch.cat([on_gpu(), on_gpu().to("cuda:1")]),
    "a layer that was left behind": lambda: nn.Linear(3, 1)(on_gpu()),
    "inputs that were left behind": lambda: nn.Linear(3, 1).cuda()(torch.ones(3)),
    "an array": lambda: on_gpu().T.sum(0).numpy(),
    "indices of a GPU": lambda: torch.ones(3)[index_of_a_gpu()],
    "selecting by the CPU": lambda: on_gpu().index_select(0, index_of_a_gpu().cpu()),
    "the CPU's generator": lambda: torch.rand(2, device="cuda", generator=torch.Generator()),
    "pinning": lambda: on_gpu().pin_memory(),
    "tracing": lambda: torch.export.export(nn.Linear(3, 1).cuda(), (on_gpu(),)),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_it_refuses_what_cuda_refuses(mistake):
    with PretendGpu(), pytest.raises((RuntimeError, TypeError), match=r"device|GPU|CPU"):
        MISTAKES[mistake]()


def test_it_allows_what_cuda_allows():
    with PretendGpu():
        values = on_gpu()[torch.tensor([0])] * torch.tensor(2.0)
        assert values.device == torch.device("cuda:0")
        assert torch.zeros(1, 3).copy_(values).numpy().tolist() == values.tolist() == [[2] * 3]
        assert values.numpy(force=True).sum() == values.cpu().numpy().sum() == 6


def test_a_gpu_has_random_numbers_of_its_own():
    with PretendGpu():
        draws = [(torch.default_generator.manual_seed(0), on_gpu().normal_())[1] for _ in range(2)]
        assert not torch.equal(*draws)


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_what_a_gpu_saved_needs_a_map_location_elsewhere():
    with PretendGpu():
        torch.save(on_gpu(), file := io.BytesIO())
        assert torch.load(io.BytesIO(file.getvalue())).is_cuda
    assert torch.load(io.BytesIO(file.getvalue()), map_location="cpu").sum() == 6
    with pytest.raises(RuntimeError, match="map_location"):
        torch.load(io.BytesIO(file.getvalue()))


def forgetful(function):
    return lambda *args, device=None, **options: function(*args, **options)


PLANTED = {
    "indices are made on the CPU": (augmentation.torch, "arange", forgetful(torch.arange)),
    "the model stays on the CPU": (model.Model, "to", lambda self, device: self),
    "a batch stays on the CPU": (batches, "for_torch", lambda x: x.cpu().movedim(-1, 1) / 255),
    "metrics read the GPU's memory": (
        Classification,
        "metrics",
        lambda _, predictions, targets: {"acc": (predictions == targets).numpy().mean()},
    ),
    "state keeps its saved layout": (loop, "load_state", torch.optim.Optimizer.load_state_dict),
    "momentum is made on the CPU": (optimizers.torch, "zeros_like", lambda x: torch.zeros(x.shape)),
}


@pytest.fixture(scope="module")
def begun(tmp_path_factory):
    """These are a search's settings, and a first epoch that was trained in the other layout."""
    folder = tmp_path_factory.mktemp("begun")
    settings = tiny(write_stripes(folder / "stripes.npz"), batch_size=72)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("evaluators.trainer.training.setup.trains_channels_last", lambda _: False)
        return settings, train(settings.load(context()), folder / "start", epochs=(0, 1))


@pytest.mark.parametrize("mistake", PLANTED)
def test_a_mistake_that_is_planted_in_the_trainer_is_caught(begun, tmp_path, monkeypatch, mistake):
    settings, start = begun
    monkeypatch.setattr(*PLANTED[mistake])
    with PretendGpu(), pytest.raises((RuntimeError, TypeError), match=r"device|CPU|strides"):
        evaluator = settings.load(context(device="cuda"))
        train(evaluator, tmp_path / "new", epochs=(0, 1))
        train(evaluator, tmp_path / "rest", epochs=(1, 2), checkpoint=start.checkpoints[1])
