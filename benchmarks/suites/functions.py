"""Test functions with one rung and one worker. They say nothing of real training.

A trace holds each improvement of the regret, at its number of trials.
"""

import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from benchmarks import markdown
from benchmarks.peers import missing, pinned_versions
from benchmarks.runs import Run, Suite, Trace, Traces, methods_in, tasks_in
from benchmarks.simulation import search_function


@dataclass(frozen=True)
class Function:
    genes: int
    regret: Callable[[np.ndarray], float]
    """It takes a point of the unit cube."""


def branin(point: np.ndarray) -> float:
    x, y = 15 * point - (5, 0)
    valley = y - 5.1 * x**2 / (4 * np.pi**2) + 5 * x / np.pi - 6
    return float(valley**2 + 10 * (1 - 1 / (8 * np.pi)) * (np.cos(x) + 1))


_DEPTHS = np.array([1.0, 1.2, 3.0, 3.2])
_STEEPNESS = np.array(
    [
        [10, 3, 17, 3.5, 1.7, 8],
        [0.05, 10, 17, 0.1, 8, 14],
        [3, 3.5, 1.7, 10, 17, 8],
        [17, 8, 0.05, 10, 0.1, 14],
    ]
)
_WELLS = 1e-4 * np.array(
    [
        [1312, 1696, 5569, 124, 8283, 5886],
        [2329, 4135, 8307, 3736, 1004, 9991],
        [2348, 1451, 3522, 2883, 3047, 6650],
        [4047, 8828, 8732, 5743, 1091, 381],
    ]
)


def hartmann(point: np.ndarray) -> float:
    return float(3.322368 - _DEPTHS @ np.exp(-(_STEEPNESS * (point - _WELLS) ** 2).sum(axis=1)))


_ROTATION = np.linalg.qr(np.random.default_rng(0).normal(size=(10, 10)))[0]
_CENTRE = np.random.default_rng(1).uniform(0.2, 0.8, 10)


def ellipsoid(point: np.ndarray) -> float:
    """Its steepest direction has a hundred times the curvature of its flattest."""
    return float(np.geomspace(1, 100, 10) @ (_ROTATION @ (point - _CENTRE)) ** 2)


FUNCTIONS = {
    "branin": Function(2, branin),
    "hartmann6": Function(6, hartmann),
    "ellipsoid10": Function(10, ellipsoid),
    "hartmann6-in-20": Function(20, lambda point: hartmann(point[2::3])),
}


def _optuna_gp(function: Function, seed: int, trials: int) -> list[float]:
    import optuna

    def objective(trial: optuna.Trial) -> float:
        point = [trial.suggest_float(f"x{index}", 0, 1) for index in range(function.genes)]
        return function.regret(np.array(point))

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        sampler = optuna.samplers.GPSampler(seed=seed, deterministic_objective=True)
        study = optuna.create_study(sampler=sampler)
        study.optimize(objective, trials)
    return [trial.value for trial in study.trials]


def _cma_es(function: Function, seed: int, trials: int) -> list[float]:
    import cma

    options = {"bounds": [0, 1], "seed": seed + 1, "verbose": -9}
    strategy, regrets = cma.CMAEvolutionStrategy([0.5] * function.genes, 0.2, options), []
    while len(regrets) < trials:
        points = strategy.ask()
        regrets += map(function.regret, points)
        strategy.tell(points, regrets[-len(points) :])
    return regrets[:trials]


_PEERS = {"optuna-gp": ("optuna", _optuna_gp), "cma-es": ("cma", _cma_es)}


class Smooth(Suite):
    tasks = tuple(FUNCTIONS)
    peers = ("optuna-gp",)
    seeds = range(10)
    trials: ClassVar[tuple[int, ...]] = (60,)
    """Regrets are read after these numbers of trials."""

    def function(self, run: Run) -> Function:
        return FUNCTIONS[run.task]

    def setting(self, peer: str, task: str) -> str:
        return pinned_versions()[_PEERS[peer][0]]

    def missing_library(self, run: Run) -> str | None:
        return missing(_PEERS[run.method][0]) if self.is_peer(run.method) else None

    def search(self, run: Run) -> Trace:
        function, trials, started = self.function(run), self.trials[-1], time.process_time()
        if self.is_peer(run.method):
            regrets = _PEERS[run.method][1](function, run.seed, trials)
            seconds = time.process_time() - started
            return Trace(range(1, trials + 1), regrets, seconds, trials).improvements()
        genes = {f"x{index}": {"low": 0.0, "high": 1.0} for index in range(function.genes)}

        def curve(config, epochs):
            return [function.regret(np.array([config[name] for name in genes]))]

        return search_function(run.method, run.seed, genes, curve, trials, workers=1)

    def report(self, traces: Traces) -> Iterator[str]:
        def cell(method: str, task: str) -> str:
            runs = traces.get((method, task), {}).values()
            medians = (statistics.median(run.best_at(n) for run in runs) for n in self.trials)
            return f"{' / '.join(f'{m:.3g}' for m in medians)} ({len(runs)})" if runs else ""

        methods = methods_in(traces)
        rows = [[task, *(cell(method, task) for method in methods)] for task in tasks_in(traces)]
        yield f"The median regret after {' / '.join(map(str, self.trials))} trials (seeds):"
        yield markdown.table(["function", *methods], rows)


class Bbob(Smooth):
    """These are four of BBOB's functions in 15 dimensions. Each seed takes another instance."""

    tasks = ("f6", "f8", "f10", "f15")
    set_aside = ("f8",)
    peers = ("cma-es",)
    seeds = range(3)
    trials = (300, 1000)

    def missing_library(self, run: Run) -> str | None:
        return missing("coco-experiment") or super().missing_library(run)

    def function(self, run: Run) -> Function:
        import cocoex

        problem = cocoex.BareProblem("bbob", int(run.task[1:]), 15, 1 + run.seed)
        return Function(15, lambda point: problem(10 * point - 5) - problem.best_value())
