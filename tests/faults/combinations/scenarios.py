"""Draw a search from the features that may meet in one, and run it to its end through the blows."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
from harness import EVOLADDER, Project, wait_until

from evo import InputError
from evo.session import orders
from evo.store.directory import RunDirectory

WAYS = ("config", "python", "async", "command", "study", "shell")
OBJECTIVES = (["loss"], ["loss", "energy"], ["loss", "latency"], ["loss", "size"], ["size", "loss"])
FATES = ("raises", "nan", "inf", "converges", "recall nan", "recall -inf", "recall inf")
BLOWS = ("ctrl-c", "terminate all", "kill the search", "kill the training", "kill soon after")
ORDERS = ("stop the job", "stop the job", "stop the search", "budget", "workers", "add")
NARROWER = {"x": {"low": 0.25, "high": 0.9}}
GENE = {"y": {"choices": ["old", "new"], "was": "old"}}
MOST_SECONDS = 120


def draw(seed):
    rng, way = random.Random(seed), WAYS[seed % len(WAYS)]
    direction = rng.choice(["minimize", "maximize"])
    names, epochs = rng.choice(OBJECTIVES[:1] + OBJECTIVES), rng.choice([1, 3, 4, 6, 9, 9])
    stop_or_go = way != "shell" and rng.random() < 0.3
    search = {
        "score": rng.choice(["last", "best"]),
        "epochs": epochs,
        "budget": rng.choice([4, 6, 8]),
        "seed": seed,
        "strategy": rng.choice(["ladder", "ladder", "random"]),
        "stop_or_go": stop_or_go,
        "workers": rng.randint(1, 2),
        "retries": len(BLOWS),
        "max_failures": 100,
    }
    if names[1:]:
        search["objectives"] = {name: direction if name == "loss" else "minimize" for name in names}
    else:
        search |= {"metric": "loss", "direction": direction}
    if way in ("config", "python", "command"):
        search["backend"] = rng.choice(["process", "process", "inline"])
    limits = {"recall": {"min": 0.4}, "size": {"max": 8}}
    scenario = {
        "seed": seed,
        "way": way,
        "direction": direction,
        "space": {"x": {"low": 0.0, "high": 1.0}},
        "search": search,
        "constraints": {name: limit for name, limit in limits.items() if rng.random() < 0.5},
        "stop_or_go": stop_or_go,
        "share_in_place": 0 if way in ("command", "shell") else rng.choice([0, 0, 0.5, 1]),
        "saves": rng.choice(
            ["at the end", "never"] + (way != "shell") * ["always", "always", "always", "odd"]
        ),
        "finishes_first": way != "command" and rng.random() < 0.5,
        "fates": ["ordinary"] * 5 + rng.sample(FATES, rng.randint(0, 3)),
        "blows": sorted(
            [rng.randint(1, 12 * epochs + 10), rng.choice(BLOWS)] for _ in range(rng.randint(1, 3))
        ),
    }
    # An order is given while a job waits, and a kill may follow before the search has taken it.
    for order in rng.sample(ORDERS, rng.randint(0, 3)):
        blow = [order, rng.choice(["nothing", "nothing", "kill the search", "kill soon after"])]
        scenario["blows"].append([rng.randint(1, 8 * epochs + 10), blow])
    later = rng.choice([{}, NARROWER, GENE, NARROWER | GENE])
    return scenario | {"later_space": scenario["space"] | later}


def run(scenario, folder):
    """Start the program again after each blow, in the later space, until it ends by itself.

    Returns its exit status, and the orders that were given.
    """
    shutil.copy(Path(__file__).with_name("recorded_training.py"), folder / "program.py")
    (folder / "scenario.json").write_text(json.dumps(scenario))
    blows, rng, given = dict(enumerate(scenario["blows"])), random.Random(scenario["seed"]), []
    space = scenario["space"]
    while True:
        command, space = _lay_out(scenario, space, folder), scenario["later_space"]
        with open(folder / "output", "a") as output, open(folder / "space") as genes:
            program = subprocess.Popen(
                command,
                cwd=folder,
                stdin=genes,
                stdout=output,
                stderr=output,
                start_new_session=True,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        was_hit, deadline = False, time.monotonic() + MOST_SECONDS
        try:
            while program.poll() is None:
                assert time.monotonic() < deadline, "the search hangs"
                for number in [n for n in blows if (folder / f"waiting-{n}").is_symlink()]:
                    if isinstance(blow := blows.pop(number)[1], list):
                        given += _give(blow[0], scenario, folder, number)
                        blow = blow[1]
                    _strike(blow, program, folder, number, rng)
                    was_hit = True
                time.sleep(0.015)
        finally:
            program.kill()
            program.wait()
        wait_until(lambda: not Project(folder).survivors())
        if not was_hit:
            return program.returncode, given


def _lay_out(scenario, space, folder):
    (folder / "space").write_text(json.dumps(space))
    with open(folder / "record", "a") as record:
        record.write(json.dumps({"event": "started", "space": space}) + "\n")
    evaluator = {"attributes": "program.py:attributes"}
    if scenario["way"] == "command":
        evaluator["command"] = [sys.executable, "program.py"]
    elif scenario["way"] == "config":
        evaluator["function"] = "program.py:train"
    tables = {"search": scenario["search"], "space": {"genes": space}}
    tables |= {"constraints": scenario["constraints"], "evaluator": evaluator}
    (folder / "search.toml").write_text("".join(f"{n} = {_toml(t)}\n" for n, t in tables.items()))
    if scenario["way"] in ("config", "command"):
        return [EVOLADDER, "run", "search.toml", "--dir", "run"]
    return [sys.executable, "program.py"]


def _toml(value):
    if not isinstance(value, dict):
        return json.dumps(value)
    return "{" + ", ".join(f"{name} = {_toml(item)}" for name, item in value.items()) + "}"


def _give(order, scenario, folder, number):
    """Return the order's kind and details in a list, which is empty if it was refused."""
    directory, name = RunDirectory.at(folder / "run"), _waiting(folder, number)[1]
    running = Project(folder).trainings("running")
    jobs = [row["job"] for row in running if name_of(row["config"]) == name]
    kind, details = {
        "stop the job": ("stop", next(iter(jobs), 0)),
        "stop the search": ("stop", None),
        "budget": ("set", {"budget": scenario["search"]["budget"] + 1}),
        "workers": ("set", {"workers": 3 - scenario["search"]["workers"]}),
        "add": ("add", {"x": 0.28125}),
    }[order]
    give = {"stop": orders.stop, "set": orders.set_limits, "add": orders.add}[kind]
    with suppress(InputError):
        return [(kind, details)] if give(directory, details).name else []
    return []


def name_of(config):
    return f"{config['x']} {config.get('y', 'old')}"


def _waiting(folder, number):
    """Return the process that waits for a blow, and the name of its candidate."""
    return os.readlink(folder / f"waiting-{number}").split(maxsplit=1)


def _strike(blow, program, folder, number, rng):
    released = folder / f"released-{number}"
    with suppress(psutil.Error, ProcessLookupError):
        search = psutil.Process(program.pid)
        if blow == "ctrl-c":
            os.killpg(program.pid, signal.SIGINT)
        elif blow == "terminate all":
            processes = [search, *search.children(recursive=True)]
            for process in rng.sample(processes, len(processes)):
                with suppress(psutil.Error):
                    process.terminate()
        elif blow == "kill the training":
            os.kill(int(_waiting(folder, number)[0]), signal.SIGKILL)
        elif blow != "nothing":
            if blow == "kill soon after":  # this one may find the search itself at work
                released.touch()
                time.sleep(rng.uniform(0, 0.03))
            search.kill()
    released.touch()
