"""The strategy that `fit` gives the `pretrained` space: screening by price, and then `ladder`.

In that space one candidate's proxies can cost a hundred times another's, and a short search can
afford to train only a few of the dear ones. So random candidates would use up the time. This
strategy climbs the proxy rung from the cheap end instead. Like any other, it only asks for jobs,
and decides from the history and the time that is left.
"""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pydantic import Field

from evaluators.errors import InputError
from evaluators.settings import Section
from evaluators.trainer.training.transfer.genes import HEADS, IMAGE_MS, RESOLUTIONS, is_frozen
from evo.core.candidate import Candidate
from evo.strategies.base import Action, Fit, Model, Score, Strategy, Train, Turn, Wait
from evo.strategies.ladder import Ladder

TUNING_EPOCHS = range(2, 13)
TUNING_SHARE = 0.45
"""The first fine-tuning may take this share of the time left."""
FEW_EPOCHS = 6
"""So few epochs cannot teach a network to ignore an augmentation that its head has never seen."""

_PROXY = "frozen_fit"
_FIRST_CUTS = ((4, "stages"), (3, "stages"), (4, "last"), (3, "grid"))
"""Every backbone and resolution is scored with these numbers of stages and these heads."""
_ALL_CUTS = tuple((stages, head) for stages in (4, 3, 2) for head in HEADS)
_LEAST_GAIN = 0.98
"""A resolution must lower the loss to this share, for the next one to be scored."""
_NEAR, _WORTH_GROWING, _WORTH_TUNING = 1.15, 1.25, 1.3
"""Within these ratios to the leader's loss, a trial may be trained, enlarged or fine-tuned."""
_LEARNING_POWER = 0.2
"""Losses fall roughly as the number of samples to this power."""
_THRIFT = 0.1
"""Taking all the time left counts as this share of the loss, as fine-tuning could have used it."""
_LEAST_PROXY_MULTIPLE, _LEAST_SHARE = 4, 0.7
"""A trial must afford this share of the training images, or of so many times the proxy's."""
_JOB_SHARE = 0.85
"""No job is planned to take more than this share of the time left."""
LARGER_COSTS = 4
"""A larger backbone takes about this many times as long as its sibling."""
_BACKWARD_COST = 2.8
"""Training a stage costs this many of its forward passes, beside the forward pass itself."""
_MOST_FROZEN, _SECONDS_A_FROZEN = 3, 60
"""Before the fine-tuning, one more frozen candidate is trained for each so many seconds left."""
_LAST_TRAINING = 1.5
"""Where a fine-tuned candidate leads, this many times its seconds are kept to train it further."""


class Workload(Section):
    """These counts of images turn the time for one image into the price of a job."""

    proxy: int
    train: int
    validation: int
    test: int
    test_seconds: float
    """A test set that is larger than the other data gets at most this long."""
    solving_seconds: float
    """Solving for a head takes this long for each image."""

    @property
    def fewest(self) -> int:
        """A head is solved on at least this many images."""
        return min(self.proxy, self.train)

    def seconds_to_test(self, pace: float) -> float:
        usual = pace * (self.train + self.validation)
        return min(pace * self.test, max(usual, self.test_seconds))

    def affordable(self, pace: float, seconds: float) -> int:
        """Count the training images that there is time for, beside validating and testing."""
        seconds = _JOB_SHARE * seconds - self.seconds_to_test(pace)
        more = seconds / (pace + self.solving_seconds) - self.validation
        return int(min(self.proxy + more, self.train))

    def are_enough(self, pace: float, seconds: float) -> bool:
        """Say whether a head on the images that there is time for would be worth having."""
        enough = _LEAST_SHARE * min(self.train, _LEAST_PROXY_MULTIPLE * self.proxy)
        return self.affordable(pace, seconds) >= enough

    def epoch_seconds(self, pace: float, stages: int, unfrozen: int) -> float:
        """Estimate one epoch of fine-tuning, with its validation."""
        passes = self.train * (stages + _BACKWARD_COST * unfrozen) + self.validation * stages
        return pace * passes / 4


class ScreeningOptions(Section):
    backbones: dict[str, int]
    """These backbones are scored first, in this order, each at the given resolution."""
    larger: dict[str, str] = Field(default_factory=dict)
    """Where one of the keys leads, its larger sibling is scored too."""
    seconds: float
    """Scoring may take this long before the first training."""
    images: Workload
    lr: dict[str, float]
    """The first fine-tuning has this learning rate, by its backbone."""
    short: dict[str, Any]
    long: dict[str, Any]
    """The first fine-tuning has one of these sets of genes, by the epochs that it has time for."""


@dataclass(frozen=True)
class _Trial:
    """This is one backbone at one resolution. Its candidates share their frozen features."""

    backbone: str
    resolution: int
    scored: Sequence[Candidate]
    """These are its feasible candidates that have a proxy, best first."""
    pace: float
    """An image takes this many seconds."""
    solved_on: int | None
    """A head has been solved on this many training images, whose features are therefore kept."""

    @property
    def loss(self) -> float:
        return _loss(self.scored[0])


class Screening(Strategy):
    """Score frozen backbones from the cheap end, train the best, fine-tune one, and run `ladder`.

    `ladder` gets only the backbones and resolutions near the leader. If there is no time to
    fine-tune, the time goes to more screening and to the frozen candidates near the leader.
    """

    Options = ScreeningOptions
    options: ScreeningOptions
    version = Ladder.version
    outlives_failed_fits = Ladder.outlives_failed_fits
    _ladder: Strategy | None = None
    _seconds_kept = 0.0

    def decide(self, turn: Turn) -> Action:
        if ladder := self._handed_over():
            if ladder.problem.budget.seconds_left < self._tuning_seconds / 2:
                return Wait("there is no time for another fine-tuning")
            ladder.models = self.models
            return ladder.decide(turn)
        if self.history.in_flight:
            return Wait("each step of the screening depends on the last")
        trials = sorted(_trials(self.history.candidates), key=self._promise)
        if self.history.best is None:
            spent = sum(attempt.row.seconds for attempt in self.history.attempts)
            action = (
                self._screen(turn, trials, self.options.seconds - spent)
                or self._score_other_cuts(turn, trials)
                or self._train_first(turn, trials)
            )
        else:
            trained = sum(candidate.full for candidate in self.history.candidates)
            is_early = trained < _MOST_FROZEN and trained * _SECONDS_A_FROZEN <= self._seconds_left
            action = (
                self._train_near(turn, [trial for trial in trials if trial.solved_on and is_early])
                or self._fine_tune(turn, trials)
                or self._screen(turn, trials, math.inf)
                or self._train_near(turn, trials)
            )
        return action or Wait("no promising candidate could be trained in the time")

    def fitter(self, fit: Fit, rng: random.Random) -> Callable[[], Model]:
        ladder = self._handed_over()
        assert ladder is not None
        return ladder.fitter(fit, rng)

    @property
    def _seconds_left(self) -> float:
        return max(self.problem.budget.seconds_left, 1e-3)

    def _promise(self, trial: _Trial) -> float:
        """Return its loss, made worse if it is slow or cannot take all the images in time."""
        count = self.options.images.train
        affordable = self.options.images.affordable(trial.pace, self._seconds_left)
        share = min(count * trial.pace / self._seconds_left, 1)
        if trial.solved_on:
            affordable, share = trial.solved_on, 0
        shortfall = count / affordable if affordable > 0 else count * (2 - affordable)
        return float(trial.loss * shortfall**_LEARNING_POWER * (1 + _THRIFT * share))

    def _screen(self, turn: Turn, trials: Sequence[_Trial], seconds: float) -> Score | None:
        """Score the next backbone and resolution, if that takes under `seconds`."""
        for backbone, resolution in self._worth_scoring(trials, seconds):
            cuts: Sequence[tuple[int, str]] = _FIRST_CUTS
            if self._is_timed:  # the first cut that keeps to the limit has to do
                is_known = (backbone, resolution) in {(t.backbone, t.resolution) for t in trials}
                cuts = () if is_known else _FIRST_CUTS[:2]
            if configs := self._unscored(backbone, resolution, cuts):
                return Score([turn.enrol(c) for c in configs[: 1 if self._is_timed else None]])
        return None

    def _worth_scoring(self, trials: Sequence[_Trial], seconds: float) -> Iterator[tuple[str, int]]:
        """Yield each backbone at its first resolution, and then the leaders at higher ones."""
        if seconds > 0 or not trials:
            yield from self.options.backbones.items()
        for trial in trials:
            own = trial.resolution
            lower = [t for t in trials if t.backbone == trial.backbone and t.resolution < own]
            has_gained = all(trial.loss < _LEAST_GAIN * other.loss for other in lower)
            if has_gained and trial.loss < _WORTH_GROWING * trials[0].loss:
                for higher in [r for r in RESOLUTIONS if r > own][:1]:
                    if self._is_in_time(trial.pace * (higher / own) ** 2, seconds):
                        yield trial.backbone, higher
            larger = self.options.larger.get(trial.backbone)
            if larger and trial is trials[0] and all(t.backbone != larger for t in trials):
                for resolution in (r for r in reversed(RESOLUTIONS) if own / 2 < r <= own):
                    pace = LARGER_COSTS * trial.pace * (resolution / own) ** 2
                    if self._is_in_time(pace, seconds):
                        yield larger, resolution

    def _is_in_time(self, pace: float, seconds: float) -> bool:
        """Say whether a new trial can be scored in `seconds`, and then trained on enough images."""
        images, left = self.options.images, self._seconds_left
        return images.proxy * pace <= min(seconds, left / 2) and images.are_enough(pace, left)

    def _score_other_cuts(self, turn: Turn, trials: Sequence[_Trial]) -> Score | None:
        """Score the leader's other cuts and heads, which need no more features."""
        if not trials:
            return None
        leader = trials[0]
        stages = leader.scored[0].config["stages"]
        cuts = [cut for cut in _ALL_CUTS if cut[0] == stages or not self._is_timed]
        configs = self._unscored(leader.backbone, leader.resolution, cuts)
        return Score([turn.enrol(config) for config in configs]) if configs else None

    def _train_first(self, turn: Turn, trials: Sequence[_Trial]) -> Train | None:
        """Train the most promising candidate, on the fewest images if the time is short."""
        for trial in trials:
            count = self._head_samples(trial) or self.options.images.fewest
            for candidate in trial.scored:
                genes = candidate.config | {"head_samples": count}
                if action := self._train(turn, genes, "the most promising on the proxy rung"):
                    return action
        return None

    def _train_near(self, turn: Turn, trials: Sequence[_Trial]) -> Train | None:
        """Train the best frozen candidate that is near the leader and has the time."""
        most = _NEAR * min((trial.loss for trial in trials if trial.solved_on), default=math.inf)
        counts = {c: self._head_samples(t) for t in trials for c in t.scored if _loss(c) <= most}
        for candidate in sorted(filter(counts.get, counts), key=_loss):
            genes = candidate.config | {"head_samples": counts[candidate]}
            if action := self._train(turn, genes, "near the leader on the proxy rung"):
                return action
        return None

    def _head_samples(self, trial: _Trial) -> int | None:
        affordable = self.options.images.affordable(trial.pace, self._seconds_left)
        return trial.solved_on or (affordable if affordable >= self.options.images.fewest else None)

    def _fine_tune(self, turn: Turn, trials: Sequence[_Trial]) -> Train | None:
        """Fine-tune the best trial that has time for four epochs, or else for two."""
        images, leader = self.options.images, trials[0]
        near = [trial for trial in trials if trial.loss <= _WORTH_TUNING * leader.loss]
        seconds = TUNING_SHARE * (self._seconds_left - images.seconds_to_test(leader.pace))
        for fewest in (2 * TUNING_EPOCHS[0], TUNING_EPOCHS[0]):
            for trial in sorted(near, key=lambda trial: trial.loss):
                genes = {k: v for k, v in trial.scored[0].config.items() if k != "head_samples"}
                for unfrozen in (genes["stages"], min(genes["stages"], 2)):
                    most = seconds / images.epoch_seconds(trial.pace, genes["stages"], unfrozen)
                    if epochs := max((e for e in TUNING_EPOCHS if fewest <= e <= most), default=0):
                        genes |= self.options.long if epochs > FEW_EPOCHS else self.options.short
                        genes |= {"unfrozen": unfrozen, "tuning_epochs": epochs}
                        genes["lr"] = self.options.lr[trial.backbone]
                        if action := self._train(turn, genes, "the best that can be fine-tuned"):
                            return action
        return None

    @property
    def _first_tuned(self) -> Candidate | None:
        return next((c for c in self.history.candidates if not is_frozen(c.config)), None)

    @property
    def _tuning_seconds(self) -> float:
        tuned = self._first_tuned
        return sum(attempt.row.seconds for attempt in tuned.attempts) if tuned else 0.0

    def _handed_over(self) -> Strategy | None:
        """Return `ladder` once a fine-tuning has begun, with time kept for `fit`'s last steps."""
        if (tuned := self._first_tuned) is None:
            return None
        best = self.history.best or tuned
        kept = self.options.images.seconds_to_test(best.attributes.get(IMAGE_MS, 0) / 1e3)
        kept += 0 if is_frozen(best.config) else _LAST_TRAINING * self._tuning_seconds
        if self._ladder is None or kept != self._seconds_kept:
            far = self._far_choices(tuned.config, self.history.candidates[: tuned.id])
            problem = replace(
                self.problem,
                space=self.problem.space.without(far),
                budget=self.problem.budget.ending_earlier(kept),
                beliefs={**self.problem.beliefs, "the first fine-tuning": tuned.config},
            )
            self._ladder, self._seconds_kept = Ladder(problem, self.history, Ladder.Options()), kept
        return self._ladder

    def _far_choices(
        self, tuned: Mapping[str, Any], earlier: Sequence[Candidate]
    ) -> dict[str, list[Any]]:
        """List the genes' values that the screening has found to be poor or too dear."""
        trials = _trials(earlier)
        leader = min((trial.loss for trial in trials if trial.solved_on), default=math.inf)
        near = [(t.backbone, t.resolution) for t in trials if t.loss <= _NEAR * leader]
        backbones, resolutions = zip(*near, (tuned["backbone"], tuned["resolution"]), strict=True)
        every = [*self.options.backbones, *self.options.larger.values()]
        return {
            "backbone": [name for name in every if name not in backbones],
            "resolution": [r for r in RESOLUTIONS if not min(resolutions) <= r <= max(resolutions)],
            "tuning_epochs": [e for e in TUNING_EPOCHS if e > tuned["tuning_epochs"]],
        }

    @property
    def _is_timed(self) -> bool:
        """Whether each candidate's latency is measured, which takes longer than its proxies."""
        return any(
            "latency_ms" in candidate.attributes for candidate in self.history.candidates[:1]
        )

    def _unscored(
        self, backbone: str, resolution: int, cuts: Sequence[tuple[int, str]]
    ) -> list[dict[str, Any]]:
        genes = {"backbone": backbone, "resolution": resolution, "unfrozen": 0}
        genes["head_samples"] = self.options.images.train
        configs = (self._in_space(genes | {"stages": s, "head": h}) for s, h in cuts)
        space, taken = self.problem.space, self.history.identities
        return [config for config in configs if config and space.identity(config) not in taken]

    def _train(self, turn: Turn, genes: Mapping[str, Any], why: str) -> Train | None:
        if (config := self._in_space(genes)) and (candidate := turn.enrol(config)).trainable:
            return Train(candidate, self.problem.full_epochs, {"why": why})
        return None

    def _in_space(self, genes: Mapping[str, Any]) -> dict[str, Any] | None:
        """Add any genes of the user's, always alike. Return None if the space lacks a value."""
        try:
            return self.problem.space.complete(genes, random.Random(0))
        except InputError:
            return None


def _trials(candidates: Sequence[Candidate]) -> list[_Trial]:
    groups: dict[tuple[str, int], list[Candidate]] = defaultdict(list)
    for candidate in candidates:
        if is_frozen(candidate.config):
            groups[candidate.config["backbone"], candidate.config["resolution"]].append(candidate)
    trials = []
    for (backbone, resolution), group in groups.items():
        if scored := [c for c in group if c.feasible and _PROXY in (c.proxies or {})]:
            # The last to be measured has the most batches behind its pace.
            pace = scored[-1].attributes[IMAGE_MS] / 1e3
            solved_on = max((c.config["head_samples"] for c in group if c.full), default=None)
            trials.append(_Trial(backbone, resolution, sorted(scored, key=_loss), pace, solved_on))
    return trials


def _loss(candidate: Candidate) -> float:
    assert candidate.proxies is not None
    return -candidate.proxies[_PROXY]
