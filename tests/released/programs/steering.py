"""A program written for the release of format 3. It is never edited to suit a later one."""

import contextlib
import csv
import io
import json
from importlib.metadata import entry_points
from pathlib import Path

import evaluators
import evo

GENES = {"x": {"low": 0.0, "high": 1.0, "near": 0.25}}
USUAL = {"metric": "loss", "direction": "minimize", "epochs": 3, "progress": False}
(main,) = entry_points(group="console_scripts", name="evoladder")


def evoladder(line):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        assert main.load()(line.split()) == 0, line
    return out.getvalue()


def train(job):
    for epoch in job.reports:
        job.report(epoch, loss=abs(job.config["x"] - 0.25) + 1 / epoch, size=1 - job.config["x"])


def train_and_keep(job):
    train(job)
    job.note(every=job.report_every)
    job.attach("plot.txt")


events: list[evo.Event] = []


def watch(event):
    events.append(event)
    if isinstance(event, evo.JobEnded) and event.full:
        raise evo.StopSearch("enough")


Path("plot.txt").write_text("a plot")
how = {"backend": "inline", "budget": 9, "patience": 8, "target": 0, "callbacks": [watch]}
run = evo.search(GENES, train_and_keep, dir="kept", **USUAL, **how)
kinds = {evo.JobStarted, evo.EpochReported, evo.JobEnded, evo.NewBest, evo.SearchEnded}
assert {*map(type, events)} - {evo.Warned} == kinds and "enough" in events[-1].message
assert run.best.config == {"x": 0.25} and run.recommended.key in {*run.candidates.key}
assert hasattr(run.recommended, "deviation")
assert run.notes(run.best.key) == {"every": 1}
assert run.files(run.best.key)["plot.txt"].read_text() == "a plot"
assert {"notes", "front", "objectives"} <= set(json.loads(evoladder("status kept --json")))

study = evo.Study(GENES, dir="in-place", stop_or_go=True, budget=3, **USUAL)
study.add({"x": 0.25})
while not study.done:
    job = study.ask()
    with contextlib.suppress(evaluators.Stopped):
        train(job)
    study.tell(job)
assert study.best.config == study.run.best.config == {"x": 0.25}
study.close()

both = {"loss": "minimize", "size": "minimize"}
how = {"objectives": both, "strategy": "nsga2", "options": {"nsga2": {"population": 4}}}
run = evo.search(
    {"x": {"low": 0.3, "high": 1.0}}, train, dir="both", backend="inline", budget=3, **how
)
assert len([*csv.DictReader(io.StringIO(evoladder("export both --front")))]) == len(run.front) == 3


class Twice(evo.Strategy):
    def decide(self, turn: evo.Turn) -> evo.Action:
        assert isinstance(self.history, evo.History) and isinstance(self.problem, evo.Problem)
        if "one" not in self.models:
            return evo.Wait("for the fit") if turn.fitting else evo.Fit("one", {})
        if best := self.history.best:
            assert isinstance(best, evo.Candidate)
            return evo.Repeat(best)
        candidate = turn.enrol({"x": 0.5})
        return evo.Train(candidate, 3) if candidate.proxies else evo.Score([candidate])

    def fitter(self, fit, rng):
        return lambda: 1


how = {"strategy": Twice, "proxies": lambda job: {"p": 1}, "backend": "inline", "budget": 2}
assert [*evo.search(GENES, train, dir="twice", **USUAL, **how).jobs.replicate] == [0, 1]

HEAD = '[search]\nmetric = "loss"\ndirection = "minimize"\nworkers = 1\n'
X = "[space.genes]\nx = { low = 0.0, high = 1.0 }\n"
Path("hand.toml").write_text(f'{HEAD}epochs = 3\nbudget = 2\nstrategy = "random"\n{X}')
ask = "ask hand --config hand.toml"
evoladder(f"tell hand {json.loads(evoladder(ask))['job']} --lost")
evoladder(ask)
job = json.loads(evoladder(f"{ask} --restart"))
Path(job["save_to"], "weights").write_text("2")
evoladder(f"tell hand {job['job']} loss@1=0.5 loss@2=0.4 --converged --saved-at 2")
assert (evo.load("hand").best.checkpoint / "weights").read_text() == "2"

Path("log.sh").write_text('printf "epoch,loss\\n0,1\\n1,$1\\n" > log.csv\n')
Path("rule.py").write_text("def valid(config):\n    return config['x'] > 0.1\n")
Path("script.toml").write_text(
    f"""{HEAD}epochs = 2\nbudget = 1\n[space]\nvalid = "rule.py:valid"\n{X}[evaluator]
command = ["sh", "{{here}}/log.sh", "{{x}}"]\ncwd = "{{out}}"\nmetrics_file = "{{out}}/log.csv"
counter = "epoch"\ncounts_from = 0\n"""
)
evoladder("run script.toml --fresh --warm-start kept")
best = evo.load("runs/script").best
assert abs(best.value - best.config["x"]) < 1e-9 and best.value > 0.1
