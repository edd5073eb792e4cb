"""Each test runs on the pretend GPU, and with `make gpu` on a real one too."""

import io
import random
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import torch
from support.backbone_files import CONVOLUTIONAL, TRANSFORMER, corners, write_backbones
from support.pretend_gpu import PretendGpu
from token_files import Embedder, write_tokens
from torch import nn
from training_support import CELL, Recording, context, job, stripes, tiny, train, write_stripes

import evo
from evaluators.trainer.data.samples import Samples
from evaluators.trainer.networks.programs import program_of
from evaluators.trainer.proxies import ALL_PROXIES
from evaluators.trainer.training import batches
from evaluators.trainer.training.augmentation import ShiftAndMirror
from evaluators.trainer.training.batches import Feed
from evaluators.trainer.training.evaluator import open_setup
from evaluators.trainer.training.settings import TrainerSettings
from evo.cli.main import main
from evo.spaces.settings import SpaceSettings
from evo.spaces.space import build_space

REAL = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no real GPU")]
NB201 = {"arch": CELL}


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["pretend", pytest.param("real", marks=REAL)])
def gpu(request):
    """Its name. Of the pretend ones it is the second, so that a bare "cuda" is a mistake."""
    if request.param == "real":
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            yield "cuda:0"
        return
    with PretendGpu() as pretend:
        yield "cuda:1"
    assert pretend.used == {1}


@pytest.fixture
def settings():
    return tiny(write_stripes("stripes.npz"), proxies=ALL_PROXIES)


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    return write_backbones(tmp_path_factory.mktemp("weights"))


def reports(settings, *devices, space="nb201", config=NB201, metric="val_loss"):
    """Of a training that takes one epoch on each of the devices in turn."""
    found, checkpoint = {}, None
    for epoch, device in enumerate(devices, 1):
        evaluator = settings.load(context(space, metric=metric, device=device))
        part = {"epochs": (epoch - 1, epoch), "checkpoint": checkpoint, "metric": metric}
        saved = train(evaluator, Path(f"{devices} {epoch}"), config=config, **part)
        found, checkpoint = saved.reports[epoch], saved.checkpoints[epoch]
    return found


def alike(found):
    return pytest.approx(found, rel=1e-2, abs=1e-3)


def in_float32(settings):
    """A GPU would train in bfloat16, whose rounding a deep untrained network magnifies."""
    return settings.model_copy(update={"precision": "float32"})


def small(config):
    return nn.Sequential(nn.Flatten(), nn.LazyLinear(99), nn.ReLU(), nn.Linear(99, 3))


def focal(outputs, targets):
    return nn.functional.cross_entropy(outputs, targets) ** 2


def margin(outputs, targets):
    return outputs.numpy().std() + 0 * targets.numpy().sum()


@pytest.mark.parametrize(
    ("task", "inputs", "keys"),
    [
        (
            "classes",
            "images",
            {"flip": True, "distortion": 0.5, "mixing": 1, "mirror_average": True},
        ),
        ("classes", "images", {"class_weights": "balanced", "label_smoothing": 0.1}),
        ("classes", "arrays", {"class_weights": "adjusted"}),
        ("classes", "signals", {"loss": focal, "metrics": margin, "flip": True}),
        ("classes", "arrays", {"loss": nn.CrossEntropyLoss(torch.tensor([1.0, 2.0, 3.0]))}),
        ("labels", "images", {"class_weights": "balanced", "mixing": 1}),
        ("labels", "signals", {"class_weights": "adjusted"}),
        ("regression", "images", {"mixing": 1}),
        ("regression", "arrays", {"standardise_targets": False}),
    ],
)
def test_every_task_and_input_trains_as_on_the_cpu(gpu, task, inputs, keys):
    pixels, labels = stripes()
    targets = {"classes": labels, "labels": np.eye(3, dtype=int)[labels]}
    targets["regression"] = pixels.mean((1, 2)) / 100
    rows = pixels if inputs == "images" else pixels.reshape(90, 64, 3) / 255
    np.savez("a.npz", x_train=rows, y_train=targets[task])
    settings = in_float32(tiny("a.npz", model=small, task=task, inputs=inputs, **keys))
    assert reports(settings, gpu) == alike(reports(settings, "cpu"))


def test_token_ids_train_as_on_the_cpu(gpu):
    settings = in_float32(tiny(write_tokens("a.npz"), model=Embedder, inputs="arrays"))
    assert reports(settings, gpu) == alike(reports(settings, "cpu"))


@pytest.mark.parametrize("optimizer", ["sgd", "adamw", "muon"])
def test_a_training_goes_back_and_forth_between_devices_that_differ_in_layout(
    gpu, monkeypatch, optimizer
):
    monkeypatch.setattr(
        "evaluators.trainer.training.setup.trains_channels_last", lambda d: d.type == "cpu"
    )
    settings = in_float32(tiny(write_stripes("a.npz"), optimizer=optimizer, batch_size=36, lr=0.01))
    assert reports(settings, "cpu", gpu, "cpu") == alike(reports(settings, "cpu", "cpu", "cpu"))


def test_by_default_a_gpu_trains_in_bfloat16(gpu):
    settings = tiny(write_stripes("a.npz"), model=small)
    halved = settings.model_copy(update={"precision": "bfloat16"})
    found, in_halves, in_full = (
        train(it.load(context(device=gpu)), Path(it.precision), epochs=(0, 1)).reports
        for it in (settings, halved, in_float32(settings))
    )
    assert found == in_halves != in_full


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_dropout_on_a_gpu_resumes_as_an_unbroken_training(gpu, precision):
    def build(config):
        return nn.Sequential(nn.Dropout(), small(config))

    settings = tiny(write_stripes("a.npz"), model=build, precision=precision)
    unbroken = train(settings.load(context(device=gpu)), Path("whole"), epochs=(0, 2))
    assert reports(settings, gpu, gpu) == pytest.approx(unbroken.reports[2], rel=1e-5)


@pytest.mark.parametrize("name", ["nb101", "darts", "transnas-micro", "transnas-macro", "mobile"])
def test_every_built_in_network_trains_as_on_the_cpu(gpu, name):
    config = build_space(SpaceSettings(name=name)).sample(random.Random(0))
    sizes = {"mobile": {}, "darts": {"width": 4}}.get(name, {"width": 8})
    settings = in_float32(TrainerSettings(data=write_stripes("a.npz"), subset=12, lr=1e-5, **sizes))
    found, wanted = (reports(settings, d, space=name, config=config) for d in (gpu, "cpu"))
    assert found["val_loss"] == alike(wanted["val_loss"])


@pytest.mark.parametrize(("share", "place"), [(0.2, "cuda"), (0, "cpu")])
def test_resident_and_streamed_batches_are_those_of_the_cpu(gpu, monkeypatch, share, place):
    monkeypatch.setattr(batches, "DEVICE_SHARE", share)
    on_cpu, on_gpu = (Feed(Samples.of(*stripes()), torch.device(name)) for name in ("cpu", gpu))
    assert (on_gpu.resident is not None) == (place == "cuda")
    epochs = [list(feed.shuffled(16, ShiftAndMirror(True, 1), seed=0)) for feed in (on_cpu, on_gpu)]
    for wanted, found in zip(*epochs, strict=True):
        torch.testing.assert_close([part.cpu() for part in found], list(wanted))


@pytest.mark.parametrize("own", [{}, {"model": small, "width": None, "depth": None}])
def test_proxies_agree_with_the_cpu(gpu, settings, own):
    settings = settings.model_copy(update=own)
    on_cpu, on_gpu = (settings.load(context(device=d)).scores(job()) for d in ("cpu", gpu))
    assert set(on_gpu) >= set(ALL_PROXIES)
    del on_cpu["zen"], on_gpu["zen"]  # it draws from the device's own generator
    assert on_gpu == alike(on_cpu)


@pytest.mark.parametrize(("backbone", "unfrozen"), [(CONVOLUTIONAL, 0), (TRANSFORMER, 1)])
def test_a_backbone_is_scored_trained_and_resumed_as_on_the_cpu(gpu, weights, backbone, unfrozen):
    pixels, labels = corners(40)
    np.savez("a.npz", x_train=pixels, y_train=labels)
    config = {"backbone": backbone, "resolution": 32, "stages": 2, "unfrozen": unfrozen}

    def results(device):
        keys = {"weights": weights, "data_dir": device, "class_weights": "balanced"}
        settings = in_float32(TrainerSettings(data="a.npz", **keys))
        evaluator = settings.load(context("pretrained", device=device))
        scores = evaluator.scores(job(Recording(None), config))
        return scores | reports(settings, device, "cpu", space="pretrained", config=config)

    assert results(gpu) == alike(results("cpu"))


class Awkward(nn.Linear):
    """It has each kind of step into which tracing writes the device."""

    def __init__(self, config):
        super().__init__(192, 3)
        self.plain_tensor = torch.tensor([1.0, 2.0, 3.0])

    def forward(self, x):
        with torch.no_grad():
            x = x.flatten(1).double().float() + torch.arange(192, device=x.device) / 192
        outputs = super().forward(x) + torch.zeros(x.shape[0], 3, device=x.device)
        outputs = outputs * self.plain_tensor.to(x.device) + torch.ones(3).to(x.device, x.dtype)
        return outputs + torch.tensor([0.0, 1.0, 0.0], device=x.device) + x.new_ones(3)


@pytest.mark.parametrize("backbone", [None, CONVOLUTIONAL, TRANSFORMER])
def test_an_exported_program_runs_wherever_it_is_moved(gpu, weights, backbone):
    keys = {"weights": weights} if backbone else {"model": Awkward}
    setup = open_setup(TrainerSettings(data=write_stripes("a.npz"), **keys), "pretrained", "cpu")
    model = setup.build({"backbone": backbone, "resolution": 32, "stages": 1}, 0)
    model.lay_out(torch.contiguous_format)
    torch.export.save(program_of(model.eval(), torch.zeros(2, 3, 8, 8)), file := io.BytesIO())
    module, inputs = torch.export.load(io.BytesIO(file.getvalue())).module(), torch.rand(5, 3, 8, 8)
    torch.testing.assert_close(module(inputs), model(inputs))
    found = module.to(gpu)(inputs.to(gpu))
    torch.testing.assert_close(found.cpu(), model(inputs), rtol=1e-3, atol=1e-3)


def search(data, objectives, **settings):
    evaluator = {"data": data, "model": f"{__file__}:small", "proxies": [], "data_dir": "cache"}
    usual = {"backend": "inline", "dir": "run", "progress": False, "strategy": "random"}
    space = {"lr": {"low": 0.01, "high": 0.1}}
    return evo.search(space, evaluator, objectives=objectives, epochs=2, **usual | settings)


@pytest.mark.parametrize("flags", [[], ["--epochs", "1"]], ids=["restored", "retrained"])
def test_a_search_with_latency_is_exported_and_timed(gpu, capsys, flags):
    objectives = {"val_loss": "minimize", "latency_ms": "minimize"}
    run = search(write_stripes("a.npz"), objectives, budget=1, devices=gpu)
    assert run.candidates["latency_ms"][0] > 0
    with pytest.MonkeyPatch.context() as patch:
        # The command would hide the other GPUs from this process for good.
        patch.setattr("evo.cli.model.load_as_the_first_worker", lambda load, *_: load(gpu))
        assert main(["model", "run", "--out", "model", "--candidate", "0", *flags]) == 0
    assert "timed afresh" in capsys.readouterr().out.lower()
    assert not any(value.is_cuda for value in torch.load("model/weights.pt").values())


IN_A_WORKER = """
from support.pretend_gpu import PretendGpu
from torch import nn

PretendGpu().__enter__()

class Network(nn.Linear):
    def __init__(self, config):
        super().__init__(192, 3)

    def forward(self, images):
        assert images.is_cuda or len(images) <= 2  # a model is first tried on the CPU
        return super().forward(images.flatten(1))
"""


def test_a_worker_process_tries_its_gpu_and_trains_on_it(monkeypatch):
    monkeypatch.setattr("evo.backends.devices.visible_gpus", lambda: ["0"])
    Path("network.py").write_text(IN_A_WORKER)
    evaluator = {"data": write_stripes("a.npz"), "model": "network.py:Network"}
    settings = {"metric": "val_acc", "direction": "maximize", "epochs": 9, "budget": 2}
    run = evo.search({"lr": {"low": 0.01, "high": 0.1}}, evaluator, devices=[0], **settings)
    assert set(run.jobs["status"]) == {"done"}
    assert run.best.value > 90


@pytest.mark.parametrize("second", ["latency_ms", "params"])
def test_a_search_resumes_on_another_device_unless_it_times_models_there(second):
    data, objectives = write_stripes("a.npz"), {"val_loss": "minimize", second: "minimize"}
    with PretendGpu():
        search(data, objectives, budget=1)
    for machine, devices in ((PretendGpu("A faster GPU"), None), (nullcontext(), "cpu")):
        refusal = pytest.raises(evo.InputError, match=r"(?s)device of latency_ms.*Pretend GPU")
        with machine, refusal if second == "latency_ms" else nullcontext():
            assert search(data, objectives, budget=2, devices=devices).spent == 2


@pytest.mark.parametrize("is_pretrained", [False, True])
def test_fit_writes_a_model_that_predicts_without_a_gpu(
    gpu, weights, monkeypatch, capsys, is_pretrained
):
    monkeypatch.setattr("evo.fit.baselines._PLAIN_EPOCHS", 1)
    monkeypatch.setattr("evo.fit.pretrained._BASELINE_RESOLUTIONS", (32,))
    monkeypatch.setattr("evaluators.trainer.latency._GPU_RUNS", 2)
    monkeypatch.setattr("evo.fit.pretrained.RESOLUTIONS", (32,))
    pixels, labels = stripes()
    np.savez("a.npz", x_train=pixels, y_train=labels)
    kind = (
        f"--weights {weights} --backbones {CONVOLUTIONAL}"
        if is_pretrained
        else "--from-scratch --max-latency 1s"
    )
    flags = f"--out model --time 2m --data-dir cache --devices {gpu[-1]} {kind}"
    assert main(["fit", "a.npz", *flags.split()]) == 0
    capsys.readouterr()
    assert main(["predict", "model", "a.npz"]) == 0
    predicted = [int(row.split(",")[1]) for row in capsys.readouterr().out.splitlines()[1:]]
    assert np.mean(predicted == labels) > 0.9


@REAL[0]
@REAL[1]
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
