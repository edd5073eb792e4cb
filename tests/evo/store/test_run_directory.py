"""One search a directory: locking, readers, moving, damage, and what counts as the same search."""

import shutil
import sqlite3
from contextlib import closing

import pytest
from harness import wait_until

BLACK_BOX = """
    def train(job):
        while Path("hold").exists():
            Path("holding").touch()
            time.sleep(0.02)
        with job.save() as folder:
            (folder / "model").write_text(job.key)
        return job.seed % 100
"""
CHOICES = 'k = { choices = ["a", "b"] }'


def test_a_second_search_is_refused_and_a_reader_does_not_stall_the_first(project):
    (project.folder / "hold").touch()
    first = project.write(BLACK_BOX, budget=30).start()
    project.wait_for_file("holding")
    assert f"process {first.pid} on" in project.refusal()
    assert project.status().state == "running"
    with closing(sqlite3.connect(project.directory.database)) as reader:
        reader.execute("BEGIN")
        assert reader.execute("SELECT count(*) FROM jobs").fetchone() == (1,)
        (project.folder / "hold").unlink()
        wait_until(lambda: first.poll() is not None)
    assert first.returncode == 0
    assert len(project.trainings("done")) == 30


def test_a_directory_can_be_moved_alone_or_with_its_project(project, tmp_path_factory):
    project.write(BLACK_BOX, budget=2).run()
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    (project.directory.path / "search.lock").write_text("process 1 on a-dead-host")
    shutil.copytree(project.directory.path, elsewhere / "alone")
    assert (
        f"Checkpoint {elsewhere}/alone/"
        in project.command("resume", elsewhere / "alone", "--budget", 3).stdout
    )
    shutil.copytree(project.folder, elsewhere / "project")
    (project.folder / "train.py").unlink()
    assert "4.00 of 4" in project.command("resume", elsewhere / "project/run", "--budget", 4).stdout


def test_results_carry_over_to_more_choices_a_larger_budget_and_other_workers(project):
    project.write(BLACK_BOX, genes=CHOICES, budget=2).run()
    before = project.trainings()
    project.write(
        BLACK_BOX + "    edited = True", genes='k = { choices = ["new", "b", "a"] }', budget=9
    )
    project.run("--workers", 2)
    assert project.trainings()[:2] == before
    assert [r["config"] for r in project.trainings()[2:]] == [{"k": "new"}]


def test_a_constraint_added_on_a_resume_chooses_the_best_anew(project):
    code = "def train(job): job.report(1, loss=job.config['x'], size=-job.config['x'])"
    project.write(code, budget=6).run()
    values = sorted(r["value"] for r in project.trainings())
    project.write(budget=6, extra=f"[constraints]\nsize = {{ max = {-values[2]} }}").run()
    assert project.status().best.value == values[2]
    summary = project.write(budget=6, extra="[constraints]\nsize = { min = 1 }").run().stdout
    assert "No fully trained candidate meets the constraints" in summary
    assert project.status().best is None


def test_a_change_that_would_falsify_results_is_refused_with_the_difference(project):
    code = BLACK_BOX + "    other = train"
    project.write(code, genes=CHOICES, budget=1).run()
    stored = project.directory.database.read_bytes()
    project.write(
        genes='j = { choices = ["a", "b"] }',
        evaluator='function = "train.py:other"',
        metric="error",
        direction="maximize",
        epochs=5,
        seed=1,
        budget=1,
    )
    message = project.refusal()
    for difference in ('"loss", and is now "error"', "epochs was 1", "direction", "other", "seed"):
        assert difference in message
    assert "'k' was removed" in message and "'j' is new" in message
    assert project.directory.database.read_bytes() == stored


@pytest.mark.parametrize(
    "harm",
    [
        lambda d: b"",
        lambda d: b"not a database" * 99,
        lambda d: d[:8192] + b"\xff" * (len(d) - 8192),
    ],
    ids=["emptied", "replaced", "overwritten"],
)
def test_a_damaged_database_is_named_and_left_as_it_is(project, harm):
    project.write(BLACK_BOX, budget=1).run()
    database = project.directory.database
    damaged = harm(database.read_bytes())
    database.write_bytes(damaged)
    assert f"{database} is damaged" in project.refusal()
    assert f"{database} is damaged" in project.refusal("status", "run")
    assert database.read_bytes() == damaged
    assert list(project.directory.checkpoints.iterdir())


def test_checkpoints_without_a_database_are_not_swept_away(project):
    project.write(BLACK_BOX, budget=1).run()
    project.directory.database.unlink()
    assert "has checkpoints but no search.db" in project.refusal()
    assert list(project.directory.checkpoints.iterdir())


def test_a_directory_from_a_newer_release_is_refused_with_the_remedy(project):
    project.write(BLACK_BOX, budget=1).run()
    project.query("PRAGMA user_version = 99")
    for command in ("resume", "status", "export"):
        assert "Upgrade evoladder" in project.refusal(command, "run")
