"""Steps as the unit, and what a job leaves beside its checkpoint."""

import numpy as np
import pytest

import evo
from evaluators.check import check
from evaluators.errors import ContractError, InputError
from evaluators.settings import Context, Evaluator

SPACE = {"x": {"low": 0.0, "high": 1.0}}


@pytest.fixture
def search(tmp_path):
    def run(train, budget=6, dir="run", **settings):
        given = {"metric": "loss", "direction": "minimize", "backend": "inline", "progress": False}
        return evo.search(SPACE, train, budget=budget, dir=tmp_path / dir, **given | settings)

    return run


def train(job):
    for step in job.reports:
        job.report(step, loss=job.config["x"] + job.report_every / step)
    with job.save() as folder:
        (folder / "step").write_text(str(step))


def test_steps_are_searched_as_so_many_epochs_would_be(search):
    epochs = search(train, 3, dir="epochs", epochs=200)
    steps = search(train, 3, dir="steps", epochs=100_000, report_every=500)
    assert list(steps.jobs.to_epoch) == list(500 * epochs.jobs.to_epoch)
    assert list(steps.jobs.key) == list(epochs.jobs.key)
    assert len(steps.curves) == len(epochs.curves)


def test_the_last_step_is_reported_though_it_is_no_multiple(search):
    run = search(train, budget=1, epochs=1234, report_every=500)
    assert list(run.curves.epoch) == [500, 1000, 1234]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"epochs": 9000, "report_every": 500, "rungs": [700]}, "rung 700 is never reported"),
        ({"epochs": 9, "report_every": 500}, "needs epochs of at least"),
        ({"epochs": 10**8}, "give how many lie between reports"),
    ],
)
def test_steps_that_do_not_fit_are_refused(search, settings, message):
    with pytest.raises(InputError, match=message):
        search(train, **settings)


def test_sparse_reports_without_the_key_are_told_of_it(search):
    def sparse(job):
        for step in job.epochs[499::500]:
            job.report(step, loss=1.0)

    with pytest.raises(ContractError, match=r"search\.report_every"):
        search(sparse, epochs=100_000, max_failures=1)


def test_the_check_trains_whole_stretches_between_reports():
    seen = set()

    def watched(job):
        seen.update(job.reports)
        train(job)

    context = Context(None, frozenset("x"), "loss", 100_000, frozenset(), report_every=500)
    check(Evaluator(watched), "key", {"x": 0.5}, context)
    assert seen == {500, 1000, 1500}


def test_notes_and_files_outlast_checkpoints_and_failures(search, tmp_path):
    def leaving(job):
        last, plots = job.epochs[-1], tmp_path / "plots"
        plots.mkdir(exist_ok=True)
        (plots / "curve.txt").write_text(f"{job.key} {last}")
        job.note({"reached": np.int64(last), f"at {last}": np.ones(2)}, text="'; DROP TABLE notes")
        job.attach(plots)
        job.attach(plots / "curve.txt", "latest.txt")
        if job.config["x"] > 0.8:
            raise ValueError("after all that")
        train(job)

    run = search(leaving, epochs=9, checkpoint_limit=1)
    assert len(list((run.dir / "checkpoints").glob("job*"))) == 1
    assert "failed" in set(run.jobs.status)
    for key, ends in run.jobs.groupby("key").target_epoch:
        earlier = {f"at {end}": [1.0, 1.0] for end in ends}
        assert run.notes(key) == {"reached": ends.max(), "text": "'; DROP TABLE notes", **earlier}
        files = run.files(key)
        texts = {(files["plots"] / "curve.txt").read_text(), files["latest.txt"].read_text()}
        assert texts == {f"{key} {ends.max()}"}
    assert run.notes() == run.notes(run.best.key)
    with pytest.raises(InputError, match="no candidate with the key"):
        run.files("nobody")


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (lambda job: job.note(model=object()), "'model' is no JSON"),
        (lambda job: job.note(text="x" * 2**20), "over 1 MB"),
        (lambda job: job.attach("absent.png"), r"no \S+absent\.png to attach"),
        (lambda job: job.attach(__file__, "../search.db"), "plain file name"),
        (lambda job: job.attach("."), "holds the run directory"),
    ],
)
def test_what_cannot_be_kept_is_refused_by_name(tmp_path, monkeypatch, slip, message):
    monkeypatch.chdir(tmp_path)
    with (
        evo.Study(SPACE, direction="minimize") as study,
        pytest.raises(ContractError, match=message),
    ):
        slip(study.ask())
