"""Kill the upgrade of a run directory that the first release left."""

import json
import random
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

from evo.store import migrations
from evo.store.directory import RunDirectory
from evo.store.reading import read_trainings

ARCHIVE = Path(__file__).parents[2] / "tests/released/format-1.tar.xz"
UPGRADE = """
import os, pathlib, sys
from evo.store import migrations
print(flush=True)
migrations.upgrade(pathlib.Path(sys.argv[1]))
os._exit(0)
"""


def kill_an_upgrade(rng: random.Random) -> None:
    """It takes milliseconds, so a kill that comes too late is tried again, sooner."""
    latest = 0.03
    while not _is_killed_within(rng.uniform(0, latest), rng):
        latest /= 2


def _is_killed_within(seconds: float, rng: random.Random) -> bool:
    with tempfile.TemporaryDirectory() as folder, tarfile.open(ARCHIVE) as archive:
        name = rng.choice([name for name in archive.getnames() if "/" not in name])
        members = [member for member in archive if member.name.startswith(f"{name}/")]
        archive.extractall(folder, members, filter="data")
        directory = RunDirectory.at(Path(folder, name, "run"))
        command = [sys.executable, "-c", UPGRADE, str(directory.database)]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as upgrade:
            assert upgrade.stdout and upgrade.stdout.readline()
            time.sleep(seconds)
            upgrade.kill()
        stored = json.loads(Path(folder, name, "export.json").read_text())
        assert list(read_trainings(directory)) == stored, f"{name} changed in a killed upgrade"
        migrations.upgrade(directory.database)
        assert list(read_trainings(directory)) == stored, f"{name} changed in the next upgrade"
        return upgrade.returncode < 0
