import random
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from training_support import CELL, tiny, write_stripes

import evo
from evaluators.errors import ContractError
from evaluators.trainer import latency
from evaluators.trainer.latency import Meter
from evo.cli.main import main

CPU = torch.device("cpu")


class BusyMachine:
    """A made-up clock. Its pace changes in spells, and other programs often take the core."""

    def __init__(self, seed, slowdowns):
        self.now, self.cpu, self._rng, self._slowdowns = 0.0, 0.0, random.Random(seed), slowdowns

    def running(self, steps):
        def run():
            readings = []
            for seconds in steps:
                readings.append(self.now)
                seconds *= self._slowdowns[int(self.now / 0.3) % len(self._slowdowns)]
                self.cpu += seconds
                self.now += seconds + 0.01 * (self._rng.random() < seconds / 0.002)
            return readings

        return run


@pytest.mark.parametrize("slowdowns", [[1], [1.9], [1, 1.6, 1.2]])
@pytest.mark.parametrize("steps", [[1e-4] * 50, [5e-3]], ids=["short steps", "one long step"])
def test_neither_a_slow_spell_nor_waiting_for_the_core_counts(monkeypatch, slowdowns, steps):
    machine = BusyMachine(0, slowdowns)
    clock = SimpleNamespace(perf_counter=lambda: machine.now, thread_time=lambda: machine.cpu)
    monkeypatch.setattr(latency, "time", clock)
    found = latency.in_yardsticks(machine.running(steps), machine.running([5e-5] * 20))
    assert found == pytest.approx(5, rel=0.02)


def test_each_search_measures_the_yardstick_once_and_keeps_it(tmp_path, monkeypatch):
    def latencies(name, budget, yardstick):
        monkeypatch.setattr(latency, "usual_seconds", lambda _: yardstick)
        evaluator = {"data": data, "model": linear, "proxies": [], "data_dir": str(tmp_path)}
        search = {"backend": "inline", "strategy": "random", "progress": False, "epochs": 1}
        objectives = {"val_loss": "minimize", "latency_ms": "minimize"}
        search |= {"objectives": objectives, "budget": budget, "dir": tmp_path / name}
        run = evo.search({"lr": {"low": 0.01, "high": 0.1}}, evaluator, **search)
        return set(run.candidates["latency_ms"])

    data = write_stripes(tmp_path / "stripes.npz")
    monkeypatch.setattr(latency, "in_yardsticks", lambda *_: 1)
    monkeypatch.setattr(latency, "as_a_program", lambda model, _: model)
    assert latencies("busy", 1, yardstick=0.009) == {9}
    assert latencies("idle", 1, yardstick=0.002) == {2}
    assert latencies("idle", 2, yardstick=0.009) == {2}


def linear(config):
    return nn.Sequential(nn.Flatten(), nn.Linear(192, 3))


def test_measuring_leaves_the_model_and_the_threads_as_they_were(tmp_path):
    model, threads = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)), torch.get_num_threads()
    assert Meter("cpu", tmp_path, CPU).latency_ms(model, torch.rand(1, 4)) > 0
    assert model.training and not model[0]._forward_pre_hooks
    assert torch.get_num_threads() == threads


@pytest.mark.parametrize("returned", [None, "1", -1, float("nan")])
def test_a_users_function_must_return_milliseconds(tmp_path, returned):
    with pytest.raises(ContractError, match="the latency function"):
        Meter(lambda *_: returned, tmp_path, CPU).latency_ms(nn.Identity(), torch.rand(1, 4))


def on_my_device(model, sample):
    assert model(sample).shape == (1, 3)
    return sum(parameter.numel() for parameter in model.parameters()) / 1000


@pytest.mark.slow
def test_a_model_that_was_timed_under_onnx_runtime_is_exported_and_timed_as_onnx(tmp_path, capsys):
    data = write_stripes(tmp_path / "stripes.npz")
    evaluator = tiny(data, latency="onnx", data_dir=str(tmp_path), proxies=[])
    objectives = {"latency_ms": "minimize", "val_acc": "maximize"}
    settings = {"strategy": "random", "budget": 1, "backend": "inline", "dir": tmp_path / "run"}
    run = evo.search(
        "nb201", evaluator.model_dump(exclude_unset=True), objectives=objectives, **settings
    )
    assert main(["model", str(run.dir), "--out", str(tmp_path / "m"), "--candidate", "0"]) == 0
    assert (tmp_path / "m/model.onnx").exists()
    assert "timed afresh" in capsys.readouterr().out


def test_a_search_for_a_front_exports_the_best_model_under_a_limit(tmp_path, capsys):
    data = write_stripes(tmp_path / "stripes.npz")
    own = {"latency": f"{__file__}:on_my_device", "data_dir": str(tmp_path), "proxies": []}
    search = {
        "objectives": {"val_loss": "minimize", "latency_ms": "minimize"},
        "start": [{"arch": CELL}, {"arch": CELL.replace("nor_conv_3x3", "skip_connect")}],
        "strategy": "random",
        "budget": 2,
        "backend": "inline",
        "progress": False,
        "dir": tmp_path / "run",
    }
    evaluator = tiny(data, **own).model_dump(exclude_unset=True)
    large, small = evo.search("nb201", evaluator, **search).candidates.to_dict("records")
    assert small["latency_ms"] == small["params"] / 1000 < large["latency_ms"]
    limit = f"latency_ms<{large['latency_ms']}"
    assert main(["model", str(search["dir"]), "--out", str(tmp_path / "m"), "--where", limit]) == 0
    printed = capsys.readouterr().out
    assert "Candidate #1," in printed
    assert f"timed afresh: {small['latency_ms']:.3g} ms" in printed
    with pytest.raises(evo.InputError, match="holds a different search"):
        evo.search("nb201", evaluator | {"latency": "cpu"}, **search)
