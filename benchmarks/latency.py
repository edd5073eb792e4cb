"""Whether equal networks get equal latencies, while every core trains.

Each worker trains, measures a network, and trains on. The two of a pair are measured by
different workers, at different times.
"""

import argparse
import math
import multiprocessing
import os
import random
import time
from multiprocessing.synchronize import Event

import torch
from torch import nn

from benchmarks import markdown
from evaluators.trainer.latency import Meter
from evaluators.trainer.networks import BUILDERS
from evo.spaces import SpaceSettings, build_space

SHAPE, CLASSES = (3, 32, 32), 10
TRAINING_SECONDS = 0.2
AGREEMENT = 1.1
CPU = torch.device("cpu")


def _network(arch: str) -> nn.Module:
    return BUILDERS["nb201"](arch, SHAPE[0], CLASSES, width=8, depth=1)


def _plain_ms(network: nn.Module, sample: torch.Tensor) -> float:
    """The usual way: the fastest of a dozen runs."""
    seconds = []
    with torch.no_grad():
        for _ in range(12):
            began = time.perf_counter()
            network.eval()(sample)
            seconds.append(time.perf_counter() - began)
    return 1000 * min(seconds)


def _work(
    archs: list[str], how: str, settled: dict[str, float], finished: list[Event], own: int
) -> dict[str, list[float]]:
    torch.set_num_threads(1)
    trained, images = _network(archs[0]), torch.rand(32, *SHAPE)
    optimiser = torch.optim.SGD(trained.parameters(), lr=1e-3)

    def train() -> None:
        until = time.monotonic() + TRAINING_SECONDS
        while time.monotonic() < until:
            optimiser.zero_grad()
            trained(images).square().mean().backward()
            optimiser.step()

    found = {}
    meter = Meter(how, "", CPU, settled)
    for arch in archs:
        train()
        network = _network(arch)
        found[arch] = [meter.latency_ms(network, images[:1]), _plain_ms(network, images[:1])]
    finished[own].set()
    while not all(event.is_set() for event in finished):
        train()
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=20)
    parser.add_argument("--how", choices=("cpu", "onnx"), default="cpu")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    space, rng = build_space(SpaceSettings(name="nb201")), random.Random(args.seed)
    archs = [space.sample(rng)["arch"] for _ in range(args.pairs)]
    workers, context = max(os.cpu_count() or 2, 2), multiprocessing.get_context("fork")
    with context.Manager() as manager, context.Pool(workers) as pool:
        finished = [manager.Event() for _ in range(workers)]
        settled = pool.apply(Meter(args.how, "", CPU).settled)
        tasks = [
            (rng.sample(archs, len(archs)), args.how, settled, finished, n) for n in range(workers)
        ]
        first, second, *_ = pool.starmap(_work, tasks, chunksize=1)
    rows = []
    for column, name in enumerate([f"ours, {args.how}", "the fastest of 12 runs, in torch"]):
        ratios = sorted(
            math.exp(abs(math.log(first[a][column] / second[a][column]))) for a in archs
        )
        agreeing = f"{sum(ratio <= AGREEMENT for ratio in ratios)} of {len(ratios)}"
        rows.append(
            [name, agreeing, f"{ratios[len(ratios) // 2] - 1:.1%}", f"{ratios[-1] - 1:.1%}"]
        )
    print(markdown.table(["measure", "pairs within 10%", "median difference", "widest"], rows))


if __name__ == "__main__":
    main()
