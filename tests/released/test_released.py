"""What was written for a release, or stored by one, keeps working."""

import io
import json
import lzma
import os
import re
import sqlite3
import subprocess
import sys
import tarfile
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
from harness import Project

import evo
from evo.cli.main import main
from evo.store import migrations

HERE = Path(__file__).parent
PROGRAMS = sorted((HERE / "programs").glob("*.py"))
ARCHIVE = lzma.decompress((HERE / "format-1.tar.xz").read_bytes())
with tarfile.open(fileobj=io.BytesIO(ARCHIVE)) as archive:
    RUNS = sorted(name for name in archive.getnames() if "/" not in name)

# It dies, as by kill -9, at the Nth step of SQLite's virtual machine in the upgrade.
KILLED_UPGRADE = """
import itertools, os, sqlite3, sys
from pathlib import Path
from evo.store import migrations

steps, connect = itertools.count(1), sqlite3.connect
def doomed(*arguments):
    db = connect(*arguments)
    db.set_progress_handler(lambda: next(steps) == int(sys.argv[2]) and os._exit(9), 1)
    return db
sqlite3.connect = doomed
migrations.upgrade(Path(sys.argv[1]))
"""


def unpack(name, folder):
    with tarfile.open(fileobj=io.BytesIO(ARCHIVE)) as archive:
        members = [m for m in archive.getmembers() if m.name.partition("/")[0] == name]
        archive.extractall(folder, members, filter="data")
    return Project(folder / name)


def assert_opens_as_it_did(project):
    said = json.loads((project.folder / "status.json").read_text())
    status = project.status()
    for name in ("state", "strategy", "spent", "budget", "start", "trainings", "clock_s"):
        assert getattr(status, name) == said[name], name
    assert {str(epoch): count for epoch, count in status.rungs.items()} == said["rungs"]
    best, checkpoint = status.best, said["best"]["checkpoint"]
    assert (best.key, best.value) == (said["best"]["key"], said["best"]["value"])
    assert (best.checkpoint and best.checkpoint.name) == (checkpoint and Path(checkpoint).name)
    assert project.trainings() == json.loads((project.folder / "export.json").read_text())


@pytest.mark.parametrize("name", RUNS)
def test_a_released_directory_opens_reports_and_resumes(name, tmp_path):
    project = unpack(name, tmp_path)
    path, done = str(project.directory.path), project.trainings("done")
    assert_opens_as_it_did(project)
    run = evo.load(path)
    for frame, file in ((run.candidates, "candidates.csv"), (run.curves, "curves-frame.csv")):
        frame.to_csv(tmp_path / file, index=False)
        said = pd.read_csv(project.folder / file)
        pd.testing.assert_frame_equal(pd.read_csv(tmp_path / file)[said.columns], said)
    assert main(["report", path, "--out", str(tmp_path / "report.html")]) == 0

    assert main(["resume", path, "--budget", "14"]) == 0
    status = project.status()
    assert (status.state, 14 - 1e-6 <= status.spent < 16) == ("finished", True)
    assert all(record in project.trainings("done") for record in done)
    assert "table" in name or not project.trainings("failed")  # the evaluator checks its resumes


def test_an_upgrade_that_is_killed_at_any_point_loses_nothing(tmp_path):
    for steps in (3**power for power in range(12)):
        project = unpack("ladder-saving-killed", tmp_path / str(steps))
        database = project.directory.database
        upgrade = [sys.executable, "-c", KILLED_UPGRADE, database, str(steps)]
        was_killed = subprocess.run(upgrade).returncode == 9
        assert_opens_as_it_did(project)
        migrations.upgrade(database)
        assert_opens_as_it_did(project)
        with closing(sqlite3.connect(f"{database}.format1")) as backup:
            before = backup.execute("SELECT * FROM attempts")
            columns = ", ".join(name for name, *_ in before.description)
            assert before.fetchall() == project.query(f"SELECT {columns} FROM attempts")
        if not was_killed:
            break
    assert 100 < steps < 3**11


@pytest.mark.parametrize(
    "program",
    [pytest.param(p, marks=[pytest.mark.slow] * (p.stem == "training")) for p in PROGRAMS],
    ids=lambda path: path.stem,
)
def test_a_program_for_the_release_runs_unchanged(program, tmp_path):
    environment = os.environ | {"HOME": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, program], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("release", ["format-1", "format-3"])
def test_the_programs_use_every_released_name_and_all_are_still_offered(release):
    released = (HERE / f"{release}-surface.txt").read_text().splitlines()
    assert set(released) <= set((HERE.parent / "public_surface.txt").read_text().splitlines())
    texts = [program.read_text() for program in PROGRAMS]
    with tarfile.open(HERE / f"{release}.tar.xz") as archive:
        kept = [m for m in archive if m.isfile() and m.name.startswith(("examples/", "manual"))]
        texts += [archive.extractfile(member).read().decode() for member in kept]
    words = set(re.findall(r"[\w-]+", "".join(texts).replace(r"\n", " ")))
    assert [line for line in released if re.findall(r"[\w-]+", line)[-1] not in words] == []
