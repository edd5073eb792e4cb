"""A user's program, for every way in. It keeps its own record of all that it does.

It runs in a folder with `scenario.json`. No epoch ever gives the same metrics twice, so a result
that mixes two attempts at it cannot pass for right.
"""

import io
import json
import math
import os
import random
import sqlite3
import sys
import time
import uuid
from contextlib import closing, contextmanager, nullcontext, redirect_stdout, suppress
from pathlib import Path

SCENARIO = json.loads(Path("scenario.json").read_text())
SIGN = 1 if SCENARIO["direction"] == "minimize" else -1


def attributes(config):
    return {"size": round(10 * config["x"]) + 1}


def name_of(config):
    """A candidate keeps this name when a resume gives it the gene y, unlike its key."""
    return f"{config['x']} {config.get('y', 'old')}"


def train(job):
    from evaluators.job import go_on_in_place, is_stopped

    traits = random.Random(f"{SCENARIO['seed']}/{name_of(job.config)}")
    in_place = traits.random() < SCENARIO["share_in_place"]
    fate = traits.choice(SCENARIO["fates"])
    fateful_epoch, peak = traits.randint(1, job.full_epochs), traits.randint(1, job.full_epochs)
    if in_place:
        go_on_in_place(job)
    call = Call(job, in_place or job.stop_or_go)
    epochs = json.loads((job.checkpoint / "epochs").read_text()) if job.checkpoint else []
    assert len(epochs) == job.epochs[0] - 1
    for epoch in job.epochs:
        call.tell("training", epoch=epoch)
        metrics = measured(job.config["x"], epoch, peak, traits.random())
        is_fateful = epoch >= fateful_epoch
        if is_fateful and fate == "raises":
            call.tell("failed", epoch=epoch)
            raise ValueError("as planned")
        if is_fateful and fate in ("nan", "inf"):
            metrics["loss"] = SIGN * float(fate)
        if is_fateful and fate in ("recall nan", "recall -inf", "recall inf"):
            metrics["recall"] = float(fate.split()[1])
        has_converged = is_fateful and fate == "converges"
        is_last = epoch == job.epochs[-1] or has_converged
        is_saved = {"always": True, "at the end": is_last, "odd": epoch % 2, "never": False}
        epochs.append({"metrics": metrics, "saved": bool(is_saved[SCENARIO["saves"]])})
        call.tell("reporting", epoch=epoch, diverged=not math.isfinite(metrics["loss"]))
        job.report(epoch, metrics)
        if in_place and is_stopped(job):
            return
        if has_converged and SCENARIO["finishes_first"]:
            job.finish()
        if epochs[-1]["saved"]:
            with job.save() as folder:
                (folder / "epochs").write_text(json.dumps(epochs))
                call.tell("saving")
            call.tell("saved")
        if has_converged:
            job.finish()
            break
    afterwards = {}
    if is_whole := has_converged or epoch == job.full_epochs:
        afterwards = {"latency": 1 - job.config["x"] + random.SystemRandom().random() / 10}
        job.report(epoch, afterwards)
    call.tell("returning", epochs=epochs, afterwards=afterwards, is_whole=is_whole)


async def train_async(job):
    train(job)


def measured(x, epoch, peak, recall):
    luck = random.SystemRandom().random
    loss = (x - 0.3) ** 2 + abs(epoch - peak) / 10 + luck() / 100
    return {"loss": SIGN * loss, "recall": recall, "energy": epoch / (1 + x) + luck() / 100}


class Call:
    """One call of the evaluator. At the scenario's moments it waits for the test to interfere."""

    def __init__(self, job, in_place):
        self._who = {"call": uuid.uuid4().hex, "key": name_of(job.config), "seed": job.seed}
        span = {"first": job.epochs[0], "last": job.epochs[-1]}
        self.tell("called", config=job.config, in_place=in_place, **span)

    def tell(self, event, **details):
        with open("record", "a") as record:
            record.write(json.dumps({**self._who, "event": event, **details}) + "\n")
        events = Path("record").read_text().count("\n")
        for number, (moment, _) in enumerate(SCENARIO["blows"]):
            if events >= moment:
                with suppress(FileExistsError):
                    os.symlink(f"{os.getpid()} {self._who['key']}", f"waiting-{number}")
                    while not os.path.exists(f"released-{number}"):
                        time.sleep(0.001)


class JobFromJson:
    stop_or_go = False

    def __init__(self, given):
        vars(self).update(given)
        self.epochs = range(given["first_epoch"], given["last_epoch"] + 1)
        self.checkpoint = given["checkpoint"] and Path(given["checkpoint"])


class CommandsJob(JobFromJson):
    def report(self, epoch, metrics):
        self.epoch = epoch
        print("@evoladder report", epoch, *(f"{n}={v}" for n, v in metrics.items()), flush=True)
        # A command is told no verdict, and would record epochs that are never heard of.
        while self.stop_or_go and epoch < self.full_epochs and not self._may_pass(epoch):
            time.sleep(0.005)

    def _may_pass(self, epoch):
        query = "SELECT * FROM trainings WHERE key = ? AND status = 'running' AND target_epoch > ?"
        with closing(sqlite3.connect("run/search.db", timeout=60)) as db:
            return db.execute(query, (self.key, epoch)).fetchall()

    @contextmanager
    def save(self):
        (folder := Path(self.save_to, str(self.epoch))).mkdir()
        yield folder
        print("@evoladder save", flush=True)

    def finish(self):
        print("@evoladder finish", flush=True)


class ShellsJob(JobFromJson):
    def report(self, epoch, metrics):
        self.words += [f"{name}@{epoch}={value}" for name, value in metrics.items()]

    def save(self):
        return nullcontext(Path(self.save_to))

    def finish(self):
        self.flags = ["--converged"]


def from_a_shell():
    from evo.cli.main import main

    restart = ["--restart"]
    while True:
        with redirect_stdout(io.StringIO()) as answer:
            status = main(["ask", "run", "--config", "search.toml", *restart])
        if status or (given := json.loads(answer.getvalue()))["done"]:
            sys.exit(status)
        job, restart = ShellsJob(given | {"words": [], "flags": []}), []
        try:
            train(job)
        except ValueError as error:
            job.words, job.flags = [], ["--error", str(error)]
        if status := main(["tell", "run", job.job, *job.words, *job.flags]):
            sys.exit(status)


def from_python(way, space):
    import evaluators
    import evo

    settings = SCENARIO["search"] | {"dir": "run", "progress": False}
    settings |= {"constraints": SCENARIO["constraints"], "attributes": attributes}
    if way != "study":
        evo.search(space, train_async if way == "async" else train, **settings)
        return
    with evo.Study(space, **settings) as study:
        while not study.done:
            job = study.ask()
            try:
                with suppress(evaluators.Stopped):
                    train(job)
            except Exception as error:
                study.tell(job, error=error)
            else:
                study.tell(job)


if __name__ == "__main__":
    if SCENARIO["way"] == "command":
        train(CommandsJob(json.load(sys.stdin) | {"stop_or_go": SCENARIO["stop_or_go"]}))
    elif SCENARIO["way"] == "shell":
        from_a_shell()
    else:
        from_python(SCENARIO["way"], json.load(sys.stdin))
