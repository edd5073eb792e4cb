"""Record the run directories of a release: `python record.py CHECKOUT ARCHIVE.tar.xz`.

Each strategy is run to its end and killed in mid-run, with and without checkpoints, and on a
table. Beside each run lies what that release said of it. An archive is never recorded again.
"""

import itertools
import os
import shutil
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import closing
from pathlib import Path

FORMAT_1 = Path(__file__).parents[1] / "store/formats/format-1"
STRATEGIES = ("ladder", "mpenas", "hotnas", "rea", "random")
# The marker holds a job in mid-training, so that the kill finds one.
HOLD = '        while epoch == 2 and os.path.exists("hold"):\n            time.sleep(0.01)\n'
WITHOUT_CHECKPOINTS = """
import math, os, time

def proxies(job):
    return {"width": job.config["width"]}

def train(job):
    width, lr = job.config["width"], job.config["lr"]
    assert job.checkpoint is None and job.epochs[0] == 1
    for epoch in job.epochs:
        time.sleep(0.02)
        job.report(epoch, loss=abs(math.log10(lr) + 2.5) + 8 / width + 1 / epoch, memory=width)
"""
SHOW_FRAMES = """
import evo
run = evo.load("run")
run.candidates.to_csv("candidates.csv", index=False)
run.curves.to_csv("curves-frame.csv", index=False)
"""


def lay_out(folder, kind):
    source = FORMAT_1 / ("table" if kind == "table" else "function")
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("run", "__pycache__"))
    if kind != "table":
        code = (folder / "train.py").read_text().replace("import math", "import math, os")
        code = code if kind == "saving" else WITHOUT_CHECKPOINTS
        (folder / "train.py").write_text(code + HOLD)


def spent(folder):
    if not (folder / "run/search.db").exists():
        return 0
    with closing(sqlite3.connect(folder / "run/search.db")) as db:
        return db.execute("SELECT total(cost) FROM attempts").fetchone()[0]


def record(folder, strategy, ending, environment):
    def python(*words, **how):
        return subprocess.Popen([sys.executable, *words], cwd=folder, env=environment, **how)

    run = ["-m", "evo", "run", "search.toml", "--dir", "run", "--strategy", strategy]
    search = python(*run, "--budget", "12", stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    if ending == "killed":
        while spent(folder) < 7:
            time.sleep(0.01)
        (folder / "hold").touch()
        time.sleep(0.3)
        search.kill()
    assert search.wait() == (-9 if ending == "killed" else 0)
    time.sleep(0.5)
    (folder / "hold").unlink(missing_ok=True)
    # Reading folds the write-ahead log in, so the directory is put back as the kill left it.
    shutil.copytree(folder / "run", folder / "untouched")
    for name, words in {"status": ["--json"], "export": ["--format", "json"]}.items():
        with (folder / f"{name}.json").open("w") as file:
            assert python("-m", "evo", name, "run", *words, stdout=file).wait() == 0
    assert python("-c", SHOW_FRAMES).wait() == 0
    shutil.rmtree(folder / "run")
    (folder / "untouched").rename(folder / "run")


def main(checkout, archive):
    environment = os.environ | {"PYTHONPATH": checkout, "PYTHONDONTWRITEBYTECODE": "1"}
    kinds = [*itertools.product(("saving", "restarting"), ("finished", "killed"))]
    with tempfile.TemporaryDirectory() as root, tarfile.open(archive, "w:xz") as tar:
        for strategy, (kind, ending) in itertools.product(
            STRATEGIES, [*kinds, ("table", "finished")]
        ):
            folder = Path(root, f"{strategy}-{kind}-{ending}")
            lay_out(folder, kind)
            record(folder, strategy, ending, environment)
            tar.add(folder, folder.name)


if __name__ == "__main__":
    main(*sys.argv[1:])
