"""Optuna objectives, run as they are."""

import json
import math
import pickle
import random
import sqlite3
import sys
from contextlib import closing

import optuna
import pytest
from harness import wait_until

import evo
from evaluators import from_optuna
from evaluators.errors import ContractError, InputError
from evaluators.integrations.optuna.distributions import Range
from evo.spaces.growing import SuggestedGenes


def query(run, sql):
    with closing(sqlite3.connect(run.dir / "search.db")) as db:
        return [json.loads(text) for (text,) in db.execute(sql)]


def configs(run):
    return query(run, "SELECT config FROM candidates ORDER BY id")


def nested(trial):
    loss = 0.0
    if trial.suggest_categorical("model", ["svm", "net", "mean"]) == "svm":
        if trial.suggest_categorical("kernel", ["rbf", "poly"]) == "poly":
            loss += trial.suggest_int("degree", 2, 8, step=2)
        loss += trial.suggest_float("c", 1e-3, 1.0, log=True)
    elif trial.params["model"] == "net":
        for layer in range(trial.suggest_int("layers", 1, 3)):
            loss += trial.suggest_float(f"dropout_{layer}", 0, 0.5, step=0.1)
    loss += 1 + trial.suggest_float("x", -1, 1) ** 2
    trial.set_user_attr("params", trial.params)
    return loss


def test_each_config_is_what_its_trial_used_and_the_conditions_are_found(search):
    search(nested, budget=3)
    run = search(nested, budget=80)
    assert [run.notes(key)["params"] for key in run.candidates.key] == configs(run)
    assert nested(optuna.trial.FixedTrial(run.best.config)) == run.best.value
    (met,) = query(run, "SELECT value FROM search WHERE name = 'met'")
    space, rng = SuggestedGenes(**met).space(), random.Random(0)
    for config in (space.sample(rng) for _ in range(200)):
        nested(trial := optuna.trial.FixedTrial(config))
        assert trial.params == config


@pytest.mark.parametrize("strategy", ["ladder", "rea", "hotnas"])
def test_a_strategy_goes_on_as_the_space_grows(search, strategy, caplog):
    run = search(nested, budget=18, strategy=strategy)
    assert (run.state, set(run.jobs.status), caplog.text) == ("finished", {"done"}, "")
    assert set(run.candidates.model) == {"svm", "net", "mean"}


def test_the_first_trial_takes_the_middle_of_each_range(search):
    def objective(trial):
        return trial.suggest_float("lr", 1e-5, 0.1, log=True) * trial.suggest_int("depth", 1, 9)

    assert configs(search(objective, budget=1)) == [{"lr": pytest.approx(1e-3), "depth": 5}]


def stepping(trial, steps=27):
    x = trial.suggest_float("x", 0, 1)
    for step in range(steps):
        trial.set_user_attr("steps", step + 1)
        trial.report(x + 1 / (step + 1), step)
        if trial.should_prune():
            trial.set_user_attr("pruned", True)
            raise optuna.TrialPruned
    return -1 + x


@pytest.mark.parametrize("epochs", [None, 27])
def test_trials_are_pruned_at_rungs_and_count_by_what_they_return(search, epochs):
    search(stepping, budget=2, strategy="ladder", epochs=epochs)
    run = search(stepping, budget=8, strategy="ladder", epochs=epochs)
    tried = run.candidates.query("epoch > 0")
    notes = [run.notes(key) for key in tried.key]
    assert [note["steps"] for note in notes] == list(tried.epoch)
    assert ["pruned" in note for note in notes] == list(tried.epoch < 27)
    assert {1, 27} <= set(run.jobs.target_epoch) <= {1, 3, 9, 27}
    assert run.spent == pytest.approx(tried.epoch.sum() / 27)
    assert run.best.value == -1 + run.best.config["x"]


def test_trials_of_other_lengths_than_the_first_are_whole(search):
    def varying(trial):
        return stepping(trial, trial.suggest_int("steps", 2, 30))

    run = search(varying, start=[{"steps": 10}, {"steps": 4}])
    assert set(run.candidates.state) == {"full"}
    assert run.candidates.steps.min() < 10 < run.candidates.steps.max()
    assert list(run.candidates.value) == list(run.candidates.x - 1)


def test_an_objective_that_never_asks_is_never_pruned(search):
    def reporting(trial):
        x = trial.suggest_float("x", 0, 1)
        for step in range(9):
            trial.report(x, step)
        return x

    assert set(search(reporting, 5, strategy="ladder", epochs=9).candidates.state) == {"full"}


def test_trials_that_prune_themselves_do_not_stop_the_search(search):
    def choosy(trial):
        if (x := trial.suggest_float("x", 0, 1)) < 0.9:
            raise optuna.TrialPruned("too small")
        return x

    run = search(choosy, budget=30, max_failures=1)
    assert run.state == "finished"
    assert run.best.value >= 0.9
    assert set(run.jobs.query("status == 'failed'").cause) == {"pruned"}


def test_bounds_that_depend_on_another_gene_are_kept(search):
    def ordered(trial):
        low = trial.suggest_int("low", 0, 50)
        return trial.suggest_int("high", low, low + 10)

    assert all(c["low"] <= c["high"] <= c["low"] + 10 for c in configs(search(ordered, 20)))


@pytest.mark.parametrize("strategy", ["ladder", "random"])
def test_dependent_bounds_give_each_configuration_once_and_then_the_search_ends(search, strategy):
    tried = []

    def objective(trial):
        layers = trial.suggest_int("layers", 1, 4)
        frozen = trial.suggest_float("frozen", 0.5, layers / 2, step=0.5)
        tried.append((layers, frozen, trial.suggest_categorical("width", [(1, 2), None])))
        return (layers - 2) ** 2 - frozen

    search(objective, budget=7, strategy=strategy)
    run = search(objective, budget=50, strategy=strategy)
    assert (run.state, len(tried), len(set(tried))) == ("finished", 20, 20)
    config, _ = run.best.config, evo.confirm(run.dir, from_optuna(objective), top=1, seeds=1)
    assert tried[20][:2] == (config["layers"], config["frozen"]) == (2, 1.0)


@pytest.mark.parametrize("poor", [math.inf, math.nan])
def test_settings_that_give_no_finite_value_are_poor_and_hide_no_steps(search, poor):
    def objective(trial):
        return poor if trial.suggest_float("valid", 0, 1) < 0.7 else stepping(trial, 9)

    run = search(objective, budget=14, max_failures=1, strategy="ladder")
    assert run.state == "finished"
    assert run.best.value == run.best.config["x"] - 1
    assert run.candidates.state[0] == "failed"
    assert {1, 9} <= set(run.jobs.query("status == 'done'").to_epoch)


def test_a_search_of_trials_with_no_finite_value_ends_with_its_budget(search):
    tried = []
    with pytest.raises(evo.SearchFailed, match="returned nan"):
        search(lambda trial: tried.append(trial.suggest_float("x", 0, 1)) or math.nan, budget=4)
    assert len(tried) == 4


@pytest.mark.parametrize("epochs", [None, 27])
def test_problems_in_any_order_are_compared_one_by_one(search, epochs):
    tried = []

    def objective(trial):
        x, scores = trial.suggest_float("x", 0, 1), []
        for problem in random.Random(trial.number).sample(range(27), 27):
            scores.append(x + problem * 7 % 27)
            trial.report(scores[-1], problem * 1000)
            if trial.should_prune():
                break
        tried.append((x, len(scores)))
        return sum(scores) / len(scores)

    run = search(objective, budget=6, strategy="ladder", epochs=epochs)
    leaders = [done for at, (x, done) in enumerate(tried[:-1]) if x == min(tried[: at + 1])[0]]
    assert set(leaders) == {27}
    assert min(done for _, done in tried) <= 3
    assert run.best.value == pytest.approx(13 + run.best.config["x"])


STEPS = {
    "from 1": range(1, 10),
    "sparse": range(500, 5000, 500),
    "uneven": [1, 2, 4, 8, 16, 32, 64],
    "for each fold": [*range(9)] * 2,
    "falling": range(8, -1, -1),
    "past any epochs": range(0, 10**10, 10**8),
}


@pytest.mark.parametrize("steps", STEPS)
def test_whatever_the_steps_a_whole_trial_counts_by_what_it_returns(search, steps):
    returned = {}

    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        for at, step in enumerate(STEPS[steps]):
            trial.report(x + 1 / at if at else math.inf, step)
            if trial.should_prune():
                raise optuna.TrialPruned
        returned[x] = 5 + x
        return 5 + x

    run = search(objective, budget=6, strategy="ladder")
    whole = run.candidates.query("state == 'full'")
    assert dict(zip(whole.x, whole.value, strict=True)) == returned
    assert set(run.candidates.state) == {"full", "stopped"}


def test_a_trial_that_diverges_is_pruned_and_is_no_mistake(search):
    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        for step in range(9):
            trial.report(x if x >= 0.5 else math.nan, step)
            if trial.should_prune():
                raise optuna.TrialPruned
        return x

    run = search(objective, budget=5, max_failures=1)
    assert set(run.jobs.query("status == 'failed'").cause) == {"pruned"}
    assert (run.state, run.best.value) == ("finished", 0.5)


def test_a_trial_that_goes_on_although_it_is_told_to_stop_counts_and_is_charged(search):
    told = []

    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        for step in range(9):
            trial.report(x, step)
            told.append(trial.should_prune())
        return -x

    search(objective, budget=4, strategy="ladder")
    run = search(objective, budget=8, strategy="ladder")
    assert any(told)
    assert list(run.candidates.value) == list(-run.candidates.x)
    assert (run.spent, run.best.value) == (pytest.approx(8), -run.candidates.x.max())


def test_a_trial_that_breaks_a_constraint_of_its_own_is_never_the_best(search):
    def objective(trial):
        trial.set_constraint("too_low", 0.6 - (x := trial.suggest_float("x", 0, 1)))
        return x

    run = search(objective, max_failures=1)
    assert run.candidates.x.min() < run.best.value == min(x for x in run.candidates.x if x >= 0.6)


def test_the_best_step_is_not_taken_for_the_returned_value(search):
    with pytest.raises(InputError, match=r"value that it returns: remove search\.score"):
        search(stepping, score="best")


def test_an_objective_needs_no_optuna_unless_it_asks_for_its_study(search, monkeypatch):
    for name in [name for name in sys.modules if name.partition(".")[0] == "optuna"]:
        monkeypatch.setitem(sys.modules, name, None)
    assert search(nested).state == "finished"


def test_any_choice_reaches_the_objective_as_it_was_listed(search):
    choices, seen = [None, True, 1, 2.5, "1", (3, 4), min, object(), float("inf")], []

    def objective(trial):
        seen.append(trial.suggest_categorical("choice", choices))
        trial.set_user_attr("function", min)
        return 0

    run = search(objective, budget=50)
    assert sorted(map(id, seen)) == sorted(map(id, choices))
    assert {"choice": "min"} in configs(run)
    assert run.notes() == {"function": repr(min)}
    assert pickle.loads(run.files()["function.pkl"].read_bytes()) is min


@pytest.mark.parametrize(
    "arguments",
    [
        (int, 1, 10, 4, False),
        (int, 1, 9, 1, True),
        (float, 0.1, 0.75, 0.1, False),
        (int, 3, 4, 5, False),
    ],
)
def test_a_range_has_the_values_of_optunas(arguments):
    kind, low, high, step, _ = arguments
    drawn = {Range.of(*arguments).settle(None, n / 300)[0] for n in range(300)}
    assert {type(value) for value in drawn} == {kind}
    assert sorted(drawn) == [round(low + n * step, 9) for n in range(int((high - low) / step) + 1)]


def test_several_returned_values_give_a_front_within_the_constraints(search):
    def trading(trial):
        x = trial.suggest_float("x", 0, 1)
        trial.set_constraint("excess", x - 0.7)
        assert trial.study.directions[1] == optuna.study.StudyDirection.MAXIMIZE
        return x, x * x

    objectives = {"cost": "minimize", "gain": "maximize"}
    run = search(trading, objectives=objectives, constraints={"excess": {"max": 0}})
    feasible = sorted(x for x in run.candidates.x if x <= 0.7)
    assert 1 < len(feasible) < 10
    assert [best.values for best in run.front] == [{"cost": x, "gain": x * x} for x in feasible]


def test_a_starting_value_outside_its_range_is_tried_as_it_is(search, caplog):
    def objective(trial):
        decay = trial.suggest_float("decay", 1e-5, 1, log=True)
        return decay + trial.suggest_int("size", 8, 64, step=8)

    run = search(objective, budget=8, strategy="ladder", start=[{"decay": 0, "size": 5}])
    assert (run.best.config, run.best.value, caplog.text) == ({"decay": 0, "size": 5}, 5, "")
    assert all(config["decay"] > 0 and config["size"] % 8 == 0 for config in configs(run)[1:])


def test_a_starting_candidate_that_the_objective_does_not_take_is_told_of(search, caplog):
    run = search(nested, budget=2, start=[{"model": "mean", "x": 0}, {"modle": "net"}])
    assert configs(run)[0] == {"model": "mean", "x": 0.0}
    assert caplog.text.count("does not take") == caplog.text.count("does not take its modle") == 1


@pytest.mark.parametrize(
    ("objective", "message"),
    [
        (lambda trial: trial.study.ask(), "the search alone runs and ends trials"),
        (lambda trial: (1, 2), "returned 2 values, but the search has 1"),
        (lambda trial: None, "returned None"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(search, objective, message):
    with pytest.raises(ContractError, match=message):
        search(objective, max_failures=1)


def test_a_space_beside_the_objective_and_a_gene_past_the_limits_are_refused(search):
    with pytest.raises(InputError, match="names its own genes"):
        search(nested, space={"x": {"low": 0, "high": 1}})
    with pytest.raises(evo.SearchFailed, match=r"the gene 'seed': .*2\*\*53"):
        search(lambda trial: trial.suggest_int("seed", 0, 2**60))


GATED = """
def objective(trial):
    x = trial.suggest_float("x", 0, 1)
    for step in range(9):
        while step == 4 and not Path("gate").exists():
            Path(f"waiting {trial.number}").write_text(str(x))
            time.sleep(0.02)
        trial.report(x, step)
        if trial.should_prune():
            return None
    return x + trial.suggest_categorical("late", [0, 1])
"""


def test_a_search_killed_before_any_trial_has_ended_resumes_with_the_same_trials(project):
    evaluator = 'optuna = "train.py:objective"'
    project.write(GATED, evaluator=evaluator, strategy="ladder", workers=2, budget=8)
    config = project.folder / "search.toml"
    config.write_text(config.read_text().replace("[space.genes]\nx", "#"))
    process = project.start()
    wait_until(lambda: len(project.query("SELECT * FROM metrics")) == 8)
    process.kill()
    wait_until(lambda: not project.survivors())
    cut = {record["config"]["x"] for record in project.trainings("interrupted")}
    (project.folder / "gate").touch()
    project.command("resume", "run")
    whole = [record for record in project.trainings("done") if record["to_epoch"] == 9]
    assert len(cut) == 2
    assert cut < {record["config"]["x"] for record in whole}
    assert all(r["value"] == r["config"]["x"] + r["config"]["late"] for r in whole)
    assert {record["target_epoch"] for record in project.trainings()} == {1, 3, 9}
    assert not project.trainings("failed")
