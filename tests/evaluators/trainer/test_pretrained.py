import http.server
import threading
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from support.backbone_files import CONVOLUTIONAL, TRANSFORMER, corners, write_backbones
from training_support import Recording, context, job

import evo
from evaluators.errors import InputError
from evaluators.job import StopRequested
from evaluators.trainer.export.formats import as_onnx, traced
from evaluators.trainer.networks.backbones import Backbones
from evaluators.trainer.networks.pretrained import Backbone, Preprocessing, Trunk
from evaluators.trainer.training.augmentation import Distorted
from evaluators.trainer.training.evaluator import open_setup
from evaluators.trainer.training.settings import TrainerSettings
from evaluators.trainer.training.transfer import features, head
from evaluators.trainer.training.transfer.genes import GENES, Design
from evo.cli.model import export_best
from evo.store.directory import RunDirectory
from evo.store.reading import read_status

FROZEN = {"backbone": CONVOLUTIONAL, "resolution": 32, "stages": 3, "head": "grid", "unfrozen": 0}


class Converging(Recording):
    has_converged = False

    def converged(self):
        self.has_converged = True


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    return write_backbones(tmp_path_factory.mktemp("weights"))


@pytest.fixture
def keys(weights, tmp_path):
    pixels, labels = corners()
    np.savez(tmp_path / "a.npz", x_train=pixels, y_train=labels)
    return {"data": str(tmp_path / "a.npz"), "weights": weights, "data_dir": str(tmp_path)}


def evaluator_of(keys):
    return TrainerSettings(**keys).load(context("pretrained", GENES))


@pytest.fixture
def passes(monkeypatch):
    """The number of images in each batch that has gone through a backbone."""
    sizes, forward = [], Trunk.forward
    monkeypatch.setattr(Trunk, "forward", lambda s, x: sizes.append(len(x)) or forward(s, x))
    return sizes


@pytest.mark.parametrize("width", [5, 40])
def test_left_out_errors_are_those_of_fitting_without_each_sample(width):
    rng = np.random.default_rng(0)
    x, y, w = rng.normal(size=(12, width)), rng.normal(size=(12, 2)), rng.uniform(0.3, 2, (12, 1))
    _, errors = head._Ridge(*map(torch.from_numpy, (x, y, w))).solve(0.7)
    with_ones = np.hstack([x, np.ones((12, 1))])
    for row in range(12):
        rest, root = np.arange(12) != row, np.sqrt(w)
        system = np.vstack([(root * with_ones)[rest], np.sqrt(0.7) * np.eye(width, width + 1)])
        aims = np.vstack([(root * y)[rest], np.zeros((width, 2))])
        predicted = with_ones[row] @ np.linalg.lstsq(system, aims)[0]
        assert errors[row].numpy() == pytest.approx(y[row] - predicted)


@pytest.mark.parametrize(
    ("backbone", "reads"), [(CONVOLUTIONAL, "last"), (TRANSFORMER, "stages"), (TRANSFORMER, "grid")]
)
def test_a_cut_network_gives_what_its_head_gives_on_the_kept_features(keys, backbone, reads):
    setup = open_setup(TrainerSettings(**keys), "pretrained", "cpu")
    config = FROZEN | {"backbone": backbone, "head": reads, "resolution": 48}
    model, validation = setup.build(config, 0).eval(), setup.task.validation
    setup.fit_head(model, config, setup.task.train)
    direct = model(torch.from_numpy(validation.read()).movedim(-1, 1) / 255)
    assert torch.allclose(direct, setup.frozen_outputs(model, config, validation), atol=2e-3)


def test_a_frozen_candidate_is_solved_at_once_and_its_features_are_computed_once(
    keys, tmp_path, passes
):
    evaluator, channel = evaluator_of(keys), Converging(tmp_path / "saved")
    evaluator.train(job(channel, FROZEN))
    assert channel.has_converged
    assert list(channel.reports) == list(channel.checkpoints) == [1]
    assert channel.reports[1]["val_acc"] > 90
    assert sum(passes) == 120

    features.open_store.cache_clear()  # as in another worker
    other = evaluator_of(keys)
    grid, pooled = (other.scores(job(channel, FROZEN | {"head": h})) for h in ("grid", "last"))
    assert grid["frozen_score"] > pooled["frozen_score"]
    assert grid["frozen_fit"] > pooled["frozen_fit"]
    assert sum(passes) == 120


def test_a_damaged_file_of_features_is_computed_again(keys, tmp_path, passes):
    def scores():
        features.open_store.cache_clear()
        setup = open_setup(TrainerSettings(**keys), "pretrained", "cpu")
        return setup.frozen_scores(Design(**FROZEN))

    before, (file,) = scores(), (tmp_path / "features").iterdir()
    file.write_bytes(file.read_bytes()[:1000])
    assert (scores(), sum(passes)) == (before, 2 * 96)


@pytest.mark.parametrize(
    "backbone", [CONVOLUTIONAL, pytest.param(TRANSFORMER, marks=pytest.mark.slow)]
)
def test_only_the_unfrozen_stages_learn_and_a_paused_training_goes_on_alike(
    keys, tmp_path, backbone
):
    config = FROZEN | {"backbone": backbone, "unfrozen": 1, "lr": 1e-3, "distortion": 0.5}
    evaluator = evaluator_of(keys)
    whole, first, rest = (Converging(tmp_path / name) for name in "abc")
    evaluator.train(job(whole, config, epochs=(0, 2)))
    evaluator.train(job(first, config, epochs=(0, 1)))
    evaluator.train(job(rest, config, epochs=(1, 2), checkpoint=first.checkpoints[1]))
    assert rest.reports[2] == whole.reports[2]

    trained = torch.load(whole.checkpoints[2] / "weights.pt")
    setup = open_setup(TrainerSettings(**keys), "pretrained", "cpu")
    changed = {
        name.removeprefix("trunk.backbone.").rpartition(".")[0]
        for name, value in setup.build(config, 0).network.state_dict().items()
        if name.startswith("trunk") and not torch.equal(value, trained[name])
    }
    last = ("layer3",) if backbone == CONVOLUTIONAL else ("blocks.4", "norm")
    assert changed
    assert all(name.startswith(last) for name in changed)


def test_a_request_to_stop_does_not_wait_for_the_end_of_an_epoch(keys, tmp_path):
    evaluator, channel = evaluator_of(keys), Converging(tmp_path / "saved")
    evaluator.train(job(channel, FROZEN))
    stopped = Converging(tmp_path / "stopped")
    stopped.stop_requested = lambda: True
    with pytest.raises(StopRequested):
        evaluator.train(job(stopped, FROZEN | {"unfrozen": 2}))
    assert not stopped.reports


def test_a_folder_of_weights_chooses_among_the_usual_backbones_and_the_best_is_exported(
    keys, tmp_path, caplog, monkeypatch
):
    usual = ["resnet18.a1_in1k", CONVOLUTIONAL]
    monkeypatch.setattr("evaluators.trainer.training.evaluator.BACKBONES", usual)
    genes = {
        "backbone": {"choices": usual},
        "resolution": {"choices": [32]},
        "unfrozen": {"choices": [0, 1]},
    }
    run = evo.search(
        {"name": "pretrained", "genes": genes},
        keys,
        metric="val_acc",
        direction="maximize",
        epochs=2,
        budget=5,
        strategy="random",
        backend="inline",
        dir=tmp_path / "run",
    )
    assert "Left out the backbone resnet18.a1_in1k: " in caplog.text
    assert list(read_status(RunDirectory.at(tmp_path / "run")).trainings) == ["done"]
    card = export_best(RunDirectory.at(tmp_path / "run"), tmp_path / "model")
    assert card.scores["validation"]["acc"] == run.best.value


@pytest.mark.parametrize(
    ("space", "genes", "more", "message"),
    [
        ("pretrained", ["backbone", "unfreeze"], {}, "Did you mean 'unfrozen'"),
        ("pretrained", [], {"width": 8}, "a backbone has its own width"),
        ("pretrained", [], {"inputs": "signals"}, "takes images"),
        ("pretrained", [], {"weights": "absent"}, "there is no folder"),
        ("pretrained", ["flip"], {"flip": False}, r"write flip = \{ choices = \[false\] \}"),
        ("pretrained", [], {"auxiliary_weight": 1}, "no built-in network has an auxiliary"),
        (None, [], {"model": print}, "weights would change nothing"),
        ("mobile", [], {}, 'weights goes with the space "pretrained"'),
    ],
)
def test_settings_that_would_change_nothing_are_refused(keys, space, genes, more, message):
    with pytest.raises(InputError, match=message):
        TrainerSettings(**keys | more).load(context(space, genes))


def choosing(*backbones, **more):
    choices = {"backbone": backbones, "resolution": [32]}
    return replace(context("pretrained", GENES), choices=choices, **more)


def test_a_named_backbone_that_is_missing_or_damaged_is_refused(keys, tmp_path):
    with pytest.raises(InputError, match=rf"resnet18.a1_in1k cannot be had.*\['{CONVOLUTIONAL}'\]"):
        TrainerSettings(**keys).load(choosing("resnet18.a1_in1k", CONVOLUTIONAL))
    own = write_backbones(tmp_path / "own")
    (tmp_path / f"own/{CONVOLUTIONAL}.safetensors").write_bytes(b"cut short")
    with pytest.raises(InputError, match="cannot be loaded"):
        TrainerSettings(**keys | {"weights": own}).load(choosing(CONVOLUTIONAL, TRANSFORMER))


def test_a_backbones_weights_are_part_of_the_identity(keys, tmp_path):
    from safetensors.torch import load_file, save_file

    settings = TrainerSettings(**keys | {"weights": write_backbones(tmp_path / "own")})
    before = settings.load(choosing(CONVOLUTIONAL)).facts
    assert before == TrainerSettings(**keys).load(choosing(CONVOLUTIONAL)).facts
    state = load_file(file := tmp_path / f"own/{CONVOLUTIONAL}.safetensors")
    state["layer2.0.conv1.weight"] = state["layer2.0.conv1.weight"].clone()
    state["layer2.0.conv1.weight"][-1, -1] += 1
    save_file(state, file)
    assert settings.load(choosing(CONVOLUTIONAL)).facts != before


@pytest.mark.parametrize("interpolation", ["bicubic", "bilinear"])
@pytest.mark.parametrize(("side", "crops"), [(16, False), (80, False), (80, True)])
def test_a_backbone_gets_what_timms_own_transform_gives(interpolation, side, crops):
    network = timm.create_model("test_byobnet", num_classes=0).eval()
    network.pretrained_cfg |= {"interpolation": interpolation, "crop_pct": 0.875}
    own = {"input_size": (3, 32, 32)} | ({} if crops else {"crop_pct": 1.0})
    transform = timm.data.create_transform(**timm.data.resolve_data_config(own, model=network))
    pixels = np.random.default_rng(0).integers(60, 200, (side, side, 3), np.uint8)
    trunk = Trunk(Backbone(network), (3, side, side), 32, 1, Preprocessing(crops=crops))
    (found,) = trunk.prepared(torch.from_numpy(pixels).movedim(-1, 0)[None] / 255)
    assert torch.allclose(found, transform(Image.fromarray(pixels)), atol=0.02)  # Pillow rounds


@pytest.mark.parametrize(
    ("stored", "resumed", "is_standardised"),
    [
        (lambda pixels: pixels, "", False),
        (lambda pixels: pixels / 255, "", False),
        (lambda pixels: pixels / 50 - 2, "", True),
        (lambda pixels: pixels / 65535, "", True),
        (lambda pixels: pixels, "what a release stored", True),
    ],
    ids=["bytes", "0 to 1", "another scale", "a narrow band", "a release's run"],
)
def test_only_data_on_a_scale_of_its_own_is_standardised(keys, stored, resumed, is_standardised):
    pixels, labels = corners()
    np.savez(keys["data"], x_train=stored(pixels), y_train=labels)
    setup = open_setup(TrainerSettings(**keys), "pretrained", "cpu", resumed)
    again = open_setup(TrainerSettings(**keys), "pretrained", "cpu", setup.fingerprint())
    for model in (setup.build(FROZEN, 0), again.build(FROZEN, 0)):
        assert bool(model.mean.any()) == is_standardised
        assert model.network.trunk.preprocessing.standardised == is_standardised
    assert again.fingerprint() == setup.fingerprint()


@pytest.mark.parametrize("channels", [2, 4, 14])
def test_images_that_are_not_rgb_keep_what_their_channels_tell_apart(keys, channels):
    pixels = np.random.default_rng(0).integers(0, 150, (60, 16, 16, channels), np.uint8)
    labels = np.arange(60) % 2
    pixels[labels == 0, ..., 0] += 100  # as grey images, the classes are alike
    pixels[labels == 1, ..., -1] += 100
    np.savez(keys["data"], x_train=pixels, y_train=labels)
    setup = open_setup(TrainerSettings(**keys), "pretrained", "cpu")
    assert setup.frozen_scores(Design(**FROZEN | {"stages": 1}))["acc"] == 100


def test_a_backbone_whose_patch_size_is_one_number_gets_whole_patches():
    network = timm.create_model("xcit_nano_12_p16_224", num_classes=0).eval()
    assert Trunk(Backbone(network), (3, 16, 16), 60, 1).size == (64, 64)


def test_a_range_of_resolutions_that_would_enlarge_shrunk_pictures_is_refused(keys, tmp_path):
    rng = np.random.default_rng(0)
    for number in range(12):
        (folder := tmp_path / "photos" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        picture = Image.fromarray(rng.integers(0, 255, (6, 6, 3), np.uint8))
        picture.resize((300, 300)).save(folder / f"{number}.jpg")
    ranged = replace(context("pretrained", GENES), highs={"resolution": 288})
    with pytest.raises(InputError, match="image_size"):
        TrainerSettings(**keys | {"data": str(tmp_path / "photos")}).load(ranged)


def test_a_backbone_that_takes_one_size_gets_it_and_any_other_failure_is_explained():
    network = timm.create_model("efficientformerv2_s0", num_classes=0).eval()
    assert Trunk(Backbone(network), (3, 16, 16), 64, 4).size == (224, 224)
    network.pretrained_cfg["fixed_input_size"] = False
    with pytest.raises(InputError, match=r"made for 224 px, fails on images of 64x64.*resolution"):
        Trunk(Backbone(network), (3, 16, 16), 64, 4)


@pytest.mark.slow
@pytest.mark.parametrize("side", [16, 96])
@pytest.mark.parametrize("backbone", [CONVOLUTIONAL, TRANSFORMER])
def test_it_has_an_onnx_form_that_resizes_its_images_alike(keys, backbone, side):
    import onnxruntime

    setup = open_setup(TrainerSettings(**keys, image_size=side), "pretrained", "cpu")
    model = setup.build(FROZEN | {"backbone": backbone}, 0)
    program = as_onnx(traced(model, setup.task.train.shape), setup.task.wording())
    images = torch.from_numpy(setup.task.validation.read()).movedim(-1, 1) / 255
    (outputs,) = onnxruntime.InferenceSession(program).run(None, {"images": images.numpy()})
    assert outputs == pytest.approx(model(images).detach().numpy(), abs=1e-3)


def test_a_hub_that_lacks_a_backbone_or_is_down_is_named_at_once(tmp_path, monkeypatch):
    from huggingface_hub import constants

    class Empty(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_error(404)

    with http.server.HTTPServer(("127.0.0.1", 0), Empty) as hub:
        threading.Thread(target=hub.serve_forever).start()
        address = f"http://127.0.0.1:{hub.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        try:
            assert Backbones(None).missing([TRANSFORMER]) == {TRANSFORMER: "the hub answered 404"}
        finally:
            hub.shutdown()
    missing = Backbones(None).missing([TRANSFORMER, CONVOLUTIONAL])
    assert missing[TRANSFORMER].startswith("the hub cannot be reached: ")
    assert missing[CONVOLUTIONAL] == "the hub cannot be reached"


class Unmoved:
    def draw(self, count, generator):
        return ()

    def apply(self, inputs):
        return inputs


def test_distortion_grows_with_its_strength_from_no_change_at_all():
    images = torch.from_numpy(corners(32)[0])

    def change(strength):
        distorted = Distorted(Unmoved(), strength)
        made = distorted.apply(images, *distorted.draw(32, torch.Generator().manual_seed(0)))
        assert 0 <= made.min() <= made.max() <= 1
        return float((made - images / 255).abs().mean())

    assert change(0) < 1e-5 < change(0.1) < change(0.5)
