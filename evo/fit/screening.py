"""Find the backbone and resolution whose frozen features serve best, for what they cost."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from evaluators.trainer.networks.backbones import Unavailable
from evaluators.trainer.training.transfer.genes import HEADS, LARGER, RESOLUTIONS, Design
from evaluators.trainer.training.transfer.setup import TransferSetup
from evo.fit.situation import Situation

FIRST_RESOLUTION = 64
_FEWEST_STAGES = 3
"""That must fit the limits. With fewer, a network made for the limits does better."""
_FIRST_LOOKS = ((4, "last"), (4, "stages"), (3, "stages"), (3, "grid"))
_SCREENING_SHARE, _FEATURES_SHARE = 0.3, 0.8
"""Of the time left: for the trials, and then for the features of all the data."""
_LEAST_GAIN = 0.98
"""The ratio of losses that a higher resolution must bring, for the next to be tried."""
_HOPELESS = 1.25
_LEARNING_POWER = 0.2
"""Losses fall roughly as the number of samples to this power."""
_THRIFT = 0.1
"""What taking all the time left counts for, as a share of the loss: fine-tuning could use it."""
_LARGER_COSTS, _LARGER_SECONDS = 4, 300
"""A larger backbone's cost beside its sibling's, and the least time that is worth its download."""
_SOLVING_PACE = {"cpu": 1e-3, "cuda": 1e-4}


@dataclass
class Trial:
    design: Design
    loss: float
    pace: float
    """The seconds that an image takes through all four stages."""
    may_grow: bool = True


class Screening:
    def __init__(
        self, setup: TransferSetup, situation: Situation, say: Callable[[str], None]
    ) -> None:
        self._setup, self._situation, self._say = setup, situation, say
        self._clock = situation.clock
        self._ends = math.inf
        self._trials: list[Trial] = []
        self._considered: list[str] = []

    def run(self, backbones: Sequence[str], may_add: bool) -> list[Trial]:
        """Each at a low resolution; then the leaders at higher ones while it pays. Best first."""
        task = self._setup.task
        # The more of the data a trial takes, the less is left to do for the one that wins.
        taken = self._setup.settings.proxy_samples / (len(task.train) + len(task.validation))
        self._ends = self._clock.spent + _SCREENING_SHARE * (1 + taken) * self._clock.left
        self._considered = [*backbones] if may_add else [*LARGER.values()]
        for design in usable(self._setup, self._situation, backbones, self._say):
            self._try(design)
            if self._clock.spent > self._ends:
                if untried := backbones[backbones.index(design.backbone) + 1 :]:
                    self._say(f"There is no time to try {', '.join(untried)}.")
                break
        while step := next(self._steps(), None):
            self._try(*step)
        return sorted(self._trials, key=self._promise)

    def variants(self, trial: Trial) -> list[Design]:
        """Every cut and head of it that the limits allow, best first."""
        shapes = [(stages, head) for stages in (4, 3, 2) for head in HEADS]
        return list(self._allowed(trial.design, shapes))

    def _affordable(self, pace: float) -> int:
        """How many training images there is time for, beside those to validate and test on."""
        task, each = self._setup.task, pace + _SOLVING_PACE[self._setup.device.type]
        seconds = _FEATURES_SHARE * self._clock.left - self._situation.seconds_to_test(pace)
        more = seconds / each - len(task.validation)
        return int(min(self._setup.settings.proxy_samples + more, len(task.train)))

    def _try(self, design: Design, before: Trial | None = None) -> None:
        if (best := next(self._allowed(design, _FIRST_LOOKS), None)) is None:
            return
        scores, goal = self._setup.frozen_scores(best), self._situation.goal
        trial = Trial(best, scores["loss"], self._setup.extractor(best).pace)
        trial.may_grow = before is None or trial.loss < _LEAST_GAIN * before.loss
        self._trials.append(trial)
        self._say(
            f"  {goal.shown(scores[goal.metric]):>8}  {best.backbone} at {best.resolution} px"
        )

    def _allowed(self, design: Design, shapes: Sequence[tuple[int, str]]) -> Iterator[Design]:
        designs = [design.model_copy(update={"stages": s, "head": h}) for s, h in shapes]
        designs.sort(key=lambda design: self._setup.frozen_scores(design)["loss"])
        return (d for d in designs if self._situation.limits.allow(self._setup, d.model_dump()))

    def _steps(self) -> Iterator[tuple[Design, Trial | None]]:
        """What is worth a trial next, the most promising first. No step is offered twice."""
        ranked = sorted(self._trials, key=self._promise)
        for trial in ranked:
            design = trial.design
            if trial.may_grow and trial.loss < _HOPELESS * ranked[0].loss:
                trial.may_grow = False
                for higher in [r for r in RESOLUTIONS if r > design.resolution][:1]:
                    step = design.model_copy(update={"resolution": higher})
                    if self._is_feasible(step, trial.pace * (higher / design.resolution) ** 2):
                        yield step, trial
            larger = LARGER.get(design.backbone)
            is_new = larger not in self._considered
            if larger and is_new and trial is ranked[0] and self._clock.total >= _LARGER_SECONDS:
                self._considered.append(larger)
                yield from self._in_place_of(trial, larger)

    def _in_place_of(self, trial: Trial, larger: str) -> Iterator[tuple[Design, None]]:
        own = trial.design.resolution
        for resolution in (r for r in reversed(RESOLUTIONS) if own / 2 < r <= own):
            if self._is_in_time(pace := _LARGER_COSTS * trial.pace * (resolution / own) ** 2):
                for design in usable(self._setup, self._situation, [larger], self._say):
                    step = design.model_copy(update={"resolution": resolution})
                    if self._is_feasible(step, pace):
                        yield step, None
                return

    def _is_feasible(self, design: Design, pace: float) -> bool:
        return self._is_in_time(pace) and _fits(self._setup, self._situation, design)

    def _is_in_time(self, pace: float) -> bool:
        samples = min(self._setup.settings.proxy_samples, len(self._setup.task.train))
        has_enough = self._affordable(pace) >= min(len(self._setup.task.train), 4 * samples) * 0.7
        return has_enough and self._clock.spent + samples * pace <= self._ends

    def _promise(self, trial: Trial) -> float:
        """Its loss, less favourably where it is slow."""
        count, affordable = len(self._setup.task.train), self._affordable(trial.pace)
        share = min(count * trial.pace / max(self._clock.left, 1e-3), 1)
        shortfall = count / affordable if affordable > 0 else count * (2 - affordable)
        return float(trial.loss * shortfall**_LEARNING_POWER * (1 + _THRIFT * share))


def usable(
    setup: TransferSetup, situation: Situation, names: Sequence[str], say: Callable[[str], None]
) -> Iterator[Design]:
    """Those that can be had, each at the first resolution or a lower one that the limits allow."""
    lower = [r for r in reversed(RESOLUTIONS) if r <= FIRST_RESOLUTION]
    for name in names:
        try:
            setup.backbones[name]
        except Unavailable as problem:
            say(f"Left out the backbone {name}: {problem}.")
            continue
        designs = (Design(backbone=name, resolution=resolution) for resolution in lower)
        if design := next((d for d in designs if _fits(setup, situation, d)), None):
            yield design
        else:
            say(f"Left out the backbone {name}: it is over the limits.")


def _fits(setup: TransferSetup, situation: Situation, design: Design) -> bool:
    least = design.model_dump() | {"stages": _FEWEST_STAGES, "head": "stages"}
    return situation.limits.allow(setup, least)
