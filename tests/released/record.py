"""Record what a release stores: `python record.py strategies|ways CHECKOUT ARCHIVE.tar.xz`.

`strategies` runs each strategy to its end and kills it in mid-run, with and without checkpoints,
and on a table. `ways` does so for each project of `ways.py`, exports its model if it has one, and
keeps the manual's programs and the examples. Beside each run lies what that release said of it.

An archive is never recorded again. Exported models name the files that were traced, so keep the
checkout and this Python in a folder whose name may be published.
"""

import itertools
import json
import os
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

from ways import WAYS

FORMAT_1 = Path(__file__).parents[1] / "evo/store/formats/format-1"
STRATEGIES = ("ladder", "mpenas", "hotnas", "rea", "random")
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.M | re.S)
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
import sys
import evo
run = evo.load(sys.argv[1])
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


def python(folder, *words, **how):
    return subprocess.Popen([sys.executable, *words], cwd=folder, **how)


def keep_output(folder, file, *words):
    with (folder / file).open("w") as output:
        assert python(folder, "-m", "evo", *words, stdout=output).wait() == 0


def describe(folder):
    """Reading folds the write-ahead log in, so the directory is put back as the kill left it."""
    run = str(next((folder / "run").glob("**/search.db")).parent.relative_to(folder))
    shutil.copytree(folder / "run", folder / "untouched")
    keep_output(folder, "status.json", "status", run, "--json")
    keep_output(folder, "export.json", "export", run, "--format", "json")
    assert python(folder, "-c", SHOW_FRAMES, run).wait() == 0
    shutil.rmtree(folder / "run")
    (folder / "untouched").rename(folder / "run")


def record_strategy(folder, strategy, ending):
    run = ["-m", "evo", "run", "search.toml", "--dir", "run", "--strategy", strategy]
    search = python(folder, *run, "--budget", "12", **QUIET)
    if ending == "killed":
        while spent(folder) < 7:
            time.sleep(0.01)
        (folder / "hold").touch()
        time.sleep(0.3)
        search.kill()
    assert search.wait() == (-9 if ending == "killed" else 0)
    time.sleep(0.5)
    (folder / "hold").unlink(missing_ok=True)
    describe(folder)


def strategies(root, checkout):
    kinds = [*itertools.product(("saving", "restarting"), ("finished", "killed"))]
    for strategy, (kind, ending) in itertools.product(STRATEGIES, [*kinds, ("table", "finished")]):
        folder = root / f"{strategy}-{kind}-{ending}"
        lay_out(folder, kind)
        record_strategy(folder, strategy, ending)


def is_in_mid_run(folder):
    """Whether two jobs are done, half of any budget is spent, and a job is under way."""
    query = """SELECT total(status = 'done') >= 2 AND total(status = 'running') AND total(cost) >=
        coalesce((SELECT nullif(value, 'null') / 2.0 FROM search WHERE name = 'budget'), 0)
        FROM trainings"""
    for database in (folder / "run").glob("**/search.db"):
        with suppress(sqlite3.Error), closing(sqlite3.connect(database, timeout=0)) as db:
            return db.execute(query).fetchone()[0]
    return False


def kill_in_mid_run(search, folder):
    """The search is frozen for a second look, so that the kill finds what the look did."""
    while search.poll() is None:
        if is_in_mid_run(folder):
            search.send_signal(signal.SIGSTOP)
            search.send_signal(signal.SIGKILL if is_in_mid_run(folder) else signal.SIGCONT)
        time.sleep(0.01)


def record_way(folder, way, ending):
    folder.mkdir()
    for name, text in (way.files | {"command.json": json.dumps(way.command)}).items():
        (folder / name).write_text(text)
    if way.data:
        way.data(folder)
    if way.before:
        assert python(folder, *way.before, **QUIET).wait() == 0
    search = python(folder, *way.command)
    if ending == "killed":
        kill_in_mid_run(search, folder)
    assert search.wait() == (-9 if ending == "killed" else 0)
    time.sleep(0.5)
    if way.exports and ending == "finished":
        assert python(folder, "-m", "evo", "model", "run", "--out", "model").wait() == 0
    if (folder / "model").exists():
        keep_output(folder, "predictions.csv", "predict", "model", "new", "--probabilities")
    describe(folder)


def ways(root, checkout):
    for name, way in WAYS.items():
        for ending in way.endings:
            record_way(root / f"{name}-{ending}", way, ending)
    shutil.copytree(checkout / "examples", root / "examples")
    pages = sorted([checkout / "README.md", *checkout.glob("docs/*.md")])
    blocks = {page.stem: re.findall(BLOCK, page.read_text()) for page in pages}
    (root / "manual.json").write_text(json.dumps(blocks, indent=1))


def main(what, checkout, archive):
    with tempfile.TemporaryDirectory() as root, tempfile.TemporaryDirectory() as home:
        os.environ.update(
            PYTHONPATH=checkout,
            PYTHONDONTWRITEBYTECODE="1",
            HOME=home,
            PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}",
        )
        {"strategies": strategies, "ways": ways}[what](Path(root), Path(checkout))
        with tarfile.open(archive, "w:xz") as tar:
            for path in sorted(Path(root).iterdir()):
                tar.add(path, path.name)


if __name__ == "__main__":
    main(*sys.argv[1:])
