"""HEBO, through suggest and observe. It knows no work in flight, so it suggests in batches."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import torch
from hebo.design_space.design_space import DesignSpace
from hebo.optimizers.hebo import HEBO

from benchmarks.peers.clock import Trial
from benchmarks.peers.problem import Failures, Locator, Params, Problem
from benchmarks.protocol import WORKERS

MODEL = {"lr": 0.01, "noise_lb": 8e-4, "pred_likeli": False, "optimizer": "adam"}
"""Its defaults but for the optimizer. Its own, pSGLD, adds noise that grows as a gradient vanishes.
On a gene with many ties that takes the length scale to zero, and the model to NaN."""


def hebo(problem: Problem, halving: None, seed: int) -> Callable[[], Trial]:
    np.random.seed(seed)
    torch.manual_seed(seed)
    space = DesignSpace().parse(
        [{"name": name, "type": "num", "lb": 0, "ub": 1} for name in problem.domains]
    )
    optimizer = HEBO(space, rand_sample=WORKERS + 1, model_config=MODEL, scramble_seed=seed)
    locator, failures = Locator(problem, seed), Failures()
    batch: list[Params] = []

    def new_trial() -> Trial:
        if not batch:
            batch.extend(optimizer.suggest(WORKERS).to_dict("records"))
        row = locator.nearest_untried(batch.pop(0))
        loss = failures.as_worst((yield row, problem.full_epochs))
        optimizer.observe(pd.DataFrame([problem.rows[row]]), np.array([[loss]]))

    return new_trial
