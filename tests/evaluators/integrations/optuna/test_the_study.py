"""`trial.study`, with a study that Optuna itself runs as the oracle."""

import copy
import math
import pickle
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import optuna
import pytest
from optuna.artifacts import (
    FileSystemArtifactStore,
    download_artifact,
    get_all_artifact_meta,
    upload_artifact,
)
from optuna.trial import TrialState

pytestmark = pytest.mark.filterwarnings("ignore:Choices for a categorical")

FIELDS = (
    *("number", "state", "values", "params", "distributions"),
    *("user_attrs", "constraints", "intermediate_values"),
)


def view_of(study):
    trials = [
        {name: getattr(trial, name) for name in FIELDS} | {"is_timed": trial.duration is not None}
        for trial in study.trials
    ]
    try:
        best = study.best_value, study.best_params, study.best_trial.number
    except ValueError:
        best = None
    return trials, best, study.user_attrs, study.direction


def varied(trial, views, prunes):
    x = trial.suggest_float("x", 0, 1)
    trial.suggest_categorical("shape", [(1, 2), None, "a"])
    trial.suggest_int("below", 0, 2 + trial.number, step=1)
    trial.set_user_attr("twice", [2 * x])
    trial.study.set_user_attr("count", trial.study.user_attrs.get("count", 0) + 1)
    views.append(view_of(trial.study))
    kind = trial.number % 7
    if kind in (2, 3):
        raise [ZeroDivisionError, optuna.TrialPruned][kind - 2]
    if kind in (4, 5):
        return [math.inf, math.nan][kind - 4]
    for step in range(1, 10):
        trial.report(x + 1 / step, step)
        if prunes(trial, step):
            raise optuna.TrialPruned
    return x - 1


def test_each_trial_sees_what_it_would_under_optuna_also_after_a_resume(search):
    ours, pruned = [], set()

    def asks(trial, step):
        return trial.should_prune() and not pruned.add((trial.number, step))

    def objective(trial):
        return varied(trial, ours, asks)

    search(objective, budget=3, strategy="ladder")
    run = search(objective, budget=8, strategy="ladder")
    theirs, study = [], optuna.create_study()
    for number, (trials, *_) in enumerate(ours):
        study.enqueue_trial(trials[number]["params"])
        study.optimize(
            lambda t: varied(t, theirs, lambda t, step: (t.number, step) in pruned),
            n_trials=1,
            catch=ZeroDivisionError,
        )
    assert pruned and len(ours) > 7
    assert ours == theirs
    assert run.best.value == study.best_value


def test_trials_that_left_no_record_are_shown_from_the_results(search):
    seen = []

    def objective(trial):
        seen[:] = trial.study.get_trials(states=[TrialState.COMPLETE])
        return trial.suggest_float("x", 0, 1)

    run = search(objective, budget=3)
    with closing(sqlite3.connect(run.dir / "search.db")) as db, db:
        db.execute("DELETE FROM notes")
    search(objective, budget=4)
    assert [(t.params, t.value) for t in seen] == [({"x": x}, x) for x in run.candidates.x[:3]]


def test_a_worker_sees_what_others_finish_while_it_runs_and_their_artifacts(search, tmp_path):
    store = FileSystemArtifactStore(tmp_path)

    def objective(trial):
        x, study = trial.suggest_float("x", 0, 1), trial.study
        assert isinstance(trial, optuna.Trial) and optuna.integration.__name__
        (file := tmp_path / f"{trial.number}.txt").write_text(str(x))
        upload_artifact(artifact_store=store, file_path=str(file), study_or_trial=trial)
        if trial.number == 0:
            while len(study.get_trials(states=[TrialState.COMPLETE])) < 3:
                time.sleep(0.05)
            (meta,) = get_all_artifact_meta(study.best_trial, storage=trial.storage)
            got = str(tmp_path / "got")
            download_artifact(artifact_store=store, file_path=got, artifact_id=meta.artifact_id)
            trial.set_user_attr("seen", [study.best_value, float(Path(got).read_text())])
        trial.set_user_attr("study", study.study_name)
        return x

    run = search(objective, budget=4, backend="process", workers=2)
    notes = [run.notes(key) for key in run.candidates.key]
    assert notes[0]["seen"] == [run.candidates.x[1:].min()] * 2
    assert len({note["study"] for note in notes}) == 1
    (meta,) = (note for name, note in run.notes().items() if name.startswith("artifacts:"))
    assert float((tmp_path / meta["artifact_id"]).read_text()) == run.best.value


def test_the_best_value_waits_for_a_first_trial_that_is_still_running(search):
    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        if trial.number:
            trial.set_user_attr("is_asking", True)
            return x + trial.study.best_value
        while not any(other.user_attrs for other in trial.study.trials):
            time.sleep(0.05)
        return x

    run = search(objective, budget=2, backend="process", workers=2)
    assert list(run.candidates.value) == [0.5, 0.5 + run.candidates.x[1]]


@pytest.mark.parametrize("ending", ["returns", "prunes"])
def test_an_objective_may_enqueue_a_trial_and_stop_the_search(search, ending):
    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        if trial.number == 1:
            trial.study.enqueue_trial({"x": 0.0})
        if x == 0:
            trial.study.stop()
        for step in range(9):
            trial.report(x, step)
            if trial.should_prune() or (x == 0 and ending == "prunes"):
                raise optuna.TrialPruned
        return x

    run = search(objective, budget=50)
    assert (run.state, list(run.candidates.x[2:])) == ("finished", [0])
    assert run.candidates.state[2] == ("full" if ending == "returns" else "failed")


def test_several_objectives_show_their_front(search):
    fronts = []

    def objective(trial):
        fronts.append(sorted(t.values for t in trial.study.best_trials))
        x, y = trial.suggest_float("x", 0, 1), trial.suggest_float("y", 0, 1)
        return x, x - y

    objectives = {"cost": "minimize", "gain": "maximize"}
    front = sorted(list(b.values.values()) for b in search(objective, objectives=objectives).front)
    search(objective, budget=11, objectives=objectives)
    assert fronts[-1] == front


def test_a_trial_and_its_study_can_be_copied_and_pickled(search):
    kept = []

    def objective(trial):
        x = copy.deepcopy(trial).suggest_float("x", 0, 1)
        kept[:] = trial.study, pickle.loads(pickle.dumps(trial))
        return x

    run = search(objective, budget=3)
    study, trial = kept
    assert (type(trial), type(trial.study)) == (optuna.Trial, optuna.Study)
    assert trial.params == {"x": run.candidates.x[2]}
    assert list(trial.study.trials_dataframe().value[:2]) == list(run.candidates.x[:2])
    assert study.best_value == run.best.value
