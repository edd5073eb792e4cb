"""How far the search's best is ahead of the best baseline."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from evaluators.fitting.contender import Contender
from evaluators.fitting.goal import Goal

_RESAMPLES = 400


@dataclass(frozen=True)
class Verdict:
    goal: Goal
    baselines: Sequence[Contender]
    found: Contender | None
    """The search's best, if it finished any candidate."""

    @property
    def rival(self) -> Contender:
        """The best baseline. Of equals, the first and simplest."""
        return max(self.baselines, key=self._merit)

    @property
    def chosen(self) -> Contender:
        return max([self.rival, *filter(None, [self.found])], key=self._merit)

    def markdown(self) -> str:
        goal, validation = self.goal, self.goal.task.validation
        rows = [
            f"| {contender.title} | {goal.shown(goal.value(contender.outputs))} |"
            for contender in (*self.baselines, *filter(None, [self.found]))
        ]
        remark = (
            f"These are of {len(validation):,} validation {goal.task.wording().inputs}, before any "
            "last training. The search chose by them, which flatters its lead."
        )
        table = "\n".join([f"| model | {goal.title} |", "| --- | --- |", *rows])
        return "\n\n".join([self.sentence, table, remark])

    @cached_property
    def sentence(self) -> str:
        rival = f"the best baseline, {self.rival.title}"
        if self.found is None:
            return f"The search finished no candidate in the time. So {rival}, is exported."
        lead = self._merit(self.found) - self._merit(self.rival)
        low, high = self.interval()
        unit, form = (" points of", ".1f") if self.goal.is_percentage else (" in", ".3g")
        measure = f"{unit} {self.goal.title} (95% interval {low:{form}} to {high:{form}})"
        if self.chosen is not self.found:
            return (
                f"The search's best is not ahead of {rival}: it differs by {lead:{form}}{measure}. "
                "So that baseline is exported."
            )
        doubt = " That could be chance." if low <= 0 else ""
        return f"The search's best is ahead of {rival}, by {lead:{form}}{measure}.{doubt}"

    def interval(self) -> tuple[float, float]:
        """Of the lead, by a paired bootstrap of the validation set, or of its groups."""
        assert self.found is not None
        goal, units, rng = self.goal, self._units(), np.random.default_rng(0)
        pair, leads = (self.found.outputs, self.rival.outputs), []
        for _ in range(_RESAMPLES):
            counts = np.bincount(rng.integers(units.max() + 1, size=units.max() + 1))
            times = np.pad(counts, (0, units.max() + 1 - len(counts)))[units]
            rows = torch.from_numpy(np.repeat(np.arange(len(units)), times))
            leads.append(goal.sign * (goal.value(pair[0], rows) - goal.value(pair[1], rows)))
        low, high = np.quantile(leads, [0.025, 0.975])
        return float(low), float(high)

    def _units(self) -> np.ndarray:
        """For each validation sample, the number of what it is drawn with."""
        source, validation = self.goal.task.splits.source, self.goal.task.validation
        groups = source.groups.get("val" if source.validation else "train")
        if groups is None:
            return np.arange(len(validation))
        return np.unique(groups[validation.places], return_inverse=True)[1]

    def _merit(self, contender: Contender) -> float:
        return self.goal.sign * self.goal.value(contender.outputs)
