"""Score an untrained model."""

import copy
import logging
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from evaluators.device_errors import fault_of
from evaluators.errors import InputError, did_you_mean
from evaluators.job import finite_numbers
from evaluators.references import short_name
from evaluators.trainer.networks.outputs import main_output
from evaluators.trainer.networks.seeding import seeded
from evaluators.trainer.proxies import DEFAULT_PROXIES, PROXIES
from evaluators.trainer.proxies.passes import Loss, Passes

log = logging.getLogger(__name__)


def _cross_entropy(outputs: object, targets: Tensor) -> Tensor:
    return nn.functional.cross_entropy(main_output(outputs), targets)


def zero_cost_scores(
    model: nn.Module,
    inputs: Tensor,
    targets: Tensor | None = None,
    *,
    names: Iterable[str | Callable[..., Any]] = DEFAULT_PROXIES,
    loss: Loss = _cross_entropy,
    seed: int = 0,
) -> dict[str, float]:
    """Zero-cost proxies of an untrained model, on one batch that is on the model's device.

    A proxy that fails or is not finite on this model is left out, and a failure is logged.
    Running out of memory and a GPU's errors are raised, as they say nothing of the proxy. The
    model, the batch and torch's random state are left as they were.

    Args:
        names: any of params, flops, l2_norm, synflow, zen, nwot, jacov, and, given `targets`,
            epe_nas, grad_norm, plain, snip, fisher and grasp. Or functions of your own,
            `proxy(model, inputs, targets)`, that return a number or a dict of numbers. Each gets
            copies, which it may change.
        loss: `loss(model(inputs), targets)`, for the last five. By default cross-entropy.
    """
    wanted = [names] if isinstance(names, str) else list(names)
    ours = [name for name in wanted if isinstance(name, str)]
    for name in ours:
        if name not in PROXIES:
            hint = did_you_mean(name, PROXIES) or f" They are {', '.join(PROXIES)}."
            raise InputError(f"{name!r} is not a proxy.{hint}")
    extras = {extra for name in ours for extra in PROXIES[name].needs}
    passes = Passes(copy.deepcopy(model).requires_grad_(), inputs, targets, loss, extras)
    scores: dict[str, float] = {}
    for proxy in wanted:
        name = short_name(proxy) if callable(proxy) else proxy
        try:
            # Seeded afresh, so that no score depends on which others were asked for.
            with seeded(seed, inputs.device), torch.enable_grad():
                if callable(proxy):
                    given = proxy(*copy.deepcopy((model, inputs.detach(), targets)))
                    named = given if isinstance(given, Mapping) else {name: given}
                    scores |= finite_numbers(named, name)
                else:
                    scores[name] = PROXIES[name].load()(passes)
        except Exception as error:
            if fault_of(error):
                raise
            log.warning("The proxy %s is missing: %s: %s", name, type(error).__name__, error)
    return {name: score for name, score in scores.items() if math.isfinite(score)}
