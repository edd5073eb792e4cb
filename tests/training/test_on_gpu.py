import pytest
import torch
from training_support import CELL, context, job, stripes, tiny, train, write_stripes

from evaluators.data.samples import Samples
from evaluators.export.bundle import Winner, export
from evaluators.proxies import ALL_PROXIES
from evaluators.training import batches
from evaluators.training.augmentation import ShiftAndMirror
from evaluators.training.batches import Feed
from evaluators.training.evaluator import open_setup

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU"),
]


@pytest.fixture
def settings(tmp_path):
    return tiny(write_stripes(tmp_path / "stripes.npz"), proxies=ALL_PROXIES)


def test_a_checkpoint_from_the_cpu_is_finished_on_the_gpu_and_exported(settings, tmp_path):
    start = train(settings.load(context()), tmp_path / "start", epochs=(0, 3))
    rest = train(
        settings.load(context(device="cuda")),
        tmp_path / "rest",
        epochs=(3, 9),
        checkpoint=start.checkpoints[3],
        device="cuda",
    )
    winner = Winner({"arch": CELL}, seed=7, epochs=9, checkpoint=rest.checkpoints[9])
    card = export(open_setup(settings, "nb201", "cuda"), winner, tmp_path / "model")
    assert card.scores["validation"]["acc"] == rest.reports[9]["val_acc"] > 90


@pytest.mark.parametrize(("share", "place"), [(0.2, "cuda"), (0, "cpu")])
def test_resident_and_streamed_batches_are_those_of_the_cpu(monkeypatch, share, place):
    monkeypatch.setattr(batches, "DEVICE_SHARE", share)
    on_cpu, on_gpu = (Feed(Samples.of(*stripes()), torch.device(name)) for name in ("cpu", "cuda"))
    assert (on_gpu.resident is not None) == (place == "cuda")
    epochs = [list(feed.shuffled(16, ShiftAndMirror(True, 1), seed=0)) for feed in (on_cpu, on_gpu)]
    torch.testing.assert_close(*epochs, check_device=False)


def test_proxies_agree_with_the_cpu(settings):
    on_cpu = settings.load(context()).scores(job())
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        on_gpu = settings.load(context(device="cuda")).scores(job(device="cuda"))
    assert set(on_gpu) == set(ALL_PROXIES)
    del on_cpu["zen"], on_gpu["zen"]  # it draws from the device's own generator
    assert on_gpu == pytest.approx(on_cpu, rel=1e-2, abs=1e-3)


def test_running_out_of_memory_frees_the_gpu(settings, tmp_path):
    class Greedy(torch.nn.Module):
        def __init__(self, _):
            super().__init__()
            self.last = torch.nn.Linear(192, 3)

        def forward(self, x):
            held = []
            while x.is_cuda:
                held.append(x.new_empty(2**28 if len(held) < 2 else 2**40))
            return self.last(x.flatten(1))

    evaluator = tiny(settings.data, model=Greedy).load(context(device="cuda"))
    before = torch.cuda.memory_allocated()
    with pytest.raises(torch.OutOfMemoryError):
        train(evaluator, tmp_path, device="cuda")
    assert torch.cuda.memory_allocated() < before + 2**28
