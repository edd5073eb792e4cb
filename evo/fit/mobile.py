"""The sizing of a search of the `mobile` space, for training from scratch."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from evaluators.architectures.mobile import WIDEST_STEM, WIDTHS, Network, Stage
from evaluators.errors import InputError
from evaluators.trainer.training.evaluator import size_of
from evaluators.trainer.training.setup import Setup
from evaluators.trainer.training.task import Task
from evo.fit.contender import Contender
from evo.fit.goal import Limits
from evo.fit.situation import MOST_EPOCHS, Plan, Situation

_SEARCH_SHARE = 0.25
_TRAININGS = 4
"""Full trainings' worth that the search is sized for, at least."""
_SEARCH_EPOCHS = range(2, 82)
_TELLING_EPOCHS, _LARGEST_TRAINING = 8, 0.55
"""With fewer epochs a good network loses to the baseline, so one training may take up to that
share of the search to reach them."""
_WANTED_EPOCHS = 30
"""The network is the largest that the last training can give so many."""
_SECONDS_FOR_PROXIES = 120
_ROOM = 1.5
"""How much larger or smaller than the first network a candidate may be. Short trainings favour
small networks, which the long last one would not."""
_RATE, _BATCH_SIZE, _SIDE_IN_SHIFTS = 0.01, 64, 16
_DISTORTIONS, _MIXINGS = {15: 0.0, 300: 1.0}, {50: 0.0, 200: 0.5}
"""By the number of epochs, for data that bears the most."""
_DECAYS = {6000: 0.25, 40_000: 0.05}
"""By the number of steps."""
_CHEAPER = 0.7
_WIDEST = 128
_DEPTHS = ((1, 1, 1), (2, 1, 1), (2, 2, 1), (2, 2, 2))
_IMAGE_DEPTHS = (2, 2, 1)
_LONGEST_UNSTRIDED, _LEAST_POOLED, _LAST_LENGTH = 44, 6, 24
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
    # Where time is that short, a network smaller than the plain one gains nothing by it.
    longest = max(last_seconds / _WANTED_EPOCHS, len(task.train) * plain_pace)
    quick = [network for network in networks if epoch_seconds(network) <= longest]
    first = _largest_allowed(setup, situation.limits, quick) or networks[-1]
    epoch = epoch_seconds(first)
    share = max(_SEARCH_SHARE, 1 - MOST_EPOCHS * 1.25 * epoch / max(seconds, 1e-3))
    in_all = share * seconds / epoch
    epochs = max(in_all / _TRAININGS, min(_LARGEST_TRAINING * in_all, _TELLING_EPOCHS))
    epochs = int(np.clip(epochs, *_ends(_SEARCH_EPOCHS)))
    flips = plain is not None and situation.may_flip(plain)
    strength = situation.bearable_distortion(plain) if plain else 0.0
    evaluator = _recipe(task, epochs, flips, strength)
    evaluator |= {"class_weights": "adjusted"} if situation.goal.weighs_classes_alike else {}
    evaluator |= {} if share * seconds >= _SECONDS_FOR_PROXIES else {"proxies": []}
    space = {
        "name": "mobile",
        "dimensions": len(sides),
        "downsampling": ["pool" if len(sides) == 2 else "stride"],
        "max_params": _most_params(first, situation, channels, outputs, len(sides)),
        "genes": {"lr": {"low": _RATE / 2, "high": 2 * _RATE, "log": True}},
    }
    flops = size_of(setup.build({"arch": str(first)}, seed=0), task.train.shape)["flops"]
    last_recipe = _recipe(task, min((1 - share) * seconds / epoch, MOST_EPOCHS), flips, strength)
    last_recipe |= {"mirror_average": True} if flips and not situation.limits.latency_ms else {}
    return Plan(
        {"epochs": epochs, "start": [{"arch": str(first), "lr": _RATE}]},
        space,
        evaluator,
        {"flops": {"min": round(flops / _ROOM), "max": round(_ROOM * flops)}},
        search_share=share,
        last_recipe=last_recipe,
    )


def _recipe(task: Task, epochs: float, flips: bool, strength: float) -> dict[str, Any]:
    """The longer the training, the more it is kept from learning its samples by heart."""
    steps = epochs * math.ceil(len(task.train) / _BATCH_SIZE)
    recipe: dict[str, Any] = {
        "optimizer": "muon",
        "weight_decay": _between(_DECAYS, steps),
        "batch_size": _BATCH_SIZE,
        "label_smoothing": 0.1 * (task.settings.task == "classes"),
        "flip": flips,
    }
    if task.settings.inputs == "images" and task.survives_shifts:
        recipe["shift"] = min(task.train.shape[1:]) // _SIDE_IN_SHIFTS
    if strength:
        recipe["distortion"] = round(strength * _between(_DISTORTIONS, epochs), 2)
    if strength and task.settings.task != "regression":
        recipe["mixing"] = round(strength * _between(_MIXINGS, epochs), 2)
    return recipe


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
    networks = _for_images(sides) if len(sides) == 2 else _for_signals(sides[0])
    return sorted(networks, key=lambda n: -n.params(channels, outputs, len(sides)))


def _for_images(sides: Sequence[int]) -> Iterator[Network]:
    """A narrow stem, then stages that pool. In equal time they learn more than ones that stride."""
    side = math.prod(sides) ** 0.5
    stem_stride = 2 if side > _LONGEST_UNSTRIDED else 1
    strides = [2 if side / stem_stride / 2**n >= _LEAST_POOLED else 1 for n in range(3)]
    for widths in _widths():
        stem = min(WIDTHS[max(WIDTHS.index(widths[0]) - 2, 0)], WIDEST_STEM)
        for depths in _DEPTHS if len(set(widths)) == 1 else [_IMAGE_DEPTHS]:
            stages = _stages(depths, widths, strides, kernel=3, pools=True)
            yield Network(stem, stem_stride, stages)


def _for_signals(length: float) -> Iterator[Network]:
    strides = []
    for _ in range(4):  # the stem, then three stages
        needed = length / _LAST_LENGTH
        strides.append(4 if needed > 8 else 2 if needed > 1.3 else 1)
        length /= strides[-1]
    narrowing = 0
    if strides[2] == 1:  # a short input is worth a narrow stem at its full size
        strides, narrowing = [1, *strides[:3]], 2
    elif strides[3] == 1:  # one stage then works at the stem's size
        strides = [strides[0], 1, *strides[1:3]]
    for widths, depths in itertools.product(_widths(), _DEPTHS):
        stem = min(WIDTHS[max(WIDTHS.index(widths[0]) - narrowing, 0)], WIDEST_STEM)
        yield Network(stem, strides[0], _stages(depths, widths, strides[1:], kernel=9, pools=False))


def _widths() -> Iterator[Sequence[int]]:
    yield [WIDTHS[0]] * 3
    for at, steps in itertools.product(range(len(WIDTHS) - 3), ((0, 1, 2), (0, 2, 3))):
        if WIDTHS[at + steps[-1]] <= _WIDEST:
            yield [WIDTHS[at + step] for step in steps]


def _stages(
    depths: Sequence[int], widths: Sequence[int], strides: Sequence[int], kernel: int, pools: bool
) -> tuple[Stage, ...]:
    """Of fused blocks, which a CPU trains twice as fast as depthwise ones."""
    return tuple(
        Stage(depth, width, True, 1, kernel, stride, pools).spelled_once()
        for depth, width, stride in zip(depths, widths, strides, strict=True)
    )


def _most_params(
    first: Network, situation: Situation, channels: int, outputs: int, dimensions: int
) -> int:
    """As the space counts them: for one channel and one output."""
    own = first.params(1, 1, dimensions)
    beside = first.params(channels, outputs, dimensions) - own
    return int(min(_ROOM * own, (situation.limits.params or math.inf) - beside))


def _between(points: dict[int, float], at: float) -> float:
    """On a logarithmic axis."""
    value = np.interp(math.log(max(at, 1)), np.log(list(points)), list(points.values()))
    return round(float(value), 2)


def _ends(numbers: range) -> tuple[int, int]:
    return numbers[0], numbers[-1]
