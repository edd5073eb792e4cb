"""Choose how a user's own network gets its inputs, and how its outputs are read."""

import itertools
import math
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from evaluators.errors import ContractError, fault_of
from evaluators.trainer.training.batches import Feed, outputs_of
from evaluators.trainer.training.model import Model, Scaling
from evaluators.trainer.training.task import Task

_MOST_SAMPLES, _MOST_VALUES, _LEAST_SAMPLES = 1024, 2**23, 128
_BATCH_SIZE = 32
_SHUFFLES, _DEVIATIONS = 20, 3
"""A network counts as trained if it beats a constant by so many deviations of a guess's score."""


def allowed_scalings(task: Task, standard: Scaling) -> list[Scaling]:
    """Those that the settings leave open. The first is for a network that is not trained."""
    settings = task.settings
    inputs: dict[object, Scaling] = {True: standard, False: standard.of_inputs_times(1)}
    if task.train.stored.dtype == np.uint8:
        inputs["bytes"] = standard.of_inputs_times(255)
    outputs = {True: standard.output_scale} | ({False: None} if task.output_scale else {})
    return [
        replace(inputs[of_inputs], output_scale=outputs[of_outputs])
        for of_inputs, of_outputs in itertools.product(inputs, outputs)
        if settings.standardise_inputs in (None, of_inputs)
        and settings.standardise_targets in (None, of_outputs)
    ]


@torch.no_grad()
def takes_integers(network: nn.Module, task: Task) -> bool:
    """Whether the data has integers that the network accepts, as token ids for an embedding."""
    if task.train.stored.dtype.kind != "i" or task.settings.standardise_inputs is True:
        return False
    inputs, _ = Feed(task.train[:2], torch.device("cpu")).take(torch.arange(2))
    try:
        network.eval()(inputs.long().contiguous())
    except Exception as error:
        if fault_of(error):
            raise
        try:
            network(inputs.float().contiguous())
        except Exception:
            raise error from None  # such as an id that the embedding lacks
        return False
    return True


def has_given_weights(network: nn.Module, twin: nn.Module) -> bool:
    """Whether it may be trained, as another seed gave its twin some of the same weights."""
    pairs = zip(network.parameters(), twin.parameters(), strict=False)
    return any(
        not nn.parameter.is_lazy(own)
        and torch.equal(own, other)
        and bool((own != own.flatten()[:1]).any())
        for own, other in pairs
        if not nn.parameter.is_lazy(other)
    )


def shares_weights(network: nn.Module, twin: nn.Module) -> bool:
    """Whether training one would change the other, as when both hold one global backbone."""

    def places(module: nn.Module) -> set[int]:
        tensors = (*module.parameters(), *module.buffers())
        return {id(one) if nn.parameter.is_lazy(one) else one.data_ptr() for one in tensors}

    return bool(places(network) & places(twin))


def best_scaling(model: Model, scalings: list[Scaling], task: Task, device: torch.device) -> int:
    """The place of the one under which a trained network scores best on some training samples."""
    count = np.clip(_MOST_VALUES // math.prod(task.train.shape), _LEAST_SAMPLES, _MOST_SAMPLES)
    rng = np.random.default_rng(0)
    samples = task.train[np.sort(rng.permutation(len(task.train))[:count])]
    feed, targets = Feed(samples, device), torch.from_numpy(samples.targets)
    sign = 1 if task.direction == "maximize" else -1

    def score(outputs: torch.Tensor) -> float:
        return sign * task.metrics(task.predictions(outputs), targets)[task.headline]

    found = {}
    for place, scaling in enumerate(scalings):
        model.scale(scaling)
        outputs = outputs_of(model.to(device).eval(), feed, _BATCH_SIZE).cpu()
        if outputs.isfinite().all():
            found[place] = outputs
    if not found:
        raise ContractError("the model's outputs are not finite, however its inputs are scaled")
    best = max(found, key=lambda at: (score(found[at]), -float(task.loss(found[at], targets))))
    guesses = [score(found[best][rng.permutation(len(samples))]) for _ in range(_SHUFFLES)]
    constant = score(task.constant_outputs().expand(len(samples), -1))
    chance = max(constant, float(np.mean(guesses)))
    return best if score(found[best]) > chance + _DEVIATIONS * float(np.std(guesses)) else 0
