"""Tell whether a resumed training differs from an unbroken one by chance, or because state is lost.

A sound one may differ: a GPU's sums are not repeatable, and LightGBM's bagging starts afresh. But
chance errs to either side, and lost state to one.
"""

import math
import mmap
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from evaluators.check.rehearsal import Rehearsal
from evaluators.errors import ContractError
from evaluators.job import JobSpec

EPOCHS_AFTER_THE_BREAK = 2  # a lost schedule may show only in the second
_TRIALS = 10  # by chance, all err to one side once in 512 times
_REPEATS = 5
_LARGE_SHARE = 0.1
_TRIFLE = 0.01
_TREES = re.compile(rb"bagging_fraction|gbtree")  # in the models of LightGBM and XGBoost
_REMEDY = (
    "Load from job.checkpoint all that training changes (weights, optimiser, schedule, random "
    "state), and size schedules by job.full_epochs, not job.epochs."
)

Train = Callable[[str, JobSpec, Path | None], Rehearsal]


class Resuming:
    """These are trainings of one candidate, of which none is run twice unless asked."""

    def __init__(self, train: Train, spec: JobSpec) -> None:
        self._train, self._spec = train, spec
        self.unbroken = cache(self._unbroken)
        self.resumed = cache(self._resumed)

    def remarks(self) -> Iterator[str]:
        """Yield remarks on resuming. Raise ContractError if chance cannot explain a gap."""
        seed, end, metric = self._spec.seed, self._spec.to_epoch, self._spec.metric
        whole, resumed = self.unbroken(seed, end), self.resumed(seed, 1)
        self._check_optimisers(whole, resumed)
        # Other metrics may be clocks. A loss shows what an accuracy is too coarse for.
        losses = sorted(name for name in whole.last_report if "loss" in name.lower())
        names = [name for name in dict.fromkeys([metric, *losses]) if _side(whole, resumed, name)]
        if not names:
            return
        for name in names[:2]:
            if evidence := self._against_chance(name):
                raise ContractError(f"{_difference(whole, resumed, name)} {evidence} {_REMEDY}")
        if _side(whole, self._unbroken(seed, end), names[0]):
            yield (
                f"Two equal jobs gave different values of {names[0]}, so resuming could only be "
                "verified to within that noise. Seed all randomness from job.seed."
            )
        else:
            yield (
                f"{_difference(whole, resumed, names[0])} It does not always err to that side, so "
                "this may be chance, as where a random generator starts afresh, which is harmless. "
                "But make sure that the checkpoint holds the optimiser's state."
            )

    def _check_optimisers(self, whole: Rehearsal, resumed: Rehearsal) -> None:
        """Compare torch's optimisers directly, which needs no guess, however noisy the training."""
        if len(whole.second_epoch) != len(resumed.second_epoch):
            return
        for had, has in zip(whole.second_epoch, resumed.second_epoch, strict=True):
            if had.has_state and not has.has_state:
                raise ContractError(
                    "Resumed after epoch 1, the optimiser starts without its state, such as "
                    "momentum. Save its state_dict(), and load that from job.checkpoint."
                )
            rates = zip(had.rates, has.rates, strict=False)
            if all(math.isclose(*pair, rel_tol=1e-6) for pair in rates):
                continue
            if had in self._unbroken(self._spec.seed, self._spec.to_epoch).second_epoch:
                raise ContractError(
                    f"Resumed after epoch 1, the optimiser's learning rates are {list(has.rates)}; "
                    f"unbroken, {list(had.rates)}. {_REMEDY}"
                )

    def _against_chance(self, name: str) -> str | None:
        seed, end = self._spec.seed, self._spec.to_epoch
        whole = self.unbroken(seed, end)
        # Another seed may diverge, or converge before it saves. Neither says anything of resuming.
        with suppress(ContractError, KeyError):
            others = (self.unbroken(seed + number, end) for number in range(1, _REPEATS))
            if any(other.curve(name) != whole.curve(name) for other in others):
                return self._large_and_repeatable(name) or self._one_sided(
                    name,
                    [(seed + number, 1) for number in range(_TRIALS)],
                    f"It errs to that side with each of {_TRIALS} seeds.",
                )
            if _holds_trees(self.unbroken(seed, 1).checkpoints[1]):
                # Every job draws the same bags, which may err to one side. No optimiser is lost.
                replays = not _side(self.unbroken(seed, end - 1), self.resumed(seed, 1), name)
                return "It starts again from nothing." if replays else None
            breaks = range(1, self._spec.full_epochs)[:_TRIALS]
            return self._large_and_repeatable(name) or self._one_sided(
                name,
                [(seed, epoch) for epoch in breaks],
                f"It errs to that side wherever it is resumed, up to epoch {breaks[-1]}, and "
                "job.seed changes nothing. If chance has a part, seed it from that.",
            )
        return None

    def _large_and_repeatable(self, name: str) -> str | None:
        seed, end = self._spec.seed, self._spec.to_epoch
        whole, resumed = self.unbroken(seed, end), self.resumed(seed, 1)
        values = (run.last_report.get(name, math.nan) for run in (whole, resumed))
        if math.isclose(*values, rel_tol=_LARGE_SHARE):
            return None
        for other in range(seed + 1, seed + 1 + _REPEATS):
            if _side(resumed, self._resumed(seed, 1, other), name):
                return None
            if _side(whole, self._unbroken(seed, end), name):
                return None
        return "Nothing random was seen that could explain it."

    def _one_sided(self, name: str, trials: list[tuple[int, int]], evidence: str) -> str | None:
        """Return `evidence` if all trials err to one side.

        A trial is a seed and an epoch to resume at.
        """
        sides, gaps, progress = set(), 0.0, 0.0
        for seed, epoch in trials:
            whole, resumed = self.unbroken(seed, self._end(epoch)), self.resumed(seed, epoch)
            sides.add(_side(whole, resumed, name))
            if len(sides) > 1:
                return None
            gaps += abs(whole.last_report[name] - resumed.last_report[name])
            progress += abs(whole.last_report[name] - self.unbroken(seed, epoch).last_report[name])
        # Drawing the first epoch's batches again costs a trifle too.
        return evidence if gaps > _TRIFLE * progress else None

    def _end(self, epoch: int) -> int:
        return min(epoch + EPOCHS_AFTER_THE_BREAK, self._spec.full_epochs)

    def _unbroken(self, seed: int, end: int) -> Rehearsal:
        step = "Training epoch 1" if end == 1 else f"Training epochs 1 to {end}"
        return self._train(step, replace(self._spec, seed=seed, to_epoch=end), None)

    def _resumed(self, seed: int, epoch: int, new_seed: int | None = None) -> Rehearsal:
        checkpoint = self.unbroken(seed, epoch).checkpoints[epoch]
        spec = replace(
            self._spec, seed=new_seed or seed, from_epoch=epoch, to_epoch=self._end(epoch)
        )
        return self._train("Resuming", spec, checkpoint)


def _side(one: Rehearsal, other: Rehearsal, name: str) -> int:
    """Return 1 or -1 as the other run ends higher or lower, and 0 within single precision."""
    ours, theirs = (run.last_report.get(name, math.nan) for run in (one, other))
    return 0 if math.isclose(ours, theirs, rel_tol=1e-6) else (theirs > ours) - (theirs < ours)


def _holds_trees(checkpoint: Path) -> bool:
    for path in checkpoint.rglob("*"):
        if path.is_file() and path.stat().st_size:
            with (
                path.open("rb") as file,
                mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as held,
            ):
                if _TREES.search(held):
                    return True
    return False


def _difference(whole: Rehearsal, resumed: Rehearsal, name: str) -> str:
    return (
        f"Resumed after epoch 1, {name} ends at {resumed.last_report[name]:.7g}; "
        f"unbroken, at {whole.last_report[name]:.7g}."
    )
