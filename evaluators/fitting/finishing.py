"""Spend the rest of the time on the chosen model, score it and write it."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from evaluators.data.samples import Samples
from evaluators.export.bundle import HeldOut
from evaluators.fitting.contender import Contender, outputs_for, pace_of, validation_outputs
from evaluators.fitting.data import everything
from evaluators.fitting.kept import Kept
from evaluators.fitting.situation import MOST_EPOCHS, Situation
from evaluators.fitting.timed import TimedTraining
from evaluators.training.transfer.genes import Design
from evaluators.training.transfer.setup import TransferSetup, fairly_ordered

_SECONDS_BETWEEN_SAVES = 10.0
_LEAST_EPOCHS = 0.7
"""Less would unsettle a model more than it taught it."""
_TRAINING_PASSES = 3.5
_GRACE = 0.06
"""The share of the time by which scoring a whole test set may overrun it."""
_DRIFT = 0.3
"""By how much a shared machine may be slower over minutes than when its pace was taken."""
_TESTED_AT_ONCE = 192
_SOLVING_PACE = {"cpu": 6e-4, "cuda": 1e-4}


@dataclass(frozen=True)
class Finished:
    contender: Contender
    samples: int
    """That it was trained on."""
    has_seen_validation: bool
    """If so, the contender's outputs are those from before."""


@dataclass(frozen=True)
class Finisher:
    situation: Situation
    test: Samples | None
    folder: Path
    say: Callable[[str], None]

    @property
    def file(self) -> Path:
        """Of a last training that is under way."""
        return self.folder / "last.pt"

    def seconds_to_spare(self, chosen: Contender) -> float:
        """If it needs no more training. At a steady pace, the end is then a little early."""
        clock, needed = self.situation.clock, self._seconds_needed(chosen)
        return clock.left - needed - min(_DRIFT * needed, _GRACE * clock.total)

    def finish(
        self, chosen: Contender, recipe: dict[str, Any], most_epochs: int, seed: int
    ) -> Finished:
        task = chosen.setup.task
        if not (chosen.epochs or chosen.is_frozen):
            return Finished(chosen, len(task.train), False)
        # The user's own validation set is trained on only if a test set is left to score on.
        may_use_all = task.splits.source.validation is None or self.test is not None
        samples = everything(task, self.situation.clock.left) if may_use_all else task.train
        sees_validation = samples is not task.train
        goal = self.situation.goal
        if goal.is_percentage and goal.value(chosen.outputs) == 100:
            most_epochs, recipe = math.ceil(chosen.epochs), {}  # no gain could be seen
        elif "backbone" not in chosen.config:
            most_epochs = MOST_EPOCHS
        if chosen.is_frozen:
            count = self._solve_again(chosen, samples)
            trained = chosen
        elif trained_on := self._train_on(chosen, samples, recipe, most_epochs, seed):
            trained, count = trained_on, len(samples)
        else:
            return Finished(chosen, len(task.train), False)
        if sees_validation:
            return Finished(trained, count, True)
        outputs = validation_outputs(trained.setup, trained.model, trained.config)
        if trained is chosen or goal.sign * (goal.value(outputs) - goal.value(chosen.outputs)) >= 0:
            return Finished(replace(trained, outputs=outputs), count, False)
        return Finished(chosen, count, False)

    def held_out(self, finished: Finished) -> dict[str, HeldOut]:
        """By what the card calls each part of the data."""
        contender, test = finished.contender, self.test
        setup = contender.setup
        name, own = "validation", setup.task.splits.source.validation
        if own is not None and setup.settings.validation_subset:
            name += f", on {len(setup.task.validation):,} of {len(own.labels):,}"
        name += ", before it was trained on that too" * finished.has_seen_validation
        found = {name: HeldOut(setup.task.validation, contender.outputs)}
        if test is not None:
            tested = self._tested(contender, fairly_ordered(test))
            part = f", on {len(tested.samples):,} of {len(test):,} for lack of time"
            found["test" + part * (len(tested.samples) < len(test))] = tested
        return found

    def _seconds_needed(self, chosen: Contender) -> float:
        """Even with no more training."""
        task, pace = chosen.setup.task, pace_of(chosen.setup, chosen.model)
        solving = _SOLVING_PACE[chosen.setup.device.type] * (len(task.train) + len(task.validation))
        return self.situation.seconds_to_test(pace) + solving * chosen.is_frozen

    def _tested(self, contender: Contender, test: Samples) -> HeldOut:
        """Its beginning, for as long as the clock allows."""
        parts = []
        for start in range(0, len(test), _TESTED_AT_ONCE):
            some = test[start : start + _TESTED_AT_ONCE]
            parts.append(outputs_for(contender.setup, contender.model, some))
            if self.situation.clock.is_overrun(_GRACE):
                break
        outputs = torch.cat(parts)
        return HeldOut(test[: len(outputs)], outputs)

    def _solve_again(self, chosen: Contender, samples: Samples) -> int:
        setup, clock = chosen.setup, self.situation.clock
        assert isinstance(setup, TransferSetup)
        extractor, needed = setup.extractor(Design.of(chosen.config)), self._seconds_needed(chosen)
        samples = fairly_ordered(samples)
        most = type(setup.settings).model_fields["head_samples"].default
        extractor.extract(samples[:most], lambda: clock.left > needed)
        samples = samples[np.flatnonzero(extractor.store.has(samples))[:most]]
        setup.fit_head(chosen.model.to(setup.device), chosen.config, samples)
        return len(samples)

    def _train_on(
        self,
        chosen: Contender,
        samples: Samples,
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
        scoring = final_pace * len(setup.task.validation) * (samples is setup.task.train)
        seconds = self.situation.clock.left - self.situation.seconds_to_test(final_pace) - scoring
        kept = Kept(self.file, f"{setup.fingerprint()} {config} {len(samples)}")
        state = kept.read()
        if state is None and seconds < _LEAST_EPOCHS * _TRAINING_PASSES * pace * len(samples):
            return None
        training = TimedTraining(setup, samples, config, seed + 1, seconds, most_epochs)
        if state is None:
            training.model.network.load_state_dict(chosen.model.network.state_dict())
        else:
            training.take_up(state)
        noun = setup.task.wording().inputs
        self.say(f"Training it further on {len(samples):,} {noun}, for up to {seconds:.0f} s.")
        last_save = time.monotonic()
        try:
            for _ in training.run():
                if time.monotonic() - last_save >= _SECONDS_BETWEEN_SAVES:
                    kept.write(training.state())
                    last_save = time.monotonic()
        except FloatingPointError:
            self.say("That diverged, so the model stays as it was.")
            return None
        epochs = chosen.epochs + training.epochs
        return replace(chosen, config=config, model=training.model, epochs=epochs)
