"""Spend the rest of the time on the chosen model, score it and write it."""

import copy
import math
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from evaluators.trainer.data.samples import Samples
from evaluators.trainer.export.bundle import HeldOut, validation_title
from evaluators.trainer.export.retraining import ResumableTraining, kept_back
from evaluators.trainer.training.transfer.genes import Design
from evaluators.trainer.training.transfer.setup import TransferSetup, fairly_ordered
from evo.fit.contender import Contender, held_out_outputs, pace_of
from evo.fit.data import everything
from evo.fit.situation import MOST_EPOCHS, Situation
from evo.fit.verdict import Lead

_LEAST_EPOCHS = 0.7
"""Less would unsettle a model more than it taught it."""
_TRAINING_PASSES = 3.5
_HEAD_ERRORS = 2
"""A head that is solved again has no schedule to go wrong, so it may lose this many errors."""
_GRACE = 0.06
"""The share of the time by which scoring a whole test set may overrun it."""
_DRIFT = 0.3
"""By how much a shared machine may be slower over minutes than when its pace was taken."""
_TESTED_AT_ONCE = 192
_MOST_JUDGED = 1000
"""How many test samples the baselines and the search's best are compared on."""
_SOLVING_PACE = {"cpu": 6e-4, "cuda": 1e-4}


@dataclass(frozen=True)
class Finished:
    contender: Contender
    samples: int
    """That it was trained on."""
    validation: Samples
    """The part that it was never trained on, which the contender's outputs are for."""
    remarks: tuple[str, ...] = ()
    """On how the last training fared."""


@dataclass(frozen=True)
class Finisher:
    situation: Situation
    test: Samples | None
    """In an order in which each beginning is a fair sample."""
    folder: Path
    """The last training keeps its checkpoints here."""
    say: Callable[[str], None]

    @property
    def is_under_way(self) -> bool:
        """Whether an earlier invocation saved a last training, and did not write its model."""
        return any(path.name.isdecimal() for path in self.folder.glob("*/*"))

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def seconds_to_spare(self, chosen: Contender) -> float:
        """If it needs no more training. At a steady pace, the end is then a little early."""
        clock, needed = self.situation.clock, self._seconds_needed(chosen)
        return clock.left - needed - min(_DRIFT * needed, _GRACE * clock.total)

    def judged(self, contender: Contender) -> Contender:
        """The same, with its outputs for the verdict."""
        if self.test is None:
            return contender
        return replace(contender, tested=self._tested(contender, self.test[:_MOST_JUDGED]))

    def finish(self, chosen: Contender, recipe: dict[str, Any], seed: int) -> Finished:
        """Train it on more data, but keep it as it was if that makes it worse."""
        task, goal = chosen.setup.task, self.situation.goal
        unchanged = Finished(chosen, self._samples_so_far(chosen), task.validation)
        if not (chosen.epochs or chosen.is_frozen):
            return unchanged
        # The user's own validation set is trained on only if a test set is left to score on.
        may_use_all = task.splits.source.validation is None or self.test is not None
        spared = kept_back(task) if may_use_all else task.validation
        samples = everything(task, self.situation.clock.left, but=spared)
        if goal.is_percentage and goal.value(chosen.outputs) == 100:
            most_epochs, recipe = math.ceil(chosen.epochs), {}  # no gain could be seen
        else:
            most_epochs = (
                2 * math.ceil(chosen.epochs) if "backbone" in chosen.config else MOST_EPOCHS
            )
        if chosen.is_frozen:
            trained, count = self._solve_again(chosen, samples)
        elif trained_on := self._train_on(chosen, samples, spared, recipe, most_epochs, seed):
            trained, count = trained_on, len(samples)
        else:
            return unchanged
        after = held_out_outputs(trained.setup, trained.model, trained.config, spared)
        before = chosen.outputs[torch.from_numpy(np.isin(task.validation.rows, spared.rows))]
        lead = Lead.of(goal, (after, before), spared, task.splits.units(spared, "validation"))
        old, new = (
            goal.shown(goal.score(o, torch.from_numpy(spared.targets))) for o in (before, after)
        )
        remark = (
            f"The last training took the {goal.title} from {old} to {new}, on {len(spared):,} "
            f"validation {task.wording().inputs} that it left out."
        )
        # More data and time nearly always help, so a loss within the noise is taken for noise.
        noise = lead.error * (_HEAD_ERRORS if chosen.is_frozen else 1)
        if after.isfinite().all() and lead.value >= -noise:
            return Finished(replace(trained, outputs=after, tested=None), count, spared, (remark,))
        return replace(unchanged, remarks=(remark, "So the model is the one from before it."))

    def held_out(self, finished: Finished) -> dict[str, HeldOut]:
        """By what the card calls each part of the data."""
        contender, test = finished.contender, self.test
        name = validation_title(contender.setup.task, finished.validation)
        found = {name: HeldOut(finished.validation, contender.outputs)}
        if test is not None:
            outputs = self._tested(contender, test)
            part = f", on {len(outputs):,} of {len(test):,} for lack of time"
            found["test" + part * (len(outputs) < len(test))] = HeldOut(
                test[: len(outputs)], outputs
            )
        return found

    @staticmethod
    def _samples_so_far(chosen: Contender) -> int:
        count = len(chosen.setup.task.train)
        solved_on = chosen.setup.settings.recipe_for(chosen.config).head_samples
        return min(count, solved_on) if chosen.is_frozen else count

    def _seconds_needed(self, chosen: Contender, tested: int = 0) -> float:
        """Even with no more training, if that many test samples have their features already."""
        task, pace = chosen.setup.task, pace_of(chosen.setup, chosen.model)
        solving = _SOLVING_PACE[chosen.setup.device.type] * (len(task.train) + len(task.validation))
        return self.situation.seconds_to_test(pace, tested) + solving * chosen.is_frozen

    def _tested(self, contender: Contender, test: Samples) -> Tensor:
        """The outputs for its beginning, for as long as the clock allows."""
        parts = [] if contender.tested is None else [contender.tested]
        setup, model, config = contender.setup, contender.model, contender.config
        for start in range(sum(map(len, parts)), len(test), _TESTED_AT_ONCE):
            if parts and self.situation.clock.is_overrun(_GRACE):
                break
            parts.append(held_out_outputs(setup, model, config, test[start:][:_TESTED_AT_ONCE]))
        return torch.cat(parts)

    def _solve_again(self, chosen: Contender, samples: Samples) -> tuple[Contender, int]:
        """A copy with a new head, and on how many of the samples that was solved."""
        setup, clock = chosen.setup, self.situation.clock
        assert isinstance(setup, TransferSetup)
        needed = self._seconds_needed(chosen, 0 if chosen.tested is None else len(chosen.tested))
        extractor, samples = setup.extractor(Design.of(chosen.config)), fairly_ordered(samples)
        most = type(setup.settings).model_fields["head_samples"].default
        extractor.extract(samples[:most], lambda: clock.left > needed)
        samples = samples[np.flatnonzero(extractor.store.has(samples))[:most]]
        model = copy.deepcopy(chosen.model).to(setup.device)
        setup.fit_head(model, chosen.config, samples)
        return replace(chosen, model=model), len(samples)

    def _train_on(
        self,
        chosen: Contender,
        samples: Samples,
        spared: Samples,
        recipe: dict[str, Any],
        most_epochs: int,
        seed: int,
    ) -> Contender | None:
        """From its weights, through a new schedule. None if there is no time for that."""
        setup, config = chosen.setup, chosen.config | recipe
        if "backbone" in config and "lr" in config:
            config["lr"] /= 2  # it is to refine what has been validated, and not to start again
        pace = pace_of(setup, chosen.model)
        final_pace = pace * (1 + setup.settings.recipe_for(config).mirror_average)
        scoring = final_pace * len(spared)
        seconds = self.situation.clock.left - self.situation.seconds_to_test(final_pace) - scoring
        is_short = seconds < _LEAST_EPOCHS * _TRAINING_PASSES * pace * len(samples)
        if is_short and not self.is_under_way:
            return None
        noun = setup.task.wording().inputs
        self.say(f"Training it further on {len(samples):,} {noun}, for up to {seconds:.0f} s.")
        with ResumableTraining(
            setup,
            samples,
            config,
            seed + 1,
            most_epochs,
            seconds=seconds,
            start=chosen.model,
            home=self.folder,
        ) as training:
            try:
                training.run()
            except FloatingPointError:
                self.say("That diverged, so the model stays as it was.")
                return None
        epochs = chosen.epochs + training.epochs
        return replace(chosen, config=config, model=training.model, epochs=epochs)
