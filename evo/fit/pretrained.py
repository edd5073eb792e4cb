"""The pretrained baseline, and the space and the prices of a search of the `pretrained` space."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from evaluators.trainer.networks.backbones import Unavailable
from evaluators.trainer.training.transfer.genes import (
    GENES,
    IS_TRAINED,
    LARGER,
    RESOLUTIONS,
    SPACE,
    USUAL_BACKBONE,
    Design,
)
from evaluators.trainer.training.transfer.setup import TransferSetup
from evo.fit.contender import Contender
from evo.fit.data import core_seconds
from evo.fit.situation import Plan, Situation
from evo.strategies.screening import (
    FEW_EPOCHS,
    LARGER_COSTS,
    TUNING_EPOCHS,
    TUNING_SHARE,
    ScreeningOptions,
    Workload,
)

_FIRST_RESOLUTION = 64
_FEWEST_STAGES = 3
"""So many stages must fit the limits. With fewer, a network made for the limits does better."""
_BASELINE_SHARE, _SCREENING_SHARE = 0.08, 0.3
_BASELINE_RESOLUTIONS = (128, 96, 64, 48, 32)
_LEAST_BASELINE_SAMPLES = 300
_RATES = {"tokens": 2e-5, "maps": 1.5e-4}
_LONG_FIT = 300
"""A fit of fewer seconds neither downloads a larger backbone nor tries other augmentations."""
_SOLVING_PACE = {"cpu": 1e-3, "cuda": 1e-4}


def usable(
    setup: TransferSetup, situation: Situation, names: Sequence[str], say: Callable[[str], None]
) -> Iterator[Design]:
    """Yield the backbones that can be had, each at the first resolution that the limits allow."""
    lower = [r for r in reversed(RESOLUTIONS) if r <= _FIRST_RESOLUTION]
    for name in names:
        try:
            setup.backbones[name]
        except Unavailable as problem:
            say(f"Left out the backbone {name}: {problem}.")
            continue
        least = {"backbone": name, "stages": _FEWEST_STAGES, "head": "stages"}
        fitting = (r for r in lower if situation.limits.allow(setup, least | {"resolution": r}))
        if resolution := next(fitting, None):
            yield Design(backbone=name, resolution=resolution)
        else:
            say(f"Left out the backbone {name}: it is over the limits.")


def baseline_config(
    setup: TransferSetup, situation: Situation, backbones: Sequence[str]
) -> dict[str, Any] | None:
    """Take the usual backbone, or else the cheapest: whole, frozen and as sharp as time allows."""
    task, seconds = setup.task, _BASELINE_SHARE * situation.clock.total
    names = [USUAL_BACKBONE] * (USUAL_BACKBONE in backbones) + [*reversed(backbones)]
    for design in usable(setup, situation, names, lambda _: None):
        for resolution in _BASELINE_RESOLUTIONS:
            pace = setup.extractor(design).pace * (resolution / design.resolution) ** 2
            affordable = int(seconds / pace) - len(task.validation)
            config = design.model_dump(exclude_none=True) | {"resolution": resolution}
            is_in_time = affordable >= len(task.train) or resolution <= _FIRST_RESOLUTION
            if is_in_time and situation.limits.allow(setup, config):
                count = min(max(affordable, _LEAST_BASELINE_SAMPLES), setup.settings.head_samples)
                return config | {"head_samples": min(count, len(task.train))}
    return None


def baseline(setup: TransferSetup, config: dict[str, Any]) -> Contender:
    model = setup.build(config, seed=0).to(setup.device)
    setup.fit_head(model, config, setup.in_order[: config["head_samples"]])
    outputs = setup.frozen_outputs(model, config, setup.task.validation).cpu()
    title = f"{config['backbone']} at {config['resolution']} px with a linear head"
    return Contender(title, setup, config, model, 0, outputs)


def plan(
    setup: TransferSetup,
    situation: Situation,
    backbones: Sequence[str],
    may_add: bool,
    rival: Contender,
    say: Callable[[str], None],
) -> Plan:
    """Size the search.

    Args:
        setup: the open data.
        situation: the goal, the limits and the clock.
        backbones: those to choose from, in the order in which they are scored.
        may_add: whether a larger sibling of one of them may be tried too.
        rival: the baseline that shows which augmentations keep the targets true.
        say: tells the user of backbones that are left out.
    """
    task, images = setup.task, _workload(setup, situation)
    designs = list(usable(setup, situation, backbones, say))
    larger = _larger(setup, situation, designs, images, say) if may_add else {}
    names = [*(design.backbone for design in designs), *larger.values()]
    short, long = _augmentations(setup, situation, designs[0], images, rival)
    # The more of the data the proxy takes, the less is left to do for the candidate that wins.
    taken = images.proxy / (len(task.train) + len(task.validation))
    options = ScreeningOptions(
        backbones={design.backbone: design.resolution for design in designs},
        larger=larger,
        seconds=round(_SCREENING_SHARE * (1 + taken) * situation.clock.left, 1),
        images=images,
        lr={
            name: _RATES["tokens" if setup.backbones[name].gives_a_token else "maps"]
            for name in names
        },
        short=short,
        long=long,
    )
    lowest = min(design.resolution for design in designs)
    genes = GENES | {
        "backbone": {"choices": names},
        "resolution": {"choices": [r for r in RESOLUTIONS if r >= lowest]},
        "head_samples": _whole_numbers(images.fewest, images.train) | {"when": {"unfrozen": 0}},
        "tuning_epochs": _whole_numbers(TUNING_EPOCHS[0], TUNING_EPOCHS[-1]) | {"when": IS_TRAINED},
        "shift": {"choices": sorted({short["shift"], long["shift"]}), "when": IS_TRAINED},
    }
    return Plan(
        {"strategy": "screening", "epochs": TUNING_EPOCHS[-1]},
        {"name": SPACE, "genes": genes},
        {"proxy_samples": images.proxy},
        options={"screening": options.model_dump()},
    )


def _workload(setup: TransferSetup, situation: Situation) -> Workload:
    task = setup.task
    # The proxy takes enough of each class to tell backbones apart, where there is time.
    wanted = max(500, 5 * len(task.output_names))
    affordable = round(1.6 * core_seconds(situation.clock.total, setup.device.type), -1)
    return Workload(
        proxy=int(min(wanted, max(affordable, 150), len(task.train))),
        train=min(len(task.train), setup.settings.head_samples),
        validation=len(task.validation),
        test=situation.test_samples,
        test_seconds=situation.seconds_for_a_large_test,
        solving_seconds=_SOLVING_PACE[setup.device.type],
    )


def _larger(
    setup: TransferSetup,
    situation: Situation,
    designs: Sequence[Design],
    images: Workload,
    say: Callable[[str], None],
) -> dict[str, str]:
    """Map backbones to their larger siblings, where there could be time for those."""
    clock, found = situation.clock, {}
    for design in designs if clock.total >= _LONG_FIT else ():
        if name := LARGER.get(design.backbone):
            pace = LARGER_COSTS * setup.extractor(design).pace
            if images.are_enough(pace, clock.left) and any(usable(setup, situation, [name], say)):
                found[design.backbone] = name
    return found


def _augmentations(
    setup: TransferSetup, situation: Situation, first: Design, images: Workload, rival: Contender
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the genes of a short fine-tuning and of a long one."""
    side = min(setup.task.train.shape[1:]) * setup.task.survives_shifts
    short = {"flip": False, "distortion": 0.0, "shift": round(side / 32)}
    epoch = images.epoch_seconds(setup.extractor(first).pace, stages=4, unfrozen=4)
    clock = situation.clock
    if clock.total < _LONG_FIT and FEW_EPOCHS * epoch > TUNING_SHARE * clock.left:
        return short, short
    distortion = 0.25 if situation.may_distort(rival) else 0.0
    return short, {
        "flip": situation.may_flip(rival),
        "distortion": distortion,
        "shift": round(side / 16),
    }


def _whole_numbers(low: int, high: int) -> dict[str, Any]:
    return {"low": low, "high": high} if low < high else {"choices": [high]}
