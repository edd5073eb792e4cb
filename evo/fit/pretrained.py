"""The pretrained baseline, and the sizing of a search of the `pretrained` space."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from evaluators.trainer.training.transfer.genes import (
    GENES,
    RESOLUTIONS,
    SPACE,
    USUAL_BACKBONE,
    Design,
)
from evaluators.trainer.training.transfer.setup import TransferSetup
from evo.fit.contender import Contender
from evo.fit.data import core_seconds
from evo.fit.kept import Kept
from evo.fit.screening import FIRST_RESOLUTION, Screening, Trial, usable
from evo.fit.situation import Plan, Situation

_BASELINE_SHARE = 0.08
_BASELINE_RESOLUTIONS = (128, 96, 64, 48, 32)
_LEAST_BASELINE_SAMPLES = 300
_TUNING_SHARE = 0.45
"""Of the time left, for the first fine-tuning."""
_TUNING_EPOCHS = range(2, 13)
_FEW_EPOCHS = 6
"""Too few to learn to ignore an augmentation that the head has never seen."""
_BACKWARD_COST = 2.8
"""Of a stage that is trained, beside its forward pass."""
_RATES = {"tokens": 2e-5, "maps": 1.5e-4}
_NEAR, _WORTH_TUNING = 1.15, 1.3
"""Ratios to the leader's loss, within which a trial stays in the space or may be fine-tuned."""
_TRAININGS_FOR_RUNGS = 8
_SECONDS_A_START = 60


def baseline(
    setup: TransferSetup, situation: Situation, backbones: Sequence[str], file: Path
) -> Contender | None:
    """The usual backbone, or else the cheapest: whole, frozen, and as sharp as its time allows."""
    kept = Kept(file, f"{setup.task.fingerprint()} {situation.limits}")
    if (config := kept.read()) is None:
        names = [USUAL_BACKBONE] * (USUAL_BACKBONE in backbones) + [*reversed(backbones)]
        designs = usable(setup, situation, names, lambda _: None)
        configs = (_baseline_of(setup, situation, design) for design in designs)
        if (config := next(filter(None, configs), None)) is None:
            return None
        kept.write(config)
    model = setup.build(config, seed=0).to(setup.device)
    setup.fit_head(model, config, setup.in_order[: config["head_samples"]])
    outputs = setup.frozen_outputs(model, config, setup.task.validation).cpu()
    title = f"{config['backbone']} at {config['resolution']} px with a linear head"
    return Contender(title, setup, config, model, 0, outputs)


def _baseline_of(
    setup: TransferSetup, situation: Situation, design: Design
) -> dict[str, Any] | None:
    task, seconds = setup.task, _BASELINE_SHARE * situation.clock.total
    extractor = setup.extractor(design)
    extractor.extract(task.validation[:64])  # wanted anyway, if the resolution stays
    for resolution in _BASELINE_RESOLUTIONS:
        pace = extractor.pace * (resolution / design.resolution) ** 2
        affordable = int(seconds / pace) - len(task.validation)
        config = design.model_dump() | {"resolution": resolution}
        is_in_time = affordable >= len(task.train) or resolution <= FIRST_RESOLUTION
        if is_in_time and situation.limits.allow(setup, config):
            count = min(max(affordable, _LEAST_BASELINE_SAMPLES), setup.settings.head_samples)
            return config | {"head_samples": min(count, len(task.train))}
    return None


def _proxy_samples(setup: TransferSetup, situation: Situation) -> int:
    """Enough of each class to tell backbones apart, where there is time."""
    wanted = max(500, 5 * len(setup.task.output_names))
    affordable = round(1.6 * core_seconds(situation.clock.total, setup.device.type), -1)
    return int(min(wanted, max(affordable, 150), len(setup.task.train)))


def plan(
    setup: TransferSetup,
    situation: Situation,
    backbones: Sequence[str],
    may_add: bool,
    rival: Contender,
    say: Callable[[str], None],
) -> Plan:
    """`may_add` lets it try a larger sibling of the best backbone."""
    count = _proxy_samples(setup, situation)
    setup.use(setup.settings.model_copy(update={"proxy_samples": count}))
    say(f"Frozen backbones, on {count:,} training images, each left out in turn:")
    screening = Screening(setup, situation, say)
    trials = screening.run(backbones, may_add)
    clock, leader = situation.clock, trials[0]
    evaluator = {"proxy_samples": count}
    if (head_samples := _extract(setup, situation, leader)) < len(setup.task.train):
        evaluator["head_samples"] = head_samples
    frozen = screening.variants(leader)[: min(1 + int(clock.left / _SECONDS_A_START), 3)]
    starts = [design.model_dump() for design in frozen]
    near = [trial.design for trial in trials if trial.loss <= _NEAR * leader.loss]
    seconds = clock.left - situation.seconds_to_test(leader.pace)
    epochs, trainings = _TUNING_EPOCHS[0], 1.0
    if tuning := _tuning(setup, trials, _TUNING_SHARE * seconds):
        design, epoch_seconds = tuning
        epochs = min(int(_TUNING_SHARE * seconds / epoch_seconds), _TUNING_EPOCHS[-1])
        trainings = seconds / (epochs * epoch_seconds)
        starts.append(design.model_dump() | _recipe(setup, situation, design, epochs, rival))
        near.append(design)
    if setup.task.survives_shifts:
        parts = 16 if epochs > _FEW_EPOCHS else 32
        evaluator["shift"] = round(min(setup.task.train.shape[1:]) / parts)
    rungs = {"rungs": [epochs]} if trainings < _TRAININGS_FOR_RUNGS else {}
    share = max(1 - 1.5 / trainings, _TUNING_SHARE + 0.1)
    return Plan(
        {"epochs": epochs, **rungs, "start": starts},
        {"name": SPACE, "genes": _genes_around(near)},
        evaluator,
        {},
        search_share=share * max(seconds, 0) / max(clock.left, seconds, 1e-3),
        last_epochs=2 * epochs,
    )


def _genes_around(designs: Sequence[Design]) -> dict[str, Any]:
    lowest, highest = (end(design.resolution for design in designs) for end in (min, max))
    return GENES | {
        "backbone": {"choices": list(dict.fromkeys(design.backbone for design in designs))},
        "resolution": {"choices": [r for r in RESOLUTIONS if lowest <= r <= highest]},
    }


def _recipe(
    setup: TransferSetup, situation: Situation, design: Design, epochs: int, rival: Contender
) -> dict[str, Any]:
    has_tokens = any(span.token for span in setup.extractor(design).spans)
    augments = epochs > _FEW_EPOCHS
    return {
        "lr": _RATES["tokens" if has_tokens else "maps"],
        "flip": augments and situation.may_flip(rival),
        "distortion": 0.25 if augments and situation.may_distort(rival) else 0.0,
    }


def _extract(setup: TransferSetup, situation: Situation, trial: Trial) -> int:
    """The leader's features, for as long as there is time. Gives how many training images have."""
    clock, extractor = situation.clock, setup.extractor(trial.design)
    samples = setup.in_order[: setup.settings.head_samples]
    extractor.extract(setup.task.validation)
    kept = 0.15 * clock.left + 3
    extractor.extract(
        samples, lambda: clock.left > kept + situation.seconds_to_test(extractor.pace)
    )
    has = extractor.store.has(samples)
    return len(has) if has.all() else int(has.argmin())


def _tuning(
    setup: TransferSetup, trials: Sequence[Trial], seconds: float
) -> tuple[Design, float] | None:
    """The best trial that can be fine-tuned in the time, and the seconds of its epoch."""
    task = setup.task
    for least_epochs in (2 * _TUNING_EPOCHS[0], _TUNING_EPOCHS[0]):
        for trial in sorted(trials, key=lambda trial: trial.loss):
            stages = trial.design.stages
            for unfrozen in (stages, min(stages, 2)):
                passes = len(task.train) * (stages + _BACKWARD_COST * unfrozen)
                epoch = trial.pace * (passes + len(task.validation) * stages) / 4
                if least_epochs * epoch <= seconds and trial.loss <= _WORTH_TUNING * trials[0].loss:
                    return trial.design.model_copy(update={"unfrozen": unfrozen}), epoch
    return None
