"""A made-up network under a limit on its size. It shows how a limit is searched, and no more.

Each of 18 layers keeps a share of its width, and loses the more the narrower it is. A trace holds
each improvement of the loss over the least that the limit allows, at its cost in full trainings.
"""

import statistics
import time
from collections.abc import Iterator

import numpy as np
from scipy import optimize

import evo
from benchmarks import markdown
from benchmarks.runs import Run, Suite, Trace, Traces, methods_in, scratch_folder, tasks_in
from benchmarks.simulation import variant_of

LAYERS, BUDGET, EPOCHS = 18, 50, 9
GENES = {f"layer{number}": {"low": 0.1, "high": 1.0} for number in range(LAYERS)}


class Network:
    def __init__(self, seed: int) -> None:
        self._sizes, self._needs = np.random.default_rng(seed).lognormal(0, 0.7, (2, LAYERS))

    def size(self, widths: np.ndarray) -> float:
        return float(self._sizes @ (widths * np.roll(widths, 1)) / self._sizes.sum())

    def loss(self, widths: np.ndarray) -> float:
        return float(self._needs @ (1 / widths - 1) / self._needs.sum())

    def least_loss(self, limit: float) -> float:
        within = {"type": "ineq", "fun": lambda widths: limit - self.size(widths)}
        start, bounds = np.full(LAYERS, limit**0.5), [(0.1, 1)] * LAYERS
        return float(optimize.minimize(self.loss, start, bounds=bounds, constraints=within).fun)


class Limits(Suite):
    tasks = ("0.1", "0.25", "0.5")
    methods = ("ladder", "ladder:uses_limits=false", "even")
    other_methods = ("rea",)
    seeds = range(3)

    def search(self, run: Run) -> Trace:
        network, limit, started = Network(run.seed), float(run.task), time.process_time()
        least = network.least_loss(limit)
        if run.method == "even":
            return Trace([1], [network.loss(np.full(LAYERS, limit**0.5)) / least])

        def widths(config):
            return np.array([config[name] for name in GENES])

        def train(job):
            for epoch in job.epochs:
                job.report(epoch, value=network.loss(widths(job.config)) + 1 / epoch - 1 / EPOCHS)
            with job.save():
                pass

        costs, values = [], []

        def record(event):
            if isinstance(event, evo.NewBest):
                costs.append(event.spent)
                values.append(event.value / least)

        # This poor start is feasible: its first half is wide, and its second as narrow as can be.
        start = {name: limit**0.5 if n < LAYERS / 2 else 0.1 for n, name in enumerate(GENES)}
        with scratch_folder() as folder:
            evo.search(
                GENES,
                train,
                attributes=lambda config: {"size": network.size(widths(config))},
                constraints={"size": {"max": limit}},
                strategy=variant_of(run.method) or run.method,
                direction="minimize",
                epochs=EPOCHS,
                budget=BUDGET,
                start=[start],
                backend="inline",
                seed=run.seed,
                dir=folder,
                progress=False,
                callbacks=[record],
            )
        return Trace(costs, values, time.process_time() - started)

    def report(self, traces: Traces) -> Iterator[str]:
        def cell(method: str, task: str) -> str:
            runs = traces[method, task].values()
            medians = (statistics.median(run.best_at(c) for run in runs) for c in (10, BUDGET + 1))
            return " / ".join(f"{median:.2f}" for median in medians)

        methods = methods_in(traces)
        rows = [[task, *(cell(method, task) for method in methods)] for task in tasks_in(traces)]
        yield f"The median loss over the least possible, at cost 10 / {BUDGET}:"
        yield markdown.table(["share of the size allowed", *methods], rows)
