"""`evo.shrink` and `evoladder shrink`, from a model to its folder.

Most limits here are on parameters, as those do not depend on how busy the machine is.
"""

import copy
import json
import zipfile
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnxruntime
import pytest
import torch
import transformers
from support.pretend_gpu import PretendGpu
from torch import nn

import evo
from evo import api
from evo.cli.main import main
from evo.shrinking import finishing, preparing
from evo.spaces.builtin import cuts
from evo.strategies.ladder import Ladder, LadderConfig

QUICK = {"time": 600, "progress": False}


@pytest.fixture(autouse=True)
def bounded_by_work(tmp_path, monkeypatch):
    """Each step ends after so much work, and long before its time, however busy the machine is."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(api, "search", partial(api.search, budget=6))
    monkeypatch.setattr(Ladder, "config", LadderConfig(survey=24, brood=6, sample=20))
    monkeypatch.setattr(preparing, "_TRAININGS", (600, 600))
    monkeypatch.setattr(preparing, "_MOST_TIMED", 4)
    monkeypatch.setattr(finishing, "_MOST_EPOCHS", 8)
    monkeypatch.setattr(cuts, "_DRAWS", 60)


def trained(model, inputs, labels, steps=80):
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(steps):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs), labels).backward()
        optimizer.step()
    return model


@pytest.fixture(scope="module")
def task():
    torch.manual_seed(0)
    inputs = torch.randn(900, 8)
    labels = (inputs[:, 0] * inputs[:, 1] > 0).long() + (inputs[:, 2] > 1).long()
    layers = [nn.Linear(8, 96), nn.ReLU(), nn.Dropout(0.1), nn.Linear(96, 96), nn.ReLU()]
    return trained(nn.Sequential(*layers, nn.Linear(96, 3)), inputs, labels), inputs, labels


def size_of(model):
    return sum(parameter.numel() for parameter in model.parameters())


def accuracy(outputs, labels):
    return float((outputs.argmax(1) == labels).float().mean())


def test_a_model_gets_smaller_and_its_folder_can_be_used(task, tmp_path):
    model, inputs, labels = task
    before, test = copy.deepcopy(model.state_dict()), (inputs[700:], labels[700:])
    data = list(zip(inputs[:700].split(64), labels[:700].split(64), strict=True))
    result = evo.shrink(model, data, max_params="2k", test=[test], out="small", **QUICK)
    assert model.training and all(map(torch.equal, model.state_dict().values(), before.values()))
    outputs = result.model(test[0])
    assert 1000 < size_of(result.model) <= 2000 and accuracy(outputs, test[1]) > 0.9
    assert result.scores["accuracy"] == pytest.approx(100 * accuracy(outputs, test[1]))
    assert "proxy:refit" in result.run.candidates and result.run.best

    card = (result.folder / "model-card.md").read_text()
    assert (
        f"| 0 | neurons | 96 | {result.cut.split(',')[0]} |" in card and "the uniform cut," in card
    )
    with zipfile.ZipFile("small/model.pt2") as archive:
        assert not any(archive.read(n) for n in archive.namelist() if n.endswith((".pt", ".pkl")))
    program, loaded = torch.export.load("small/model.pt2").module(), evo.load_model("small")
    for other in (program, loaded):
        torch.testing.assert_close(other(test[0][:1]), outputs[:1])
    trained(loaded.train(), test[0], 0 * test[1], steps=20).save("again")
    assert not evo.load_model("again")(test[0]).argmax(1).any()

    assert main(["report", str(result.run.dir)]) == 0
    assert "What was cut" in (tmp_path / "report.html").read_text()
    with pytest.raises(evo.InputError, match="exists already"):
        evo.shrink(model, data, max_params="2k", test=[test], out="small", **QUICK)


def test_the_same_call_goes_on_and_another_is_refused(task, monkeypatch):
    model, inputs, _ = task
    settings = {"max_params": 2000, "dir": "run", **QUICK}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(finishing, "_SECONDS_BETWEEN_SAVES", 0)
        patch.setattr(finishing, "whole_file", interrupted_at_the_third(finishing.whole_file))
        evo.shrink(model, inputs, **settings)
    jobs, (kept,) = len(evo.load("run").jobs), evo.load("run").dir.glob("shrink/last-*")
    stamp = kept.stat().st_mtime_ns
    first = evo.shrink(model, inputs.flip(0), **settings)
    assert len(first.run.jobs) == jobs and kept.stat().st_mtime_ns > stamp
    assert torch.equal(evo.shrink(model, inputs, **settings).model(inputs), first.model(inputs))

    other_code = copy.deepcopy(model)
    other_code[1] = nn.Tanh()
    for changed, arguments in {
        "the data": (model, inputs + 1),
        "the model": (trained(copy.deepcopy(model), inputs, task[2], 1), inputs),
        "what the model computes": (other_code, inputs),
        "the limit": (model, inputs, 2),
    }.items():
        with pytest.raises(evo.InputError, match=f"{changed} changed"):
            evo.shrink(*arguments, **settings)


def interrupted_at_the_third(function):
    calls = []

    def call(*args):
        calls.append(args)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return function(*args)

    return call


@dataclass
class Answer:
    scores: torch.Tensor
    note: str


class Wasteful(nn.Module):
    """Nearly all its time goes to a block that adds nearly nothing, and cannot be narrowed."""

    def __init__(self):
        super().__init__()
        self.up, self.wide, self.down = (
            nn.Linear(8, 1500),
            nn.Linear(1500, 1500),
            nn.Linear(1500, 8),
        )

    def forward(self, x):
        branch = self.down(self.wide(self.up(x).cumsum(1)).cumsum(1))
        return Answer(x + 1e-5 * branch, "fine")


def test_a_speedup_is_met_by_the_clock_or_refused():
    model, inputs = Wasteful(), torch.randn(100, 8)
    result = evo.shrink(model, inputs, speedup=2, **QUICK)
    answer = result.model(x=inputs)
    assert result.speedup >= 2 and result.cut == "0" and answer.note == "fine"
    torch.testing.assert_close(answer.scores, model(inputs).scores, atol=0.02, rtol=0)
    assert "they reach `cumsum`" in (result.folder / "model-card.md").read_text()
    with pytest.raises(ValueError, match=r"shape \(any, 8\)"):
        result.model(torch.randn(3, 9))
    with pytest.raises(evo.InputError, match=r"no cut.*The smallest is [\d.]+ times as fast"):
        evo.shrink(model, inputs, speedup=1e5, **QUICK)


def test_a_model_that_misses_when_it_is_timed_afresh_is_not_written(monkeypatch, tmp_path):
    monkeypatch.setattr("evo.shrinking.writing.Writer._share", lambda *_: 0.625)
    with pytest.raises(evo.SearchFailed, match=r"1\.60 times as fast"):
        evo.shrink(Wasteful(), torch.randn(100, 8), speedup=2, out="fast", **QUICK)
    assert not (tmp_path / "fast").exists()


def test_with_nothing_to_cut_it_is_the_original(task):
    model, inputs, _ = task
    result = evo.shrink(model, inputs, speedup=1, **QUICK)
    torch.testing.assert_close(result.model(inputs), copy.deepcopy(model).eval()(inputs))


def test_workers_search_by_the_users_metric_and_train_by_the_users_step(task):
    model, inputs, labels = task

    def error_rate(outputs, labels):  # a global one would make each worker import this file
        return float((outputs.argmax(1) != labels).float().mean())

    def step(student, batch):  # it teaches what the original never says
        return nn.functional.cross_entropy(student(batch[0]), torch.full_like(batch[1], 2))

    settings = {"metric": error_rate, "step": step, "workers": 2, "time": 600, "progress": False}
    result = evo.shrink(model, (inputs, labels), max_params=2000, **settings)
    assert (
        result.run.best.value
        == result.run.best.metrics["metric"]
        == result.run.jobs.query("to_epoch == 9").value.min()
    )
    assert (result.model(inputs).argmax(1) == 2).float().mean() > 0.5


def test_with_no_limit_there_is_a_front(task):
    model, inputs, labels = task
    loss = nn.functional.cross_entropy
    result = evo.shrink(
        model, (inputs, labels), loss=loss, batch_size=512, time=600, progress=False
    )
    assert len(result.run.front) >= len(result.front) > 1
    for member in result.front:
        torch.testing.assert_close(evo.load_model(member.folder)(inputs), member.model(inputs))


def test_it_trains_and_is_timed_on_a_gpu(task):
    model, inputs, labels = task
    with PretendGpu() as gpu:
        there = copy.deepcopy(model).to("cuda:1")
        result = evo.shrink(there, [(inputs.to("cuda:1"), labels)], max_params=2000, **QUICK)
        assert accuracy(result.model(inputs.to("cuda:1")).cpu(), labels) > 0.8
    assert gpu.used == {1} and "Pretend GPU" in (result.folder / "model-card.md").read_text()


WORDS = [
    "[PAD]",
    "[UNK]",
    "[CLS]",
    "[SEP]",
    "[MASK]",
    *["red", "green", "blue", "up", "down", "left", "right"],
]


@pytest.fixture
def bert(tmp_path):
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4}
    config = transformers.BertConfig(
        vocab_size=len(WORDS),
        intermediate_size=64,
        max_position_embeddings=32,
        id2label={0: "warm", 1: "cold"},
        **sizes,
    )
    model = transformers.BertForSequenceClassification(config).eval()
    model.save_pretrained(tmp_path / "bert")
    vocabulary = {word: at for at, word in enumerate(WORDS)}
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(tmp_path / "bert")
    rng = np.random.default_rng(0)
    lines = [
        f"{' '.join(rng.choice(WORDS[5:], n % 9 + 2))};{['warm', 'cold'][n % 2]}"
        for n in range(150)
    ]
    (tmp_path / "texts.csv").write_text("\r\n".join(["\ufeffText; Label", *lines, ""]))
    return model


def test_a_hugging_face_folder_with_a_csv_gives_a_model_that_is_called_alike(bert, capsys):
    assert (
        main(
            [
                "shrink",
                "bert",
                "texts.csv",
                "--out",
                "small",
                "--max-params",
                "5k",
                "--time",
                "600",
                "--onnx",
            ]
        )
        == 0
    )
    model, tokenizer = evo.load_model("small"), transformers.AutoTokenizer.from_pretrained("small")
    batch = tokenizer(["red up", " ".join(["blue"] * 20)], padding=True, return_tensors="pt")
    outputs = model(**batch, labels=torch.tensor([0, 1]))
    assert type(outputs) is type(bert(**batch)) and size_of(model) <= 5000
    wanted = nn.functional.cross_entropy(outputs.logits, torch.tensor([0, 1]))
    torch.testing.assert_close(outputs.loss, wanted)
    torch.testing.assert_close(model(batch["input_ids"][1:])[0], outputs.logits[1:])
    torch.testing.assert_close(
        torch.export.load("small/model.pt2").module()(**batch)["logits"], outputs.logits
    )
    feed = {name: tensor.numpy() for name, tensor in batch.items()}
    (logits,) = onnxruntime.InferenceSession("small/model.onnx").run(["logits"], feed)
    torch.testing.assert_close(torch.from_numpy(logits), outputs.logits, atol=1e-4, rtol=1e-3)
    with pytest.raises(TypeError, match="not output_attentions"):
        model(**batch, output_attentions=True)

    with open("texts.csv", "a") as file:
        file.write("red;wram\n")
    assert main(["shrink", "bert", "texts.csv", "--out", "other", "--speedup", "2"]) == 2
    assert "Did you mean 'warm'?" in capsys.readouterr().err


def test_what_fit_wrote_is_shrunk_and_still_predicts(tmp_path, capsys):
    labels = np.arange(240) % 3
    inputs = np.random.default_rng(0).integers(0, 160, (240, 8, 8, 3), dtype=np.uint8)
    inputs[np.arange(240), ::2, :, labels] += 60
    np.savez("stripes.npz", x_train=inputs, y_train=labels)
    assert main(["fit", "stripes.npz", "--out", "fitted", "--from-scratch", "--time", "20"]) == 0
    size = size_of(torch.export.load("fitted/model.pt2").module())
    assert (
        main(f"shrink fitted stripes.npz --out small --max-params {size // 2} --time 600".split())
        == 0
    )
    np.save("some.npy", inputs[:30])
    capsys.readouterr()
    assert main(["predict", "small", "some.npy"]) == 0
    names = json.loads((tmp_path / "small/classes.json").read_text())
    found = [line.split(",")[1] for line in capsys.readouterr().out.splitlines()[1:]]
    assert np.mean([names.index(name) for name in found] == labels[:30]) > 0.8


def test_onnx_runtime_times_it_and_int8_is_a_choice(task):
    model, inputs, labels = task
    result = evo.shrink(
        model, (inputs, labels), max_params=2000, runtime="onnx", time=600, progress=False
    )
    assert {"int8" in key for key in result.run.candidates.key} == {False, True}
    (outputs,) = onnxruntime.InferenceSession(result.folder / "model.onnx").run(
        None, {"input": inputs.numpy()}
    )
    assert accuracy(torch.from_numpy(outputs), labels) > 0.8
    assert "ONNX Runtime" in (result.folder / "model-card.md").read_text()


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"speedup": 0.5}, "from 1 up"),
        ({"max_latency": "fast"}, "written like 5ms"),
        ({"runtime": "onxx"}, "Did you mean 'onnx'"),
        ({"time": "soon"}, "no duration"),
        ({"data": torch.zeros(50, 9)}, r"fails on a batch of the data \(input \[3, 9\]"),
        ({"data": torch.zeros(50, 8)}, "1 different samples"),
        ({"data": (torch.randn(50, 8), torch.full((50,), 3))}, "classes are 0 to 2"),
        ({"model": "nowhere"}, "no folder with a config.json"),
        ({"model": nn.Linear(8, 2).half()}, r"model\.float\(\)"),
        ({"metric": lambda outputs, labels: 1}, "cannot tell a good cut"),
        ({"data_settings": {"image_size": 8}}, "is for files"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_done_is_refused_before_anything_is_written(task, tmp_path, keys, cause):
    with pytest.raises(evo.InputError, match=cause):
        evo.shrink(**{"model": task[0], "data": task[1], "speedup": 2, **QUICK} | keys)
    assert not [*tmp_path.iterdir()]
