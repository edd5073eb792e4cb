"""What an earlier release stored opens whole. The fixtures are never regenerated."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from evo.cli.main import main
from evo.store import migrations

FIXTURES = sorted(Path(__file__).with_name("formats").glob("*/*"))


def unpack(fixture, project):
    shutil.copytree(fixture, project.folder, dirs_exist_ok=True)
    return project


def test_every_format_has_a_fixture():
    expected = {f"format-{number}" for number in range(1, migrations.current_format() + 1)}
    assert {fixture.parent.name for fixture in FIXTURES} == expected


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_search_stopped_by_an_earlier_release_is_resumed(project, fixture):
    done = unpack(fixture, project).trainings("done")
    assert done
    assert project.status().state == "interrupted"
    assert "damaged" not in project.command("resume", "run").stderr
    status = project.status()
    assert status.state == "finished"
    assert status.budget <= status.spent < status.budget + 2
    assert all(record in project.trainings("done") for record in done)
    assert not project.trainings("interrupted") or fixture.name != "table"
    assert not project.trainings("failed") or fixture.name == "table"


def add_a_table(connection):
    connection.execute("CREATE TABLE added AS SELECT id FROM jobs")


def fail_half_way(connection):
    add_a_table(connection)
    raise RuntimeError("half way")


def format_of(path):
    with closing(sqlite3.connect(path)) as connection:
        return migrations.format_of(connection)


def test_reading_leaves_an_old_format_alone_and_resuming_migrates_it_after_a_backup(
    project, monkeypatch
):
    done = unpack(FIXTURES[-1], project).trainings("done")
    database, before = project.directory.database, migrations.current_format()
    monkeypatch.setattr(migrations, "MIGRATIONS", [*migrations.MIGRATIONS, add_a_table])
    assert project.trainings("done") == done
    assert format_of(database) == before
    assert main(["resume", str(project.directory.path)]) == 0
    assert (format_of(database), format_of(f"{database}.format{before}")) == (before + 1, before)
    assert project.query("SELECT * FROM added")


def test_a_migration_that_fails_changes_nothing(project, monkeypatch):
    database, before = unpack(FIXTURES[-1], project).directory.database, migrations.current_format()
    monkeypatch.setattr(migrations, "MIGRATIONS", [*migrations.MIGRATIONS, fail_half_way])
    with pytest.raises(RuntimeError, match="half way"):
        migrations.upgrade(database)
    assert format_of(database) == before
    assert not project.query("SELECT * FROM sqlite_master WHERE name = 'added'")
