"""Reading earlier searches. Optuna's files are written by Optuna."""

import math
import pickle
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from evaluators.errors import InputError
from evo.config.sections import SourceSettings
from evo.core.objectives import Objectives
from evo.spaces import SpaceSettings, build_space
from evo.warm_start.reading import read_sources
from evo.warm_start.trials import LEADERS, OTHERS
from fidelity.scores import merits

LOSS = Objectives("loss", "minimize")
NAN, FAILED = math.nan, -math.inf


def read(path, ours=LOSS, **keys):
    return read_sources(SourceSettings(path=path.name, **keys), path.parent, ours)


def ranked(path, gene="x", **keys):
    (source,) = read(path, **keys)
    return [config[gene] for config in source.configs]


def written(tmp_path, text):
    (tmp_path / "old.csv").write_text(text)
    return tmp_path / "old.csv"


@pytest.fixture(scope="module")
def studies(tmp_path_factory):
    """Accuracy is x in the end. Below 5 a trial is pruned, and 9 starts best but ends worst."""
    import optuna

    def objective(trial):
        x = trial.suggest_int("x", 0, 20)
        trial.suggest_categorical("Kind", [None, "a", 2.5])
        if x == 10:
            raise ZeroDivisionError
        for step in range(3):
            trial.report(NAN if x == 0 else 4.5 if (x, step) == (9, 2) else x, step)
            if x < 5:
                raise optuna.TrialPruned
        return 4.5 if x == 9 else x

    folder = tmp_path_factory.mktemp("optuna")
    storage = optuna.storages.RDBStorage(f"sqlite:///{folder}/optuna.db")
    study = optuna.create_study(study_name="pruned", direction="maximize")
    for x in (3, 9, 0, 7, 10, 1, 5, 8, 2, 6, 4):
        study.enqueue_trial({"x": x, "Kind": [None, "a", 2.5][x % 3]})
    study.optimize(objective, 11, catch=ZeroDivisionError)
    study.ask()
    study.trials_dataframe().to_csv(folder / "trials.csv")
    attrs = ("number", "value", "params", "state", "intermediate_values")
    study.trials_dataframe(attrs).to_csv(folder / "curves.csv", index=False)
    study.trials_dataframe().to_csv(
        folder / "excel.csv", sep=";", decimal=",", encoding="utf-8-sig"
    )
    both = optuna.create_study(study_name="both", directions=["maximize", "minimize"])
    with pytest.warns(optuna.exceptions.ExperimentalWarning):
        both.set_metric_names(["size", "loss"])
    for x in (0.25, 0.75, 0.5):
        both.enqueue_trial({"x": x})
    both.optimize(lambda trial: (trial.suggest_float("x", 0, 1),) * 2, 3)
    both.trials_dataframe().to_csv(folder / "both.csv")
    for held in (study, both):
        optuna.copy_study(
            from_study_name=held.study_name, from_storage=held._storage, to_storage=storage
        )
    storage.engine.dispose()
    return folder


ORDER = [8, 7, 6, 5, 9, 4, 3, 2, 1]


def test_optunas_file_gives_each_study_with_its_pruned_trials_and_is_left_alone(studies):
    before = (studies / "optuna.db").read_bytes()
    pruned, both = read(studies / "optuna.db")
    assert (pruned.name, both.name) == ("optuna.db (pruned)", "optuna.db (both)")
    assert [config["x"] for config in pruned.configs] == [*ORDER, 0]
    assert pruned.configs[:3] == [
        {"x": 8, "Kind": 2.5},
        {"x": 7, "Kind": "a"},
        {"x": 6, "Kind": None},
    ]
    assert pruned.merits == sorted(pruned.merits, reverse=True)
    assert (studies / "optuna.db").read_bytes() == before


@pytest.mark.parametrize("name", ["trials.csv", "curves.csv", "excel.csv"])
def test_a_studys_csv_ranks_alike_once_it_is_told_its_direction(studies, name):
    assert [x for x in ranked(studies / name, direction="maximize") if x] == ORDER
    with pytest.raises(InputError, match=f'path = "{name}", direction = "minimize"'):
        read(studies / name, ours=Objectives("value", "minimize"))


def test_of_several_objectives_it_takes_ours_or_the_one_named(studies):
    assert ranked(studies / "optuna.db", study="both") == [0.25, 0.5, 0.75]
    assert ranked(studies / "optuna.db", study="both", metric="size") == [0.75, 0.5, 0.25]
    assert ranked(studies / "both.csv") == [0.25, 0.5, 0.75]
    assert ranked(studies / "both.csv", metric="size", direction="maximize") == [0.75, 0.5, 0.25]
    with pytest.raises(InputError, match=r"it has the metrics .*size.*Name one"):
        read(studies / "both.csv", ours=Objectives("error", "minimize"), direction="minimize")


def test_slips_about_optunas_file_are_named(studies, tmp_path):
    with pytest.raises(InputError, match=r"no study 'prunde'. Did you mean 'pruned'\?"):
        read(studies / "optuna.db", study="prunde")
    with pytest.raises(InputError, match=r"no metric 'acc'.* size, loss"):
        read(studies / "optuna.db", study="both", metric="acc")
    (tmp_path / "cut.db").write_bytes((studies / "optuna.db").read_bytes()[:5000])
    with closing(sqlite3.connect(tmp_path / "other.db")) as db:
        db.execute("CREATE TABLE things (a)")
    for name in ("cut.db", "other.db"):
        with pytest.raises(InputError, match=f"{name}: it cannot be read as Optuna's"):
            read(tmp_path / name)


def test_a_tables_direction_is_ours_for_a_metric_of_ours_and_is_never_guessed(tmp_path):
    path = written(tmp_path, "gene:x,val_acc@1,test_acc@1\n1,10,9\n2,20,0\n")
    assert ranked(path, ours=Objectives("VAL_ACC", "maximize")) == [2, 1]
    both = Objectives("loss", "minimize", others=(("val_acc", "maximize"),))
    assert ranked(path, ours=both) == [2, 1]
    assert ranked(path, direction="minimize") == [1, 2]
    with pytest.raises(InputError, match="whether a higher or a lower 'val_acc' is better"):
        read(path)


@pytest.mark.parametrize("mark", [",", "'", " ", "\N{NO-BREAK SPACE}"])
def test_thousands_are_numbers_and_still_match_a_choice_that_is_spelt_so(tmp_path, mark):
    sizes = ["128", f"128{mark}256", f"64{mark}128{mark}256"]
    rows = "".join(f'{place}.5,"{size}"\n' for place, size in enumerate(sizes))
    (source,) = read(written(tmp_path, f"value,params_x\n{rows}"), direction="minimize")
    assert [config["x"] for config in source.configs] == [128, 128_256, 64_128_256]
    space = build_space(SpaceSettings(genes={"x": {"choices": sizes}}), tmp_path)
    assert [space.overlap.genome(config) for config in source.configs] == [[0], [1], [2]]


@pytest.mark.parametrize(("name", "protocol"), [("study", 4), ("study.pkl", 0)])
def test_a_pickle_is_not_opened_and_the_refusal_gives_the_way_on(tmp_path, name, protocol):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "opened"), "w")

    (tmp_path / name).write_bytes(pickle.dumps(Trap(), protocol))
    with pytest.raises(InputError, match=r"is a pickle.*trials_dataframe"):
        read(tmp_path / name)
    assert not (tmp_path / "opened").exists()


def test_a_tables_failures_rank_last_and_its_best_epoch_counts_if_ours_does(tmp_path):
    path = written(tmp_path, "gene:x,loss@1,loss@2\n1,1,9\n2,5,4\n3,0.5,\n4,,\n5,,3\n")
    assert ranked(path) == [5, 2, 1, 3, 4]
    assert ranked(path, ours=Objectives("loss", "minimize", "best"))[:2] == [1, 5]


def test_a_long_table_keeps_its_best_and_an_even_sample(tmp_path):
    (source,) = read(
        written(tmp_path, "gene:x,loss@1\n" + "".join(f"{x},{x}\n" for x in range(999)))
    )
    kept = [config["x"] for config in source.configs]
    assert (source.trials, len(kept), kept[-1]) == (999, LEADERS + OTHERS, 998)
    assert kept[:LEADERS] == list(range(LEADERS))


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("gene:x,a@1,b@1\n1,1,1\n2,2,2\n", 'metrics a, b, and none.*metric = "a"'),
        ("gene:x,test_acc@1\n1,1\n2,2\n", "only test metrics"),
        ("gene:x,acc_test@1\n1,1\n2,2\n", "only test metrics"),
        ("gene:x,loss@1\n1,1\n", "fewer than 2 results"),
        ("params_x,duration\n1,1\n2,2\n", "no results"),
        ("params_x,value\n1,1\n2,oops\n", "line 3, column 'value'"),
        ('{"op_code":0,"worker_id":"a"}\n', "Optuna's journal"),
        ("params_x,values_loss,state\n1,1,COMPLETE\n2,2,DONE\n", "'state' has 'DONE'"),
        ("", "is empty"),
    ],
)
def test_a_file_that_cannot_advise_is_refused_with_the_cause(tmp_path, text, complaint):
    with pytest.raises(InputError, match=f"search.warm_start, old.csv: .*{complaint}"):
        read(written(tmp_path, text))


def test_those_who_reach_a_stage_share_out_the_places_that_they_held():
    results = [[4, 10], [3, 20], [2, NAN], [1, 15], [FAILED, NAN], [NAN, NAN]]
    scores = merits(np.array(results))
    assert np.argsort(-scores)[:5].tolist() == [1, 3, 2, 0, 4] and np.isnan(scores[5])
