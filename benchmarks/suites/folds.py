"""Cross-validation of LightGBM on real tables, in one process and on one thread.

A trace holds each improvement of the mean loss over all the folds, at its CPU seconds.
"""

import functools
import logging
import math
import time
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import markdown
from benchmarks.continuous import Config, suggest
from benchmarks.peers import missing, pinned_versions
from benchmarks.runs import Run, Suite, Trace, Traces, scratch_folder, tasks_in
from benchmarks.suites.live import median_by, seconds_to

FOLDS, SECONDS, MOST_ROWS = 5, 20, 5000
GENES = {
    "n_estimators": {"low": 10, "high": 300, "log": True},
    "learning_rate": {"low": 0.01, "high": 0.5, "log": True},
    "num_leaves": {"low": 4, "high": 128, "log": True},
    "min_child_samples": {"low": 2, "high": 100, "log": True},
    "colsample_bytree": {"low": 0.2, "high": 1.0},
    "max_bin": {"low": 15, "high": 255, "log": True},
    "reg_alpha": {"low": 0.001, "high": 10.0, "log": True},
    "reg_lambda": {"low": 0.001, "high": 100.0, "log": True},
}
LIBRARIES = {"optuna-pruned": "optuna", "blend-search": "FLAML", "randomized-cv": ""}


@functools.cache
def read_table(file: Path) -> tuple[np.ndarray, np.ndarray]:
    """Shuffle the rows and number the categories. A numeric target is taken as its logarithm."""
    frame = pd.read_csv(file).sample(frac=1, random_state=0).head(MOST_ROWS)
    for name in frame.select_dtypes(exclude="number"):
        frame[name] = frame[name].factorize()[0]
    x, y = frame.iloc[:, :-1].to_numpy(np.float32), frame.iloc[:, -1].to_numpy()
    return x, y if y.max() == 1 else np.log(y)


class Task:
    """This logs the fits of any method alike, so that a candidate counts once it has all folds."""

    def __init__(self, file: Path) -> None:
        import lightgbm
        from sklearn.metrics import get_scorer
        from sklearn.model_selection import KFold

        self.x, self.y = read_table(file)
        is_binary = self.y.max() == 1
        self.kind = lightgbm.LGBMClassifier if is_binary else lightgbm.LGBMRegressor
        self.splits = list(KFold(FOLDS).split(self.x))
        self._scorer = get_scorer("neg_log_loss" if is_binary else "neg_mean_squared_error")
        self._losses: dict[str, dict[bytes, float]] = {}
        self.costs, self.values, self._began = [], [], time.process_time()

    @property
    def seconds(self) -> float:
        return time.process_time() - self._began

    def model(self, config: Config):
        return self.kind(**config, n_jobs=1, verbose=-1, random_state=0)

    def score(self, model, x: np.ndarray, y: np.ndarray) -> float:
        losses = self._losses.setdefault(repr(model.get_params()), {})
        losses[y.tobytes()] = loss = -self._scorer(model, x, y)
        if len(losses) == FOLDS:
            self.costs.append(self.seconds)
            self.values.append(float(np.mean([*losses.values()])))
        return -loss

    def loss(self, config: Config, fold: int) -> float:
        training, held_out = self.splits[fold]
        model = self.model(config).fit(self.x[training], self.y[training])
        return -self.score(model, self.x[held_out], self.y[held_out])

    def trace(self) -> Trace:
        return Trace(self.costs, self.values, SECONDS, len(self._losses)).improvements()


def _ladder(task: Task, seed: int) -> None:
    import evo

    def train(job):
        for fold in job.folds:
            job.report_fold(fold, value=task.loss(job.config, fold))

    settings = {"backend": "inline", "progress": False, "direction": "minimize", "seed": seed}
    with scratch_folder() as folder:
        evo.search(GENES, train, folds=FOLDS, time=SECONDS, dir=folder, **settings)


def _optuna(task: Task, seed: int) -> None:
    import optuna

    def objective(trial):
        config, losses = suggest(trial, GENES), []
        for fold in range(FOLDS):
            losses.append(task.loss(config, fold))
            trial.report(np.mean(losses), fold + 1)
            if fold < FOLDS - 1 and trial.should_prune():
                raise optuna.TrialPruned
        return np.mean(losses)

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler, pruner = optuna.samplers.TPESampler(seed=seed), optuna.pruners.MedianPruner()
    optuna.create_study(sampler=sampler, pruner=pruner).optimize(objective, timeout=SECONDS)


def _blend_search(task: Task, seed: int) -> None:
    from flaml import BlendSearch, tune

    def domain(gene):
        if isinstance(gene["low"], int):
            return tune.lograndint(gene["low"], gene["high"] + 1)
        return (tune.loguniform if gene.get("log") else tune.uniform)(gene["low"], gene["high"])

    def evaluate(config):
        return {"loss": np.mean([task.loss(config, fold) for fold in range(FOLDS)])}

    logging.getLogger("flaml").setLevel(logging.ERROR)
    space = {name: domain(gene) for name, gene in GENES.items()}
    cheap = {name: GENES[name]["low"] for name in ("n_estimators", "num_leaves")}
    limits = {"metric": "loss", "mode": "min", "time_budget_s": SECONDS, "num_samples": -1}
    searcher = BlendSearch(space=space, low_cost_partial_config=cheap, seed=seed, **limits)
    tune.run(evaluate, search_alg=searcher, verbose=0, **limits)


def _ladder_cv(task: Task, seed: int) -> None:
    from evo import LadderSearchCV

    settings = {"scoring": task.score, "cv": task.splits, "refit": False, "random_state": seed}
    search = LadderSearchCV(task.model({}), GENES, budget=None, time=SECONDS / 2, **settings)
    search.fit(task.x, task.y)


def _randomized_cv(task: Task, seed: int) -> None:
    from sklearn.model_selection import RandomizedSearchCV

    from benchmarks.continuous import config_at

    rng, settings = np.random.default_rng(seed), {"scoring": task.score, "refit": False}
    while task.seconds < SECONDS:  # It has no time limit of its own.
        grid = {name: [v] for name, v in config_at(GENES, rng.random(len(GENES))).items()}
        search = RandomizedSearchCV(task.model({}), grid, n_iter=1, cv=task.splits, **settings)
        search.fit(task.x, task.y)


SEARCHES = {
    "ladder": _ladder,
    "ladder-cv": _ladder_cv,
    "optuna-pruned": _optuna,
    "blend-search": _blend_search,
    "randomized-cv": _randomized_cv,
}
RIVALS = {"ladder": ("optuna-pruned", "blend-search"), "ladder-cv": ("randomized-cv",)}
SHARES = {"ladder": 1 / 2, "ladder-cv": 1 / 4}
"""Each method of ours is to match its best rival's last loss in this share of the time."""


class Folds(Suite):
    tasks = ("cells", "ames", "bikeshare", "diamonds")
    set_aside = tasks
    methods = tuple(RIVALS)
    peers = tuple(LIBRARIES)
    seeds = range(2)

    def files(self, task: str) -> Sequence[Path]:
        return [self.options.data / "data" / f"{task}.csv.gz"]

    def setting(self, peer: str, task: str) -> str:
        return pinned_versions().get(LIBRARIES[peer], "")

    def missing_library(self, run: Run) -> str | None:
        library = LIBRARIES.get(run.method)
        return missing(library) if library else None

    def search(self, run: Run) -> Trace:
        # Each library has been imported before its clock starts.
        import evo.scikit.search  # noqa: F401

        for module in {"optuna-pruned": ["optuna"], "blend-search": ["flaml"]}.get(run.method, ()):
            __import__(module)
        with warnings.catch_warnings(action="ignore"):
            SEARCHES[run.method](task := Task(*self.files(run.task)), run.seed)
        return task.trace()

    def report(self, traces: Traces) -> Iterator[str]:
        rows = []
        for method, rivals in RIVALS.items():
            for task in tasks_in(traces):
                if not all((name, task) in traces for name in (method, *rivals)):
                    continue
                own = traces[method, task].values()
                ends = {name: median_by(traces[name, task].values(), SECONDS) for name in rivals}
                target, allowed = min(ends.values()), SHARES[method] * SECONDS
                reached = seconds_to(own, target)
                horizon = SECONDS if method == "ladder" else SECONDS / 2
                rows.append(
                    [
                        f"{method} ({len(own)})",
                        task,
                        f"{median_by(own, allowed):.4g} / {median_by(own, math.inf):.4g}",
                        ", ".join(f"{name} {loss:.4g}" for name, loss in ends.items()),
                        markdown.bold_if(reached > allowed, markdown.cost(reached, horizon)),
                    ]
                )
        yield "The median best loss. Bold misses its target."
        header = ["method (seeds)", "table", "ours, at the target / the end"]
        yield markdown.table([*header, f"rivals at {SECONDS} s", "we match them at, s"], rows)
