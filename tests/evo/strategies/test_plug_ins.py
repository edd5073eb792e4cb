"""Users' own strategies: how they are found, checked, and told of their mistakes."""

import random
import shutil

import pytest
from harness import ROOT

import evo
from evaluators.errors import ContractError
from evo.strategies import STRATEGIES
from evo.strategies.ladder import Ladder

EXAMPLE = ROOT / "examples/own_strategy"


async def train(job):
    return job.config["x"]


def search(tmp_path, strategy, **settings):
    settings = {"direction": "minimize", "budget": 4, "epochs": 3, "progress": False} | settings
    genes = {"x": {"low": 0.0, "high": 1.0}}
    return evo.search(genes, train, strategy=strategy, dir=tmp_path / "run", workers=1, **settings)


class Draws(evo.Strategy):
    def new(self, turn, rng=None):
        proposals = self.breeder.random(1, rng or turn.rng)
        if not proposals:
            return evo.Wait("none is left")
        return evo.Train(turn.enrol(proposals[0]), self.problem.full_epochs)

    def decide(self, turn):
        return self.new(turn)


@pytest.mark.parametrize("strategy", [*STRATEGIES, f"{EXAMPLE}/halving.py:Halving", Draws])
def test_ours_and_the_example_keep_the_contract(strategy):
    evo.check_strategy(strategy, "nb201" if strategy == "hotnas" else None)


class Unseeded(Draws):
    def decide(self, turn):
        return self.new(turn, random.Random())


class Forgetful(Draws):
    drawn = 0

    def decide(self, turn):
        self.drawn += 1
        return self.new(turn, random.Random(self.drawn))


class Trusting(Draws):
    def decide(self, turn):
        sum(result.value for result in self.history.results)  # a failure has none
        return self.new(turn)


class Endless(Draws):
    def decide(self, turn):
        return evo.Train(turn.enrol(self.breeder.random(1, turn.rng)[0]), self.problem.full_epochs)


class Stalling(Draws):
    def decide(self, turn):
        start = self.new(turn)
        is_in_place = self.history.stop_or_go and isinstance(start, evo.Train)
        return evo.Train(start.candidate, 1) if is_in_place else start

    def go_on(self, candidate, turn):
        return evo.Train(candidate, candidate.epoch)


@pytest.mark.parametrize(
    ("strategy", "message"),
    [
        (Stalling, "stop-or-go trainings: The strategy Stalling"),
        (Unseeded, "same seed"),
        (Forgetful, "resumed search differs"),
        (Trusting, "failures: The strategy Trusting raised"),
        (Endless, "smaller than the budget"),
    ],
)
def test_the_contract_test_names_each_usual_mistake(strategy, message):
    with pytest.raises(ContractError, match=message):
        evo.check_strategy(strategy)


def test_the_example_runs_and_resumes_from_another_folder(project):
    shutil.copytree(EXAMPLE, project.folder / "mine")
    assert len((EXAMPLE / "halving.py").read_text().splitlines()) < 60
    project.command("run", "mine/search.toml", "--dir", "run", "--budget", 2, "--workers", 1)
    first = project.trainings()
    project.command("resume", "run", "--budget", 4)
    assert project.trainings()[: len(first)] == first
    assert {record["to_epoch"] for record in project.trainings("done")} == {1, 3, 9, 27}
    flag = ("--strategy", "mine/halving.py:Halving", "--budget", 4)
    project.command("run", "mine/search.toml", "--dir", "run", *flag)  # it is the same strategy


def test_an_installed_package_offers_a_strategy_by_name(tmp_path, monkeypatch):
    (info := tmp_path / "halves-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: halves\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[evoladder.strategies]\nhalves = halves:Halving\n")
    shutil.copy(EXAMPLE / "halving.py", tmp_path / "halves.py")
    monkeypatch.syspath_prepend(tmp_path)
    assert search(tmp_path, "halves", options={"halves": {"keep": 0.5}}).state == "finished"
    with pytest.raises(evo.InputError, match="Did you mean 'keep'"):
        search(tmp_path, "halves", options={"halves": {"kep": 0.5}})
    with pytest.raises(evo.InputError, match="Did you mean 'halves'"):
        search(tmp_path, "halfes")


@pytest.mark.parametrize(
    ("strategy", "message"),
    [
        ("absent.py:Mine", "no file"),
        (f"{EXAMPLE}/halving.py:Halvin", "no class 'Halvin'. Did you mean 'Halving'"),
        (f"{EXAMPLE}/descend.py:train", "no subclass of evo.Strategy"),
        (evo.Strategy, "no method `decide`"),
        (type("Mute", (Draws,), {"__init__": lambda *_: None}), "Mute must call super"),
        (type("Broken", (Draws,), {"__init__": lambda *_: 1 / 0}), "Broken could not be made"),
    ],
)
def test_what_is_no_strategy_is_refused_before_anything_is_written(tmp_path, strategy, message):
    with pytest.raises(evo.InputError, match=message):
        search(tmp_path, strategy)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda self, turn: None, "returned None"),
        (lambda self, turn: evo.Train(self.history.best, 3), "not trainable: it is full"),
        (lambda self, turn: evo.Train(turn.enrol({"x": 0.5}), 2), r"rungs ahead are \[1, 3\]"),
        (lambda self, turn: evo.Train({"x": 0.5}, 3), "no candidate from turn.enrol"),
        (lambda self, turn: turn.enrol({"x": 7}), "not in the space"),
        (lambda self, turn: evo.Score([turn.enrol({"x": 0.5})]), "this search has none"),
        (lambda self, turn: evo.Repeat(turn.enrol({"x": 0.5})), "not fully trained"),
        (lambda self, turn: evo.Fit("model"), "'model' again"),
        (lambda self, turn: evo.Wait("") if turn.fitting else evo.Fit("m"), "in its fit 'm'"),
        (lambda self, turn: self.state.update(seen={1}) or self.new(turn), "no JSON object"),
        (lambda self, turn: self.history.results.clear(), "read-only"),
        (lambda self, turn: setattr(self.history.best, "value", 0), "cannot assign"),
    ],
)
def test_a_strategy_that_asks_the_impossible_is_named_and_loses_nothing(tmp_path, mistake, message):
    class Mine(Draws):
        def decide(self, turn):
            is_due = not is_mended and len(self.history.results) == 2
            return mistake(self, turn) if is_due else self.new(turn)

    is_mended = False
    with pytest.raises(evo.SearchFailed, match=f"(?s)The strategy Mine .*{message}"):
        search(tmp_path, Mine)
    is_mended = True
    assert list(search(tmp_path, Mine).jobs.status) == ["done"] * 4


def test_a_strategy_that_only_waits_is_named_with_its_reason(tmp_path):
    with pytest.raises(evo.SearchFailed, match="says Idle: no idea"):
        search(tmp_path, type("Idle", (Draws,), {"decide": lambda *_: evo.Wait("no idea")}))


def test_ladder_goes_on_from_its_last_good_fit_and_says_so(tmp_path, monkeypatch, caplog):
    fitter, events = Ladder.fitter, []

    def fail_later(self, fit, rng):
        return (lambda: 1 / 0) if len(self.history.results) > 12 else fitter(self, fit, rng)

    monkeypatch.setattr(Ladder, "fitter", fail_later)
    run = search(tmp_path, "ladder", budget=25, callbacks=[events.append])
    assert (run.state, run.spent >= 25 - 1e-6) == ("finished", True)
    assert "last good one" in events[-1].message
    assert caplog.text.count("A fit of ladder's failed") == 1
