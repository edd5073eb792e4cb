import math
import tomllib

import pytest
from reports_support import report, search

from evo.cli.main import main
from evo.reports import advice
from evo.reports.genes import Axis
from evo.spaces import SpaceSettings

GENES = {
    "lr": {"low": 1e-4, "high": 1e-2, "log": True},
    "depth": {"low": 2, "high": 12},
    "colour": {"choices": ["red", "green"]},
}


async def train(job):
    config = job.config
    return (math.log10(config["lr"]) + 1.7) ** 2 + (config["depth"] - 7) ** 2 / 10


def notes_on(run, capsys):
    main(["status", str(run.dir)])
    return [line[11:] for line in capsys.readouterr().out.splitlines() if line.startswith("Note")]


def test_the_advised_range_is_one_that_a_resume_takes_and_gains_by(tmp_path, capsys, monkeypatch):
    run = search(tmp_path / "run", train, GENES, epochs=None, budget=60)
    pressing, idle = notes_on(run, capsys)
    assert "upper bound of lr, 0.01" in pressing and "low = 0.0001, high = 0.1." in pressing
    assert idle.startswith("The gene colour made no visible difference to val_loss")
    assert pressing in report(tmp_path / "r.html", run.dir)
    monkeypatch.setattr(advice, "MOST_JOBS", 10)
    assert notes_on(run, capsys) == [pressing, idle]
    wider = GENES | {"lr": GENES["lr"] | {"high": 0.1}}
    resumed = search(run.dir, train, wider, epochs=None, budget=150)
    assert resumed.best.value < run.best.value and len(notes_on(resumed, capsys)) == 1


def test_leaders_that_a_constraint_holds_back_press_on_nothing(tmp_path, capsys):
    async def bounded(job):
        return {"val_loss": await train(job), "rate": job.config["lr"]}

    constraints = {"rate": {"max": 2e-3}}
    run = search(tmp_path, bounded, GENES, epochs=None, budget=60, constraints=constraints)
    assert not [note for note in notes_on(run, capsys) if "press" in note]


def test_genes_that_matter_only_together_are_not_called_idle(tmp_path, capsys):
    async def saddle(job):
        return job.config["a"] * job.config["b"]

    genes = dict.fromkeys("ab", {"low": -1.0, "high": 1.0})  # noqa: RUF024
    assert notes_on(search(tmp_path, saddle, genes, epochs=None, budget=100), capsys) == []


@pytest.mark.parametrize(
    ("name", "gene", "side", "wider"),
    [
        ("x", {"low": 0.0, "high": 1.0}, "low", "low = -0.5, high = 1.0"),
        ("width", {"low": 16, "high": 128, "step": 16}, "high", "low = 16, high = 176"),
        ("width", {"low": 16, "high": 128, "step": 16}, "low", None),
        ("leaves", {"low": 8, "high": 128, "log": True}, "low", "low = 2, high = 128"),
        ("layers", {"low": 1, "high": 4}, "low", None),
        ("batch", {"choices": [128, 32, 64]}, "high", "choices = [32, 64, 128, 256]"),
        ("dropout", {"low": 0.0, "high": 0.5}, "low", None),
        ("momentum", {"low": 0.5, "high": 0.99}, "high", "low = 0.5, high = 0.995"),
        ("subsample", {"low": 0.5, "high": 1.0}, "high", None),
    ],
)
def test_a_range_is_widened_only_to_values_that_make_sense(name, gene, side, wider):
    assert Axis(name, gene).widened(side) == wider
    if wider:
        assert SpaceSettings(genes={name: gene | tomllib.loads(f"g = {{{wider}}}")["g"]})
