"""Long searches of YAHPO Gym's surrogates, which predict trainings anywhere in a continuous space.

A trace holds each improvement of the loss at full training, at its cost in full trainings.
"""

import heapq
import itertools
import json
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from scipy import optimize

from benchmarks import markdown
from benchmarks.continuous import Genes, config_at, optuna_trials, random_trials
from benchmarks.peers import missing, pinned_versions, seed_of
from benchmarks.protocol import WORKERS
from benchmarks.runs import Run, Suite, Trace, Traces, methods_in, tasks_in
from benchmarks.simulation import search_function

COSTS = (5, 10, 25, 50, 100, 250)
OUR_HORIZON = 100
"""Our searches end here, and the peers' at the last of COSTS."""
TARGETS = {5: (5, 1.1), 10: (10, 1.1), 25: (62.5, 1.0), 50: (125, 1.0), 100: (250, 1.0)}
"""At each cost, our regret is set against the best peer's at another, with the most allowed."""
LEAST_REGRET = 0.001
SCALE = "scale"
"""This kept run holds a task's median and best loss, between which regret is measured."""
PEERS = {
    "random": (random_trials, None),
    "random-halving-3": (random_trials, 3),
    "random-halving-9": (random_trials, 9),
    "optuna-tpe": (optuna_trials, None),
    "optuna-halving-3": (optuna_trials, 3),
    "optuna-halving-9": (optuna_trials, 9),
}
"""Each peer has its driver, and the epoch from which it keeps one trial in three."""


@dataclass(frozen=True)
class Family:
    epochs: int
    choices: tuple[str, ...]
    """These are the model's categorical inputs in order. The first is the task."""
    numbers: tuple[str, ...]
    output: int
    tasks: tuple[int, ...]
    """These OpenML tasks have evenly spaced odd codes. The even codes are never used here."""


FAMILIES = {
    "lcbench": Family(
        52,
        ("OpenML_task_id",),
        (
            "epoch",
            "batch_size",
            "learning_rate",
            "momentum",
            "weight_decay",
            "num_layers",
            "max_units",
            "max_dropout",
        ),
        1,
        (126029, 167149, 167181, 167200, 168331, 168910, 189866, 189908),
    ),
    "rbv2_xgboost": Family(
        27,
        ("task_id", "booster", "num.impute.selected.cpo"),
        (
            "nrounds",
            "eta",
            "gamma",
            "lambda",
            "alpha",
            "subsample",
            "max_depth",
            "min_child_weight",
            "colsample_bytree",
            "colsample_bylevel",
            "rate_drop",
            "skip_drop",
            "trainsize",
            "repl",
        ),
        5,
        (1050, 1475, 1515, 300, 40685, 41138, 41212, 54),
    ),
}
TASKS = {name: [f"{name}-{task}" for task in family.tasks] for name, family in FAMILIES.items()}


class Surrogate:
    """One task's model, with its genes as a search's config would list them."""

    def __init__(self, task: str, data: Path) -> None:
        self._name, _, self._task = task.partition("-")
        self._family, folder = FAMILIES[self._name], data / "yahpo" / self._name
        self.epochs = self._family.epochs
        self._codes = json.loads((folder / "encoding.json").read_bytes())
        space = json.loads((folder / "config_space.json").read_bytes())
        self.genes = _genes(space, {self._family.choices[0], "epoch", "trainsize", "repl"})
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        self._model = onnxruntime.InferenceSession(folder / "model.onnx", options)

    def curve(self, config: Mapping[str, Any], epochs: Sequence[int]) -> np.ndarray:
        return self.losses([(config, epoch) for epoch in epochs])

    def losses(self, queries: Sequence[tuple[Mapping[str, Any], int]]) -> np.ndarray:
        """Predict the loss of each config at its epoch. An inactive gene is given as 0."""
        family, choices, numbers = self._family, [], []
        for config, epoch in queries:
            given = {name.replace("__", "."): value for name, value in config.items()}
            given |= {family.choices[0]: self._task, "repl": 10}
            given |= {"epoch": epoch, "trainsize": epoch / family.epochs}
            choices.append([self._codes[name][given[name]] for name in family.choices])
            numbers.append([given.get(name, 0) for name in family.numbers])
        inputs = {"x_cat": np.array(choices, np.int32), "x_cont": np.array(numbers, np.float32)}
        outputs = self._model.run(None, inputs)[0][:, family.output].astype(float)
        return 100 - outputs if self._name == "lcbench" else outputs


def _genes(space: Mapping[str, Any], fixed: set[str]) -> Genes:
    genes: dict[str, dict[str, Any]] = {}
    for gene in space["hyperparameters"]:
        if gene["name"] in fixed:
            continue
        bounds = {"low": gene.get("lower"), "high": gene.get("upper"), "log": gene.get("log")}
        is_choice = gene["type"] == "categorical"
        genes[gene["name"].replace(".", "__")] = (
            {"choices": gene["choices"]} if is_choice else bounds
        )
    for rule in space["conditions"]:
        genes[rule["child"]]["when"] = {rule["parent"]: rule.get("values") or [rule["value"]]}
    return dict(sorted(genes.items(), key=lambda item: "when" in item[1]))


open_surrogate = cache(Surrogate)


def _scale(surrogate: Surrogate) -> Trace:
    """Find the median of 4,000 random candidates, and the best of an evolution from their best."""

    def losses(points: np.ndarray) -> np.ndarray:
        return surrogate.losses(
            [(config_at(surrogate.genes, p), surrogate.epochs) for p in points.T]
        )

    started, rng = time.process_time(), np.random.default_rng(0)
    points = rng.random((4000, len(surrogate.genes)))
    sampled = losses(points.T)
    found = optimize.differential_evolution(
        losses,
        [(0, 1)] * len(surrogate.genes),
        strategy="rand1bin",
        maxiter=200,
        tol=0,
        recombination=0.9,
        init=points[np.argsort(sampled)[:100]],
        polish=False,
        rng=rng,
        vectorized=True,
        updating="deferred",
    )
    return Trace([0, 1], [np.median(sampled), found.fun], time.process_time() - started)


def peer_search(surrogate: Surrogate, method: str, seed: int, horizon: float) -> Trace:
    """Run a peer on simulated workers. A trial that goes on pays only for its new epochs."""
    started, (driver, first) = time.process_time(), PEERS[method]
    new_trial = driver(surrogate.genes, surrogate.epochs, first, seed)
    due, order, costs, values = [], itertools.count(), [], []

    def begin(now: int) -> None:
        config, epoch = next(trial := new_trial())
        heapq.heappush(due, (now + epoch, next(order), trial, config, epoch))

    for _ in range(WORKERS):
        begin(0)
    while (cost := WORKERS * due[0][0] / surrogate.epochs) <= horizon:
        now, _, trial, config, epoch = heapq.heappop(due)
        (loss,) = surrogate.curve(config, [epoch]).tolist()
        if epoch == surrogate.epochs:
            costs.append(cost)
            values.append(loss)
        try:
            _, further = trial.send(loss)
        except StopIteration:
            begin(now)
        else:
            heapq.heappush(due, (now + further - epoch, next(order), trial, config, further))
    return Trace(costs, values, time.process_time() - started, next(order))


def log_regrets(traces: Traces, method: str, tasks: Sequence[str], cost: float) -> np.ndarray:
    """Return the mean log regret over the tasks, for each seed that has run on them all."""
    by_task = []
    seeds = sorted(set.intersection(*(set(traces.get((method, task), ())) for task in tasks)))
    for task in tasks:
        median, best = traces[SCALE, task][0].values
        losses = np.array([traces[method, task][seed].best_at(cost) for seed in seeds])
        by_task.append(np.clip((losses - best) / (median - best), LEAST_REGRET, 1))
    return np.log(by_task).mean(axis=0)


class Yahpo(Suite):
    tasks = tuple(itertools.chain(*TASKS.values()))
    set_aside = tuple(task for tasks in TASKS.values() for task in tasks[1::3])
    other_methods = ("mpenas", "hotnas", "rea")
    peers = (SCALE, *PEERS)

    def files(self, task: str) -> Sequence[Path]:
        return [self.options.data / "yahpo" / task.partition("-")[0] / "model.onnx"]

    def plan(self, method: str, task: str, seeds: range) -> list[Run]:
        return super().plan(method, task, range(1) if method == SCALE else seeds)

    def setting(self, peer: str, task: str) -> str:
        return pinned_versions()["optuna"] if peer.startswith("optuna") else ""

    def missing_library(self, run: Run) -> str | None:
        return missing("optuna") if run.setting else None

    def search(self, run: Run) -> Trace:
        surrogate, seed = open_surrogate(run.task, self.options.data), seed_of(run.task, run.seed)
        if run.method == SCALE:
            return _scale(surrogate)
        if run.method in PEERS:
            return peer_search(surrogate, run.method, seed, COSTS[-1]).improvements()
        genes, epochs = surrogate.genes, surrogate.epochs
        return search_function(run.method, seed, genes, surrogate.curve, OUR_HORIZON, epochs)

    def report(self, traces: Traces) -> Iterator[str]:
        for family, all_tasks in TASKS.items():
            tasks = [task for task in tasks_in(traces) if task in all_tasks]
            aside = [task for task in tasks if task in self.set_aside]
            if not tasks:
                continue
            rows = []
            for method in methods_in(traces):
                costs = [cost for cost in COSTS if method in PEERS or cost <= OUR_HORIZON]
                if method != SCALE and (seeds := len(log_regrets(traces, method, tasks, 0))):
                    means = [np.exp(log_regrets(traces, method, tasks, c).mean()) for c in costs]
                    cells = [f"{mean:.3f}" for mean in means] + [""] * (len(COSTS) - len(costs))
                    rows.append([f"{method} ({seeds})", *cells])
            yield f"Regret on {len(tasks)} tasks of `{family}`:"
            yield markdown.table(["method (seeds)", *(f"at {cost}" for cost in COSTS)], rows)
            parts = {f"all {len(tasks)}": tasks} if aside != tasks else {}
            parts |= {f"{len(aside)} set aside": aside} if aside else {}
            rows = [
                [method, title, *cells]
                for method in methods_in(traces)
                for title, part in parts.items()
                if not self.is_peer(method) and (cells := _against_peers(traces, method, part))
            ]
            if rows:
                header = [f"{cost} over {other:g}" for cost, (other, _) in TARGETS.items()]
                yield "Ours at one cost over the best peer's at another. Bold misses its target."
                yield markdown.table(["method", "tasks", *header], rows)


def _against_peers(traces: Traces, method: str, tasks: Sequence[str]) -> list[str]:
    cells = []
    for cost, (other, most) in TARGETS.items():
        own = log_regrets(traces, method, tasks, cost)
        peers = [log_regrets(traces, peer, tasks, other) for peer in PEERS]
        means = [logs.mean() for logs in peers if len(logs)]
        if len(own) and means:
            ratio = np.exp(own.mean() - min(means))
            cells.append(markdown.bold_if(ratio > most, f"{ratio:.2f}"))
    return cells
