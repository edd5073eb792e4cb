"""Several objectives, through the engine. The curves are made up, and test logic only."""

import math

import pytest
from harness import write_curves_table
from trade_offs import BOTH, GENES, gain_of, reports_both, size_of

import evo


@pytest.fixture
def search(tmp_path):
    def run(evaluator, space=GENES, **settings):
        usual = {"objectives": BOTH, "strategy": "random", "budget": 12, "progress": False}
        backend = {"backend": "inline"} if callable(evaluator) else {}
        return evo.search(space, evaluator, dir=tmp_path / "run", **usual | backend | settings)

    return run


def undominated(points):
    """Of (gain, size) pairs, by the definition."""
    beaten = {p for p in points for q in points if q != p and q[0] >= p[0] and q[1] <= p[1]}
    return sorted(set(points) - beaten, reverse=True)


def points_of(run):
    return [(member.values["gain"], member.values["size"]) for member in run.front]


@pytest.mark.parametrize(
    ("evaluator", "settings"),
    [
        (lambda job: {"gain": gain_of(job.config), **size_of(job.config)}, {}),
        (lambda job: (gain_of(job.config), job.config["x"]), {}),
        (lambda job: gain_of(job.config), {"attributes": size_of}),
    ],
    ids=["a dict", "a tuple", "an attribute"],
)
def test_the_front_is_all_that_nothing_beats(search, evaluator, settings):
    run = search(evaluator, **settings)
    trained = run.candidates.query("state == 'full'").to_dict("records")
    assert points_of(run) == undominated([(gain_of(row), row["x"]) for row in trained])
    assert 1 < len(run.front) < 12
    assert run.best == run.front[0]


def test_an_attribute_may_come_first_and_best_then_goes_by_it(search):
    objectives = {"size": "minimize", "gain": "maximize"}
    run = search(lambda job: gain_of(job.config), attributes=size_of, objectives=objectives)
    assert run.best.value == run.candidates.query("state == 'full'")["x"].min()
    assert run.best.values == {"size": run.best.value, "gain": gain_of(run.best.config)}


def test_with_one_objective_the_front_is_the_best(search):
    run = search(lambda job: job.config["x"], objectives=None, direction="minimize", budget=3)
    assert run.front == [run.best]
    assert run.best.values == {"value": run.best.value}


def test_a_constraint_cuts_the_front_also_when_it_is_added_later(search):
    whole = points_of(search(reports_both, epochs=1))
    limit = whole[1][1]
    cut = search(reports_both, epochs=1, constraints={"size": {"max": limit}})
    assert points_of(cut) == whole[1:]


def test_no_checkpoint_on_the_front_is_evicted(search):
    run = search(reports_both, epochs=1, budget=20, checkpoint_limit=1500)
    assert len(run.front) > 2
    assert set((run.dir / "checkpoints").iterdir()) == {member.checkpoint for member in run.front}


def test_patience_lasts_while_the_front_grows(search):
    sizes = iter([9, 8, 7, 6, 5, *[9] * 20])
    run = search(lambda job: (size := next(sizes), size), patience=2)
    assert (len(run.front), run.spent) == (5, 7)


def test_an_objective_that_diverges_fails_its_candidate_alone(search):
    sizes = iter([1, math.nan, 2])
    run = search(lambda job: (job.config["x"], next(sizes)), budget=3)
    assert list(run.jobs["status"]) == ["done", "failed", "done"]
    assert "size is nan" in run.jobs["error"][1]


def test_a_misspelt_objective_stops_the_search_and_can_be_mended(search):
    with pytest.raises(Exception, match=r"'sise' is no attribute.*Did you mean 'size'"):
        search(reports_both, epochs=3, objectives={"gain": "maximize", "sise": "minimize"})
    assert search(reports_both, epochs=3).front
    with pytest.raises(evo.InputError, match="objectives was"):
        search(reports_both, epochs=3, objectives={"gain": "maximize", "size": "maximize"})


def test_a_job_told_without_an_objective_stays_out(tmp_path):
    with evo.Study(GENES, objectives=BOTH, strategy="random", dir=tmp_path) as study:
        job = study.ask()
        with pytest.raises(evo.InputError, match="3 values were returned"):
            study.tell(job, (1, 2, 3))
        with pytest.raises(evo.InputError, match="'size' is no attribute"):
            study.tell(job, 0.5)
        study.tell(job, {"gain": 0.5, "size": 2})
        assert study.best.values == {"gain": 0.5, "size": 2}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"objectives": {"gain": "maximize"}}, "two to four, not 1"),
        ({"objectives": dict.fromkeys("abcde", "maximize")}, "two to four, not 5"),
        ({"objectives": ["gain", "size"]}, "give each its direction"),
        ({"objectives": BOTH | {"gain": "max"}}, "objectives.gain: must be 'maximize' or"),
        ({"objectives": BOTH | {"test_acc": "maximize"}}, "may not select on a test metric"),
        ({"metric": "size"}, "remove those two"),
        ({"strategy": "rea"}, "rea cannot search for several objectives"),
    ],
)
def test_bad_objectives_are_refused_with_one_message(search, tmp_path, settings, message):
    with pytest.raises(evo.InputError, match=message) as refusal:
        search(reports_both, **settings)
    assert str(refusal.value).count("\n") <= 1
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("order", [1, -1])
def test_a_tables_column_is_an_objective_however_it_is_spelt(search, tmp_path, order):
    objectives = dict([("loss", "minimize"), ("Size", "minimize")][::order])
    run = search(write_curves_table(tmp_path / "t.csv"), None, objectives=objectives)
    assert len(run.front) > 1
    for member in run.front:
        genes = member.config
        assert list(member.values) == list(objectives)
        assert member.values["Size"] == genes["a"] + 5 * genes["b"] + 30 * int(genes["c"][1])


def test_a_table_names_the_objective_that_it_lacks(search, tmp_path):
    table = write_curves_table(tmp_path / "t.csv")
    with pytest.raises(evo.InputError, match=r"no metric or attribute 'sise'. Did you mean 'size'"):
        search(table, None, objectives={"loss": "minimize", "sise": "minimize"})


def test_first_candidates_that_diverge_are_no_gap_in_the_evaluator(tmp_path):
    def train(job):
        (tmp_path / f"{len(list(tmp_path.glob('*.job')))}.job").touch()
        diverges = len(list(tmp_path.glob("*.job"))) <= 3
        return {"loss": float("nan") if diverges else job.config["x"], "size": -job.config["x"]}

    objectives = {"loss": "minimize", "size": "minimize"}
    settings = {"budget": 6, "backend": "inline", "progress": False, "dir": tmp_path / "run"}
    run = evo.search({"x": {"low": 0.0, "high": 1.0}}, train, objectives=objectives, **settings)
    assert run.state == "finished" and run.front
