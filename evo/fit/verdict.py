"""Choose a model by the validation set, and judge the search's lead by the test set."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy.stats import t as student
from torch import Tensor

from evaluators.trainer.data.samples import Samples
from evo.fit.contender import Contender
from evo.fit.goal import Goal

_RESAMPLES = 400
_LEAST_UNITS = 6
"""With fewer samples or groups, even a win on every one could be chance."""


@dataclass(frozen=True)
class Lead:
    """By how much one model is better than another, on the same samples."""

    value: float
    error: float
    """The standard error, by a paired bootstrap."""
    units: int
    """How many independent samples or groups there are."""

    @classmethod
    def of(cls, goal: Goal, pair: Sequence[Tensor], samples: Samples, units: np.ndarray) -> "Lead":
        """Of the first outputs over the second. Samples with equal `units` are drawn together."""
        targets, rng = torch.from_numpy(samples.targets), np.random.default_rng(0)
        units = np.unique(units, return_inverse=True)[1]
        count = int(units.max()) + 1

        def lead(times: np.ndarray) -> float:
            rows = torch.from_numpy(np.repeat(np.arange(len(units)), times[units]))
            ours, theirs = (goal.score(outputs[rows], targets[rows]) for outputs in pair)
            return goal.sign * (ours - theirs)

        draws = (rng.multinomial(count, np.full(count, 1 / count)) for _ in range(_RESAMPLES))
        # A draw may have no score, as R² has none where all its targets are equal.
        leads = [value for value in map(lead, draws) if math.isfinite(value)] or [0.0]
        # A bootstrap of few units understates their spread, by this factor.
        error = np.std(leads) * math.sqrt(count / max(count - 1, 1))
        return cls(lead(np.ones(count, int)), float(error), count)

    def interval(self) -> tuple[float, float]:
        """With 95% confidence."""
        reach = float(student.ppf(0.975, self.units - 1)) * self.error
        return self.value - reach, self.value + reach


@dataclass(frozen=True)
class Verdict:
    goal: Goal
    baselines: Sequence[Contender]
    found: Contender | None
    """The search's best, if it finished any candidate."""
    test: Samples | None = None
    """In the order of the contenders' `tested`."""

    @property
    def rival(self) -> Contender:
        """The best baseline. Of equals, the first and simplest."""
        return max(self.baselines, key=self._merit)

    @property
    def chosen(self) -> Contender:
        return max([self.rival, *filter(None, [self.found])], key=self._merit)

    @cached_property
    def lead(self) -> Lead:
        """Of the search's best over the rival, on the test set."""
        assert self.found is not None
        units = self.goal.task.splits.units(self._judged, "test")
        pair = self._tested(self.found), self._tested(self.rival)
        return Lead.of(self.goal, pair, self._judged, units)

    @cached_property
    def sentence(self) -> str:
        rival = f"the best baseline, {self.rival.title}"
        if self.found is None:
            return f"The search finished no candidate in the time. So {rival}, is exported."
        if self.chosen is self.found:
            choice = "It did better on the validation set, so it is exported."
        else:
            choice = "It did no better on the validation set, so that baseline is exported."
        if self.test is None:
            return f"There is no test set to judge the search's best against {rival}. {choice}"
        lead, (unit, form) = self.lead, (" in", ".3g")
        if self.goal.is_percentage:
            unit, form = " points of", ".1f"
        if lead.units < _LEAST_UNITS:
            doubt, is_sure = "too few samples or groups for an interval", False
        else:
            low, high = lead.interval()
            doubt, is_sure = f"95% interval {low:{form}} to {high:{form}}", low > 0
        data = f"{len(self._judged):,} test {self.goal.task.wording().inputs}"
        measure = f"{lead.value:{form}}{unit} {self.goal.title} on {data} ({doubt})."
        if lead.value <= 0:
            return f"The search's best is not ahead of {rival}: it differs by {measure} {choice}"
        chance = "" if is_sure else " That could be chance."
        return f"The search's best is ahead of {rival}, by {measure}{chance} {choice}"

    def markdown(self) -> str:
        goal, noun = self.goal, self.goal.task.wording().inputs
        columns = {"model": [one.title for one in self._contenders]}
        columns[f"{len(goal.task.validation):,} validation {noun}"] = [
            goal.shown(goal.value(one.outputs)) for one in self._contenders
        ]
        if self.test is not None:
            targets = torch.from_numpy(self._judged.targets)
            columns[f"{len(targets):,} test {noun}"] = [
                goal.shown(goal.score(self._tested(one), targets)) for one in self._contenders
            ]
        rows = [list(columns), ["---"] * len(columns), *zip(*columns.values(), strict=True)]
        remark = (
            f"This is each model's {goal.title} before any last training. The search chose by "
            "the validation set, so that column flatters its best."
        )
        table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
        return "\n\n".join([self.sentence, table, remark])

    @property
    def _contenders(self) -> list[Contender]:
        return [*self.baselines, *filter(None, [self.found])]

    @cached_property
    def _judged(self) -> Samples:
        """The test samples that there was time to score every contender on."""
        assert self.test is not None
        return self.test[: min(len(c.tested) for c in self._contenders if c.tested is not None)]

    def _tested(self, contender: Contender) -> Tensor:
        assert contender.tested is not None
        return contender.tested[: len(self._judged)]

    def _merit(self, contender: Contender) -> float:
        merit = self.goal.sign * self.goal.value(contender.outputs)
        return -math.inf if math.isnan(merit) else merit
