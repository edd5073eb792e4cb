"""The search that is killed, and the three ways to drive it."""

EPOCHS = 9
CONFIG = f"""
[search]
metric = "loss"
direction = "minimize"
epochs = {EPOCHS}
workers = 2
retries = 1000
checkpoint_limit = "200kB"
[space.genes]
x = {{ low = 0.0, high = 1.0 }}
[evaluator]
function = "train.py:train"
"""
# The weights depend on the candidate and on every epoch before, so a wrong checkpoint shows.
EVALUATOR = """
import hashlib, os, subprocess, time
if "ASKED" not in os.environ:
    helper = subprocess.Popen(["sleep", "3600"], start_new_session=True)
def train(job):
    with open("starts", "a") as starts:
        print(os.getpid(), job.epochs.start, job.epochs.stop - 1, job.key, file=starts)
    weights = (job.checkpoint / "weights").read_bytes() if job.checkpoint else job.key.encode()
    for epoch in job.epochs:
        time.sleep(0.01)
        weights = hashlib.sha256(weights).digest() * 32
        job.report(epoch, loss=job.config["x"] + 1 / epoch, witness=int.from_bytes(weights[:4]))
        with job.save() as folder:
            (folder / "weights").write_bytes(weights)
"""
# Each keeps two jobs out, and notes a job once `tell` has returned.
STUDY = """
import os, tomllib, evo
os.environ["ASKED"] = "1"
from train import train
config = tomllib.load(open("search.toml", "rb"))
with evo.Study(config["space"], dir="run", **config["search"]) as study:
    while True:
        for job in reversed([job for job in (study.ask(), study.ask()) if job]):
            train(job)
            study.tell(job)
            with open("told", "a") as told:
                print(job.epochs[-1], job.key, file=told)
"""
SHELL = """
import contextlib, io, json, os, pathlib, types
from evo.cli.main import main
os.environ["ASKED"] = "1"
from train import train
def evoladder(*words):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        assert main(words) == 0
    return json.loads(out.getvalue() or "null")
def run(asked):
    results = []
    train(types.SimpleNamespace(
        key=asked["key"], config=asked["config"],
        epochs=range(asked["first_epoch"], asked["last_epoch"] + 1),
        checkpoint=asked["checkpoint"] and pathlib.Path(asked["checkpoint"]),
        report=lambda at, **metrics: results.extend(f"{k}@{at}={v}" for k, v in metrics.items()),
        save=lambda: contextlib.nullcontext(pathlib.Path(asked["save_to"])),
    ))
    evoladder("tell", "run", asked["job"], *results)
    with open("told", "a") as told:
        print(asked["last_epoch"], asked["key"], file=told)
held = evoladder("ask", "run", "--config", "search.toml", "--restart")
while True:
    held, asked = evoladder("ask", "run"), held
    if asked["job"]:
        run(asked)
"""
FILES = {"search.toml": CONFIG, "train.py": EVALUATOR, "study.py": STUDY, "shell.py": SHELL}
FILES |= {"starts": "", "told": ""}
