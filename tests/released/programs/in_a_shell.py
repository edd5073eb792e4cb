"""Commands written for the release of format 1. They are never edited to suit a later one."""

import csv
import io
import json
import pickle
import sys
from contextlib import redirect_stdout
from importlib.metadata import entry_points
from pathlib import Path

import torch

import evaluators

STATUS = "best budget clock_s direction message metric rungs spent start state strategy trainings"
EXPORT = """attempt cause config converged cost error finished_s from_epoch job key reasons
    replicate seed started_s status target_epoch to_epoch value worker"""
HEAD = '[search]\ndirection = "maximize"\nstrategy = "random"\nworkers = 1\nbudget = 1\n'
(main,) = entry_points(group="console_scripts", name="evoladder")


def evoladder(line):
    with redirect_stdout(io.StringIO()) as out:
        assert main.load()(line.split()) == 0, line
    return out.getvalue()


evoladder("init mine")
evoladder("check mine/search.toml")
evoladder("run mine/search.toml --dir a --strategy rea --seed 1 --budget 1 --time 9m --workers 1")
evoladder("resume a --budget 2 --time 9m --workers 1")
assert {*STATUS.split(), "workers"} <= set(json.loads(evoladder("status a --json")))
assert set(EXPORT.split()) <= set(json.loads(evoladder("export a --format json"))[0])
assert next(csv.DictReader(io.StringIO(evoladder("export a"))))["status"] == "done"
evoladder("confirm a --top 1 --seeds 1")
evoladder("report a --out a.html")
assert "SearchSettings" in evoladder("schema") and "[search]" in evoladder("schema --markdown")

Path("extra.py").write_text("def numbers(_):\n    return {'n': 1}\ndef one(job):\n    return 1\n")
Path("command.toml").write_text(
    f"""{HEAD}[space.genes]\nx = {{ low = 0.0, high = 1.0 }}\n[evaluator]
command = ["{sys.executable}", "-c", "print('@evoladder report 1 value=2')"]
proxies = "extra.py:numbers"\nattributes = "extra.py:numbers"\n"""
)
assert "value 2" in evoladder("run command.toml")

Path("function.toml").write_text(
    f"""{HEAD}[space]\nname = "nb201"\n[evaluator]\nfunction = "extra.py:one"\n"""
)
assert "value 1" in evoladder("run function.toml")

Path("t.csv").write_text("gene:x,value@1,seconds@1\n1,0.5,1\n2,0.7,1\n")
Path("table.toml").write_text(f'{HEAD}[evaluator]\ntable = "t.csv"\nresumable = false\n')
assert "value 0.7" in evoladder("run table.toml --budget 2")
flags = "--out o.csv --dataset cifar10 --schedule 200 --seed 1 --join t.csv"
Path("other.pickle").write_bytes(pickle.dumps([]))
assert main.load()(f"import nats other.pickle {flags}".split()) == 2  # it returns: no bad flag

Path("model.py").write_text(
    "from torch import nn\ndef build(config):\n"
    "    return nn.Sequential(nn.Flatten(), nn.Linear(64, 10))\n"
)
Path("images.toml").write_text(
    f"""{HEAD}metric = "val_acc"\nepochs = 1\n[space.genes]\nx = {{ choices = [1, 2] }}\n[evaluator]
data = "digits"\ndata_dir = "data"\nmodel = "model.py:build"\nimage_size = 8\nvalidation = 0.25
split_seed = 1\nsubset = 200\noptimizer = "adamw"\nlr = 0.01\nweight_decay = 0\nbatch_size = 50
label_smoothing = 0.1\nflip = false\nshift = 0\nproxies = []\nprecision = "auto"\n"""
)
evoladder("run images.toml")
evoladder("model runs/images --out exported --epochs 1 --onnx")
assert list(Path("exported").glob("*.onnx"))
Path("cells.toml").write_text(
    f"""{HEAD}metric = "val_acc"\n[space]\nname = "nb201"
[evaluator]\ndata = "digits"\nsubset = 100\nwidth = 4\ndepth = 1\n"""
)
evoladder("check cells.toml")

scores = evaluators.zero_cost_scores(
    model=torch.nn.Linear(4, 2),
    inputs=torch.ones(8, 4),
    targets=torch.zeros(8, dtype=torch.long),
    loss=torch.nn.functional.cross_entropy,
    names=["params"],
    seed=0,
)
assert list(scores) == ["params"]
