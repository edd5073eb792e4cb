"""How often `check` fails a sound evaluator, and how often it catches one that loses state.

    python -m benchmarks.check [--evaluators 200] [--kinds lightgbm ...]

Each evaluator has its own data and settings. LightGBM's rows need that package.
"""

import argparse
import functools
import importlib.util
import random
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks import markdown
from evaluators import Job, check_evaluator
from evaluators.errors import ContractError

EPOCHS = 9
Train = Callable[[Job], None]


def _data(number: int) -> tuple[np.ndarray, np.ndarray]:
    """400 rows to train on, and from 50 to 400 to validate on."""
    rng = np.random.default_rng(number)
    inputs = rng.normal(size=(400 + rng.choice([50, 100, 400]), 10))
    logits = inputs @ rng.normal(size=10) + inputs[:, 0] * inputs[:, 1]
    return inputs, (logits + rng.normal(size=len(inputs)) > 0).astype(float)


def descent(
    number: int, order: str, metric: str = "loss", keeps_momentum: bool = True, steps: int = 0
) -> Train:
    """Logistic regression in numpy. Its batches are drawn as `order` says."""
    (x, y), choose = _data(number), random.Random(number).choice
    rate, size = choose([0.003, 0.01, 0.03]), 400 if order == "none" else choose([25, 50, 100])
    size = 400 // steps if steps else size
    unseeded = np.random.default_rng([number, 1])

    def train(job: Job) -> None:
        weights, speed = np.random.default_rng(job.seed).normal(size=10) / 10, np.zeros(10)
        if job.checkpoint:
            weights, speed = np.load(job.checkpoint / "state.npy") * [[1], [keeps_momentum]]
        rng = np.random.default_rng(job.seed) if order == "each job" else unseeded
        for epoch in job.epochs:
            rng = np.random.default_rng([job.seed, epoch]) if order == "each epoch" else rng
            for rows in rng.permutation(400).reshape(-1, size):
                errors = 1 / (1 + np.exp(-x[rows] @ weights)) - y[rows]
                speed = 0.9 * speed - rate * errors @ x[rows] / size
                weights = weights + speed
            margins = (2 * y[400:] - 1) * (x[400:] @ weights)
            figures = {"loss": np.logaddexp(0, -margins).mean(), "error": (margins < 0).mean()}
            job.report(epoch, value=figures[metric])
        with job.save() as folder:
            np.save(folder / "state.npy", [weights, speed])

    return train


def boosting(number: int, takes_seed: bool) -> Train:
    import lightgbm

    (x, y), choose = _data(number), random.Random(number).choice
    settings: dict[str, Any] = {"objective": "binary", "num_threads": 1, "verbose": -1}
    settings |= {"learning_rate": choose([0.03, 0.1, 0.3]), "num_leaves": 7, "bagging_freq": 1}
    settings |= {"bagging_fraction": choose([0.5, 0.8]), "feature_fraction": choose([0.7, 1])}
    rounds = choose([1, 3, 10])

    def train(job: Job) -> None:
        model = lightgbm.train(
            settings | {"seed": job.seed if takes_seed else number},
            lightgbm.Dataset(x[:400], y[:400]),
            rounds * len(job.epochs),
            init_model=job.checkpoint and job.checkpoint / "model.txt",
        )
        for epoch in job.epochs:
            logits = model.predict(x[400:], num_iteration=rounds * epoch, raw_score=True)
            job.report(epoch, value=np.logaddexp(0, (1 - 2 * y[400:]) * logits).mean())
        with job.save() as folder:
            model.save_model(folder / "model.txt")

    return train


def network(number: int, keeps_optimiser: bool) -> Train:
    """A small network in torch, with dropout, whose jobs seed nothing."""
    import torch
    from torch import nn

    torch.manual_seed(number)  # once, so that no two jobs are alike
    x, y = (torch.tensor(array, dtype=torch.float32) for array in _data(number))
    kind = (torch.optim.Adam, functools.partial(torch.optim.SGD, momentum=0.9))[number % 2]

    def train(job: Job) -> None:
        model = nn.Sequential(nn.Linear(10, 16), nn.ReLU(), nn.Dropout(0.1), nn.Linear(16, 1))
        optimiser = kind(model.parameters(), lr=0.01)
        if job.checkpoint:
            weights, state = torch.load(job.checkpoint / "state.pt")
            model.load_state_dict(weights)
            if keeps_optimiser:
                optimiser.load_state_dict(state)
        for epoch in job.epochs:
            for rows in torch.randperm(400).split(100):
                optimiser.zero_grad()
                logits = model.train()(x[rows])[:, 0]
                nn.functional.binary_cross_entropy_with_logits(logits, y[rows]).backward()
                optimiser.step()
            job.report(epoch, value=((model.eval()(x[400:])[:, 0] > 0) != y[400:]).float().mean())
        with job.save() as folder:
            torch.save([model.state_dict(), optimiser.state_dict()], folder / "state.pt")

    return train


KINDS: dict[str, Callable[[int], Train]] = {
    "sound: numpy, unseeded, a loss": lambda n: descent(n, "unseeded"),
    "sound: numpy, unseeded, an error rate": lambda n: descent(n, "unseeded", "error"),
    "sound: numpy, shuffling starts afresh": lambda n: descent(n, "each job"),
    "sound: torch, unseeded, an error rate": lambda n: network(n, True),
    "sound: LightGBM with bagging": lambda n: boosting(n, True),
    "sound: LightGBM with bagging, ignores `job.seed`": lambda n: boosting(n, False),
    "loses momentum: torch, unseeded, an error rate": lambda n: network(n, False),
    "loses momentum: numpy, whole batches": lambda n: descent(n, "none", keeps_momentum=False),
    "loses momentum: numpy, seeded": lambda n: descent(n, "each epoch", keeps_momentum=False),
    "loses momentum: numpy, unseeded": lambda n: descent(n, "unseeded", keeps_momentum=False),
    "loses momentum: numpy, seeded, 100 steps an epoch": lambda n: descent(
        n, "each epoch", keeps_momentum=False, steps=100
    ),
}


def outcome(train: Train) -> tuple[bool, int]:
    """Whether it fails the check, and the epochs that this took."""
    epochs = []

    def counted(job: Job) -> None:
        epochs.append(len(job.epochs))
        train(job)

    try:
        check_evaluator(counted, {}, epochs=EPOCHS)
    except ContractError:
        return True, sum(epochs)
    return False, sum(epochs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--evaluators", type=int, default=200)
    parser.add_argument("--first", type=int, default=1000, help="the first one's number")
    parser.add_argument("--kinds", nargs="+", default=[""], help="words of the rows to run")
    args, rows = parser.parse_args(), []
    for name, make in KINDS.items():
        is_absent = "LightGBM" in name and not importlib.util.find_spec("lightgbm")
        if is_absent or not any(word.lower() in name.lower() for word in args.kinds):
            continue
        numbers = range(args.first, args.first + args.evaluators)
        failed, epochs = zip(*(outcome(make(number)) for number in numbers), strict=True)
        rows.append([name, f"{sum(failed)} of {len(failed)}", f"{np.mean(epochs):.0f}"])
    print(markdown.table(["evaluator", "failed", "mean epochs"], rows))


if __name__ == "__main__":
    main()
