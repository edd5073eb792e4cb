"""The sizing of a search of the `mobile` space, for training from scratch."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from evaluators.architectures.mobile import WIDEST_STEM, WIDTHS, Network, Stage
from evaluators.errors import InputError
from evaluators.fitting.contender import Contender
from evaluators.fitting.goal import Limits
from evaluators.fitting.situation import MOST_EPOCHS, Plan, Situation
from evaluators.training.evaluator import size_of
from evaluators.training.setup import Setup

_SEARCH_SHARE = 0.3
_TRAININGS = 4
"""Full trainings' worth that the search is sized for, at least."""
_SEARCH_EPOCHS = range(2, 82)
_WANTED_EPOCHS = 60
"""The network is the largest that the last training can give so many."""
_SECONDS_FOR_PROXIES = 120
_ROOM = 1.5
"""How much larger or smaller than the first network a candidate may be. Short trainings favour
small networks, which the long last one would not."""
_DISTORTIONS = {30: 0.0, 400: 1.0}
"""By the number of epochs."""
_CHEAPER = 0.7
_WIDEST = 128
_DEPTHS = ((1, 1, 1), (2, 1, 1), (2, 2, 1), (2, 2, 2))
_KERNELS, _LAST_SIDES = {1: 9, 2: 3}, {1: 24, 2: 7}
_UNTIMED_PACE = 1e-3


def refuse_impossible(setup: Setup, limits: Limits) -> None:
    smallest, (channels, *sides) = _usual(setup)[-1], setup.task.train.shape
    if not limits.allow(setup, {"arch": str(smallest)}):
        params = smallest.params(channels, len(setup.task.output_names), len(sides))
        raise InputError(
            f"even the smallest network, {smallest}, with {params:,} parameters, is over the "
            "limits. Raise them."
        )


def plan(setup: Setup, situation: Situation, plain: Contender | None) -> Plan:
    task, seconds = setup.task, situation.clock.left
    (channels, *sides), outputs = task.train.shape, len(task.output_names)
    last_seconds = (1 - _SEARCH_SHARE) * seconds
    plain_flops = size_of(plain.model.cpu(), task.train.shape)["flops"] if plain else math.inf
    plain_pace = plain.seconds / (plain.epochs * len(task.train)) if plain else _UNTIMED_PACE

    def epoch_seconds(network: Network) -> float:
        """Half of a small network's time does not depend on its sums."""
        ratio = network.multiply_adds(task.train.shape) / plain_flops
        return len(task.train) * plain_pace * (1 + ratio) / 2

    networks = _usual(setup)
    # Where time is that short, a network far smaller than the plain one gains nothing by it.
    longest = max(last_seconds / _WANTED_EPOCHS, 0.8 * len(task.train) * plain_pace)
    quick = [network for network in networks if epoch_seconds(network) <= longest]
    first = _largest_allowed(setup, situation.limits, quick) or networks[-1]
    epoch = epoch_seconds(first)
    share = max(_SEARCH_SHARE, 1 - MOST_EPOCHS * 1.25 * epoch / max(seconds, 1e-3))
    epochs = int(np.clip(share * seconds / _TRAININGS / epoch, *_ends(_SEARCH_EPOCHS)))
    flips = plain is not None and situation.may_flip(plain)
    distorts = plain is not None and situation.may_distort(plain)
    evaluator: dict[str, Any] = {
        "optimizer": "adamw",
        "weight_decay": 0.1,
        "batch_size": 64,
        "label_smoothing": 0.1 * (task.settings.task == "classes"),
    }
    evaluator |= {"distortion": _distortion(epochs)} if distorts else {}
    evaluator |= {} if flips else {"flip": False}
    evaluator |= {} if share * seconds >= _SECONDS_FOR_PROXIES else {"proxies": []}
    genes = {"lr": {"low": 0.002, "high": 0.03, "log": True}}
    space = {
        "name": "mobile",
        "dimensions": len(sides),
        "max_params": _most_params(first, situation, channels, outputs, len(sides)),
        "genes": genes | ({"flip": {"choices": [False, True]}} if flips else {}),
    }
    flops = size_of(setup.build({"arch": str(first)}, seed=0), task.train.shape)["flops"]
    start = {"arch": str(first), "lr": 0.01} | ({"flip": True} if flips else {})
    last_epochs = min((1 - share) * seconds / epoch, MOST_EPOCHS)
    return Plan(
        {"epochs": epochs, "start": [start]},
        space,
        evaluator,
        {"flops": {"min": round(flops / _ROOM), "max": round(_ROOM * flops)}},
        share,
        MOST_EPOCHS,
        {"distortion": _distortion(last_epochs)} if distorts else {},
    )


def _largest_allowed(setup: Setup, limits: Limits, networks: Sequence[Network]) -> Network | None:
    """Latency takes a while to measure, so those hardly cheaper than one too slow are passed."""
    shape, most = setup.task.train.shape, math.inf
    for network in networks:
        params = network.params(shape[0], len(setup.task.output_names), len(shape) - 1)
        if params <= (limits.params or math.inf) and network.multiply_adds(shape) <= most:
            if limits.allow(setup, {"arch": str(network)}):
                return network
            most = _CHEAPER * network.multiply_adds(shape)
    return None


def _usual(setup: Setup) -> list[Network]:
    """The largest first."""
    (channels, *sides), outputs = setup.task.train.shape, len(setup.task.output_names)
    return sorted(_fused(sides), key=lambda n: -n.params(channels, outputs, len(sides)))


def _fused(sides: Sequence[int]) -> Iterator[Network]:
    """Fused blocks, which a CPU trains twice as fast as depthwise ones, in a few sizes."""
    dimensions, strides = len(sides), []
    side = math.prod(sides) ** (1 / dimensions)
    for _ in range(4):  # the stem, then three stages
        needed = side / _LAST_SIDES[dimensions]
        strides.append(4 if needed > 8 and dimensions == 1 else 2 if needed > 1.3 else 1)
        side /= strides[-1]
    if strides[-1] == 1:  # one stage then works at the stem's size
        strides = [strides[0], 1, *strides[1:3]]
    for at, width in enumerate(WIDTHS):
        for steps, depths in ((s, d) for s in ((0, 0, 0), (0, 1, 2), (0, 2, 3)) for d in _DEPTHS):
            widths = [WIDTHS[min(at + step, len(WIDTHS) - 1)] for step in steps]
            if widths[-1] <= _WIDEST and (any(steps) or not at):
                stages = (
                    Stage(depth, wide, True, 1, _KERNELS[dimensions], stride)
                    for depth, wide, stride in zip(depths, widths, strides[1:], strict=True)
                )
                yield Network(min(width, WIDEST_STEM), strides[0], tuple(stages))


def _most_params(
    first: Network, situation: Situation, channels: int, outputs: int, dimensions: int
) -> int:
    """As the space counts them: for one channel and one output."""
    own = first.params(1, 1, dimensions)
    beside = first.params(channels, outputs, dimensions) - own
    return int(min(_ROOM * own, (situation.limits.params or math.inf) - beside))


def _distortion(epochs: float) -> float:
    logs = np.log(list(_DISTORTIONS))
    return round(float(np.interp(math.log(max(epochs, 1)), logs, list(_DISTORTIONS.values()))), 2)


def _ends(numbers: range) -> tuple[int, int]:
    return numbers[0], numbers[-1]
