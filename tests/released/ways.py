"""A small project for each way into a search, which `record.py` runs with a release.

The archive keeps its own copy of each, so an edit here changes only later recordings.
"""

import csv
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

RUN = ("-m", "evo", "run", "search.toml", "--dir", "run")
SCRIPT = ("search.py",)


@dataclass(frozen=True)
class Way:
    files: dict[str, str]
    command: tuple[str, ...] = RUN
    """The arguments of Python that start the search, and that resume it."""
    data: Callable[[Path], None] | None = None
    before: tuple[str, ...] = ()
    """Those of a command that comes first, once."""
    exports: bool = False
    """Whether `evoladder model` can export its best."""
    endings: tuple[str, ...] = ("finished", "killed")


def config(search, genes, evaluator, metric='metric = "loss"\ndirection = "minimize"'):
    space = genes and f"[space.genes]\n{genes}\n"
    return f"[search]\n{metric}\nworkers = 1\nbudget = 4\n{search}\n{space}{evaluator}\n"


GENES = "lr = { low = 1e-4, high = 1e-1, log = true }\nwidth = { choices = [8, 16, 32] }"
SPACE = '{"lr": {"low": 1e-4, "high": 1e-1, "log": True}, "width": {"choices": [8, 16, 32]}}'
FUNCTION = '[evaluator]\nfunction = "train.py:train"'
CURVE = """\
import math
import time

OPTIMUM = -2.5


def loss_at(config, epoch):
    time.sleep(0.02)
    return abs(math.log10(config["lr"]) - OPTIMUM) + 8 / config["width"] + 1 / epoch
"""
SAVING = """\
from curve import loss_at


def train(job):
    done = int((job.checkpoint / "epochs").read_text()) if job.checkpoint else 0
    assert job.epochs[0] == done + 1
    for epoch in job.epochs:
        loss, width = loss_at(job.config, epoch), job.config["width"]
        job.report(epoch, METRICS)
        with job.save() as folder:
            (folder / "epochs").write_text(str(epoch))
"""


def saving(metrics="loss=loss, size=width"):
    return {"curve.py": CURVE, "train.py": SAVING.replace("METRICS", metrics)}


FROM_A_SCRIPT = f"""\
import evo
from curve import loss_at

SCALE = {{"loss": 2.0}}


def train(job):
    for epoch in job.epochs:
        job.report(epoch, loss=SCALE["loss"] * loss_at(job.config, epoch))
        job.note(last=epoch)


evo.search(
    {SPACE},
    train,
    proxies=lambda job: {{"width": job.config["width"]}},
    metric="loss", direction="minimize", epochs=9, budget=4, workers=2, dir="run",
)
"""
STOP_OR_GO = """\
from curve import loss_at


def train(job):
    for epoch in range(1, 10):
        job.report(epoch, loss=loss_at(job.config, epoch))
"""
OPTUNA = """\
import optuna
from curve import loss_at

import evaluators
import evo


def objective(trial):
    config = {"lr": trial.suggest_float("lr", 1e-4, 1e-1, log=True), "width": 8}
    if trial.suggest_categorical("wide", [True, False]):
        config["width"] = trial.suggest_int("width", 16, 64)
    trial.set_user_attr("width", config["width"])
    for step in range(9):
        loss = loss_at(config, step + 1)
        trial.report(loss, step)
        if trial.should_prune():
            raise optuna.TrialPruned
    return loss


evo.search(
    None, evaluators.from_optuna(objective), direction="minimize", budget=4, workers=1, dir="run"
)
"""
UNEDITED = """\
import argparse
from pathlib import Path

from curve import loss_at

parser = argparse.ArgumentParser()
for name, kind in {"lr": float, "width": int, "epochs": int, "out": Path}.items():
    parser.add_argument(f"--{name}", type=kind)
args = parser.parse_args()
for epoch in range(1, args.epochs + 1):
    print("validation loss", loss_at(vars(args), epoch))
(args.out / "weights").write_text(str(epoch))
"""
COMMAND = """[evaluator]
command = [
    "python", "train.py", "--lr", "{lr}", "--width", "{width}", "--epochs", "{epochs}",
    "--out", "{out}",
]
patterns = { loss = 'validation loss (\\S+)' }"""
STUDY = f"""\
import evo
from train import train

space = {SPACE}
with evo.Study(space, metric="loss", direction="minimize", epochs=9, budget=4, dir="run") as study:
    while not study.done:
        job = study.ask()
        train(job)
        study.tell(job)
"""
# It first tells the job that it left out the last time, and leaves another out.
ASKING = """\
import json
import subprocess
import sys
from pathlib import Path

from curve import loss_at

OUT = Path("out.json")


def evoladder(*words):
    return subprocess.check_output([sys.executable, "-m", "evo", *words], text=True)


def ask():
    return json.loads(evoladder("ask", "run", "--config", "search.toml"))


def tell(job):
    Path("run", job["save_to"].rpartition("/run/")[2], "epochs").write_text(str(job["last_epoch"]))
    evoladder("tell", "run", job["job"], f"loss={loss_at(job['config'], job['last_epoch'])}")


if OUT.exists():
    job = json.loads(OUT.read_text())
    while not job["done"]:
        tell(job)
        job = ask()
else:
    for _ in range(3):
        tell(ask())
    OUT.write_text(json.dumps(ask()))
"""
LIGHTGBM = """\
import time

import lightgbm as lgb
import numpy as np

from evaluators import hooked

x = np.random.RandomState(0).rand(300, 3)
y = x[:, 0] * x[:, 1] + x[:, 2]
data = {"train_set": lgb.Dataset(x[:200], y[:200]), "valid_sets": [lgb.Dataset(x[200:], y[200:])]}


def train(job):
    params = {"learning_rate": job.config["lr"], "num_leaves": 4, "verbosity": -1, "n_jobs": 1}
    slowly = [lambda env: time.sleep(0.02)]
    hooked(job, lgb.train)(params, num_boost_round=9, callbacks=slowly, **data)
"""
SCIKIT = """\
import json
from pathlib import Path

import numpy as np
from scipy.stats import loguniform, norm
from sklearn.ensemble import GradientBoostingRegressor

from evo import LadderSearchCV

x = np.random.RandomState(0).rand(200, 3)
search = LadderSearchCV(
    GradientBoostingRegressor(n_estimators=27, random_state=0),
    {"learning_rate": loguniform(0.01, 1), "alpha": norm(0.5, 0.1), "max_depth": [1, 2]},
    resource="n_estimators", scoring="neg_mean_squared_error", budget=4, cv=2, dir="run",
)
search.fit(x, x[:, 0] * x[:, 1] + x[:, 2])
rows = zip(search.cv_results_["params"], search.cv_results_["mean_test_score"])
Path("cv_results.json").write_text(json.dumps(list(rows)))
"""
SCIKIT_SHARES = """\
import json
from pathlib import Path

import numpy as np
from scipy.stats import expon
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from evo import LadderSearchCV

x = np.random.RandomState(0).rand(600, 3)
search = LadderSearchCV(
    make_pipeline(PCA(), SVC()),
    [{"svc__C": expon(), "pca": [PCA(2), "passthrough"]}, {"svc__kernel": ["linear", "poly"]}],
    budget=4, cv=2, dir="run",
)
search.fit(x, x[:, 0] * x[:, 1] > x[:, 2] / 2)
rows = zip(map(str, search.cv_results_["params"]), search.cv_results_["mean_test_score"])
Path("cv_results.json").write_text(json.dumps(list(rows)))
"""
MODEL = """\
from torch import nn


def build(config):
    width = config["width"]
    return nn.Sequential(nn.Flatten(), nn.Linear(192, width), nn.ReLU(), nn.Linear(width, 2))
"""
TRAINER = '[evaluator]\nmodel = "model.py:build"\nimage_size = 8\nbatch_size = 4\nproxies = []\n'
TRAINER_GENES = "lr = { low = 1e-3, high = 1e-1, log = true }\nwidth = { choices = [2, 3] }"


def draw(folder, contrast=120):
    """Noisy grey pictures with a bright row or a bright column, and some for `predict`."""
    random = np.random.RandomState(0)
    for part, count in (("photos", 40), ("new", 2)):
        for kind in ("row", "column"):
            (folder / part / kind).mkdir(parents=True)
            for number in range(count):
                pixels = random.randint(0, 4, (8, 8)) * 30
                pixels[random.randint(8)] += contrast
                picture = Image.fromarray((pixels if kind == "row" else pixels.T).astype("uint8"))
                picture.save(folder / part / kind / f"{kind}{number}.png")


def draw_and_list(folder):
    draw(folder)
    with (folder / "labels.csv").open("w") as file:
        writer = csv.writer(file)
        writer.writerow(["file", "batch", "mean", "spread"])
        for number, path in enumerate(sorted((folder / "photos").glob("*/*.png"))):
            pixels = np.asarray(Image.open(path))
            numbers = (round(value, 3) for value in (pixels.mean(), pixels.mean(0).std()))
            writer.writerow([path.relative_to(folder), f"b{number % 10}", *numbers])


WAYS = {
    "config": Way(saving() | {"search.toml": config("epochs = 9", GENES, FUNCTION)}),
    "python": Way({"curve.py": CURVE, "search.py": FROM_A_SCRIPT}, SCRIPT),
    "best_epoch": Way(
        saving("loss=loss + epoch / 25, size=width")
        | {
            "search.toml": config(
                'epochs = 9\nscore = "best"\nstart = [{ lr = 0.01, width = 16 }]\n'
                "[constraints]\nsize = { max = 20 }",
                GENES,
                FUNCTION,
            )
        }
    ),
    "objectives": Way(
        saving()
        | {
            "search.toml": config(
                "epochs = 9",
                GENES,
                FUNCTION,
                'objectives = { loss = "minimize", size = "minimize" }',
            )
        }
    ),
    "stop_or_go": Way(
        {
            "curve.py": CURVE,
            "train.py": STOP_OR_GO,
            "search.toml": config("epochs = 9\nstop_or_go = true", GENES, FUNCTION),
        }
    ),
    "optuna": Way({"curve.py": CURVE, "search.py": OPTUNA}, SCRIPT),
    "unedited": Way(
        {
            "curve.py": CURVE,
            "train.py": UNEDITED,
            "search.toml": config("epochs = 9", GENES, COMMAND),
        }
    ),
    "study": Way(saving() | {"search.py": STUDY}, SCRIPT),
    "asking": Way(
        {
            "curve.py": CURVE,
            "search.py": ASKING,
            "search.toml": config('epochs = 3\nstrategy = "random"', GENES, ""),
        },
        SCRIPT,
        endings=("waiting",),
    ),
    "lightgbm": Way(
        {
            "train.py": LIGHTGBM,
            "search.toml": config(
                "epochs = 9",
                "lr = { low = 0.01, high = 1.0, log = true }",
                FUNCTION,
                'metric = "valid_0_l2"\ndirection = "minimize"',
            ),
        }
    ),
    "scikit": Way({"search.py": SCIKIT}, SCRIPT),
    "scikit_shares": Way({"search.py": SCIKIT_SHARES}, SCRIPT),
    "warm": Way(
        saving()
        | {
            "earlier.toml": config('epochs = 3\nstrategy = "random"', GENES, FUNCTION),
            "search.toml": config('epochs = 9\nwarm_start = ["earlier"]', GENES, FUNCTION),
        },
        before=("-m", "evo", "run", "earlier.toml", "--dir", "earlier"),
    ),
    "images": Way(
        {
            "model.py": MODEL,
            "search.toml": config(
                "epochs = 9",
                TRAINER_GENES,
                TRAINER + 'data = "photos"',
                'metric = "val_loss"\ndirection = "minimize"',
            ),
        },
        data=draw,
        exports=True,
    ),
    "csv": Way(
        {
            "model.py": MODEL,
            "search.toml": config(
                "epochs = 9",
                TRAINER_GENES,
                TRAINER + 'data = "labels.csv"\ntask = "regression"\n'
                'target = ["mean", "spread"]\ngroups = "batch"',
                'metric = "val_rmse"\ndirection = "minimize"',
            ),
        },
        data=draw_and_list,
        exports=True,
    ),
    "fit": Way(
        {},
        (
            *("-m", "evo", "fit", "photos", "--out", "model", "--dir", "run"),
            *("--time", "20s", "--from-scratch", "--max-params", "3k"),
        ),
        data=lambda folder: draw(folder, contrast=20),  # on easy data it would end at once
    ),
}
