"""The Job contract: all that an evaluator sees of a search."""

import copy
import logging
import math
import operator
import sys
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol, Self

from evaluators.errors import ContractError, Diverged, did_you_mean

logger = logging.getLogger("evoladder.job")


class StopRequested(BaseException):
    """Raised by `Job.save` once the checkpoint is safe. `except Exception` lets it pass."""


@dataclass(frozen=True)
class JobSpec:
    key: str
    config: dict[str, Any]
    seed: int
    metric: str
    from_epoch: int
    to_epoch: int
    full_epochs: int
    objectives: tuple[str, ...] = ()
    """Of several, those that a full training must report. The first is `metric`."""
    reported_earlier: tuple[str, ...] = ()
    """Those of them that the candidate has from the epochs before this job."""

    def given(self, attributes: Container[str]) -> Self:
        """An objective that is an attribute need not be reported."""
        left = tuple(name for name in self.objectives if name not in attributes)
        return replace(self, metric=left[0] if left else self.metric, objectives=left)


class Channel(Protocol):
    """Where a job's reports and checkpoints go."""

    def reported(self, epoch: int, metrics: dict[str, float]) -> None: ...

    def converged(self) -> None: ...

    def new_folder(self) -> Path:
        """An empty folder, which is no checkpoint until it is passed to `saved`."""

    def saved(self, epoch: int, folder: Path) -> None: ...

    def stop_requested(self) -> bool: ...


class Job:
    """One stretch of one candidate's training. The search makes these; evaluators receive them.

    Attributes:
        key: the candidate's name.
        config: its genes' values, without the inactive ones.
        seed: the same for every job of this candidate and replicate.
        epochs: the epochs to train, counted from 1.
        full_epochs: the length of a full training, for learning-rate schedules.
        checkpoint: the read-only folder last saved for this candidate, or None.
        device: "cpu" or "cuda". A worker sees only its own GPUs.
    """

    def __init__(
        self, spec: JobSpec, channel: Channel, checkpoint: Path | None, device: str
    ) -> None:
        self.key = spec.key
        self.config = copy.deepcopy(spec.config)
        self.seed = spec.seed
        self.epochs = range(spec.from_epoch + 1, spec.to_epoch + 1)
        self.full_epochs = spec.full_epochs
        self.checkpoint = checkpoint
        self.device = device
        self._spec = spec
        self._channel = channel
        self._epoch: int | None = None
        self._values: dict[str, float] = {}  # reported for that epoch, finite or not
        self._latest: dict[str, float] = {}  # the same, at whatever epoch
        self._converged = False
        self._held: Path | None = None

    def report(self, at: int | None = None, named: object = None, /, **metrics: Any) -> None:
        """`report(epoch, **metrics)`: record the metrics after an epoch. They may also be a dict.

        Only the job's last epoch must be reported, and only there must the search metric be finite.
        A metric called `epoch` is left out, or serves as the epoch where no other is given.
        """
        if named is not None and not isinstance(named, Mapping):
            raise ContractError(f"name the metrics: job.report(epoch, {self._spec.metric}=...)")
        given = {str(name): value for name, value in (named or {}).items()} | metrics
        epoch = self._checked_epoch(given.pop("epoch", None) if at is None else at)
        if self._spec.metric != "epoch":
            given.pop("epoch", None)  # a trainer's own count may start at 0, or have fractions
        numbers = {name: as_number(name, value) for name, value in given.items()}
        self._channel.reported(epoch, {k: v for k, v in numbers.items() if math.isfinite(v)})
        if epoch != self._epoch:
            self._epoch, self._values = epoch, {}
        self._values |= numbers
        self._latest |= numbers
        if self._held is not None and self._spec.metric in self._values:
            self._channel.saved(epoch, self._held)
            self._held = None

    @contextmanager
    def save(self) -> Iterator[Path]:
        """Give a folder to fill, which becomes the checkpoint of the epoch last reported.

        It counts whole or not at all. If the search is stopping, the block saves and then
        raises a BaseException, which must be left to pass.
        """
        if self._epoch is None and self.full_epochs > 1:
            raise ContractError("job.save() marks the epoch last reported: call job.report() first")
        epoch = self._epoch or self._spec.to_epoch
        folder = self._channel.new_folder()
        yield folder
        if epoch == self._spec.to_epoch and self._spec.metric not in self._values:
            self._held = folder  # a last epoch's checkpoint ends the job, so its result goes first
            return
        self._channel.saved(epoch, folder)
        if self._channel.stop_requested():
            raise StopRequested

    def finish(self) -> None:
        """Say that training has converged: return next, and the last report counts as full."""
        self._converged = True
        self._channel.converged()

    def _checked_epoch(self, epoch: Any) -> int:
        try:
            number = operator.index(epoch)
        except TypeError:
            raise ContractError(f"the epoch must be an integer, not {epoch!r}") from None
        if not self._spec.from_epoch < number <= self._spec.to_epoch:
            raise ContractError(
                f"epoch {number} was reported, but this job is epochs {self._spec.from_epoch + 1} "
                f"to {self._spec.to_epoch}: loop over job.epochs"
            )
        if self._epoch is not None and number < self._epoch:
            raise ContractError(f"epoch {number} was reported after epoch {self._epoch}")
        return number


def conclude(job: Job, returned: object, is_of_the_last_epoch: bool = False) -> None:
    """Take what the evaluator returned, and raise ContractError unless the job has its result."""
    metric, last = job._spec.metric, job._spec.to_epoch
    if len(job._spec.objectives) > 1 and isinstance(returned, tuple | list):
        returned = _named_in_order(returned, job._spec.objectives)
    is_short = job._epoch is not None and job._epoch < last and not job._converged
    if is_short and is_of_the_last_epoch and returned is not None:
        job.report(last, returned if isinstance(returned, Mapping) else {metric: returned})
    elif is_short:
        raise ContractError(
            f"the evaluator returned after epoch {job._epoch}, before the job's last epoch, "
            f"{last}. If training has converged, call job.finish() first."
        )
    if returned is not None:
        metrics = returned if isinstance(returned, Mapping) else {metric: returned}
        if metric in job._values:
            _take_beside_reports(job, metrics)
        else:
            job.report(job._epoch or last, metrics)
    if job._epoch is None:
        raise ContractError(
            f"the evaluator returned None and reported nothing: return {metric}, "
            f"or call job.report(epoch, {metric}=...)"
        )
    if metric not in job._values:
        raise ContractError(
            f"{metric!r} was not reported for epoch {job._epoch}, only {sorted(job._values)}."
            + did_you_mean(metric, job._values)
        )
    if not math.isfinite(job._values[metric]):
        raise Diverged(f"{metric} is {job._values[metric]} at epoch {job._epoch}")
    if job._converged or last == job.full_epochs:
        _require_every_objective(job)


def _named_in_order(values: Sequence[Any], names: Sequence[str]) -> dict[str, Any]:
    if len(values) != len(names):
        raise ContractError(
            f"{len(values)} values were returned for the objectives {', '.join(names)}: "
            "return one for each, in that order, or a dict"
        )
    return dict(zip(names, values, strict=True))


def _require_every_objective(job: Job) -> None:
    for name in job._spec.objectives:
        if name not in job._latest and name not in job._spec.reported_earlier:
            raise ContractError(
                f"the objective {name!r} is no attribute, and a full training has not reported "
                f"it, only {sorted(job._latest)}." + did_you_mean(name, job._latest)
            )
        if not math.isfinite(job._latest.get(name, 0)):
            raise Diverged(f"{name} is {job._latest[name]} at the end of training")


def _take_beside_reports(job: Job, returned: Mapping[Any, Any]) -> None:
    """What was reported stands. Whatever is no number, such as the model, is not a result."""
    numbers = {}
    for name, value in returned.items():
        with suppress(ContractError):
            numbers[str(name)] = as_number(name, value)
    for name, value in numbers.items():
        reported = job._values.get(name, math.nan)
        if math.isfinite(reported) and not math.isclose(value, reported, rel_tol=1e-6):
            logger.warning(
                "The evaluator returned %g for %s, but had reported %g at its last epoch. The "
                "report counts, and the returned value is not used. If it should be, report it.",
                *(value, name, reported),
            )
    if new := {name: value for name, value in numbers.items() if name not in job._values}:
        job.report(job._epoch, new)


def scratch_folder(job: Job) -> Path:
    """A folder that is swept away even if the worker is killed."""
    return job._channel.new_folder()


def as_number(name: str, value: Any) -> float:
    """Python numbers, numpy scalars and one-element tensors are numbers; text is not."""
    try:
        masks = sys.modules.get("numpy.ma")
        if masks and masks.is_masked(value) and value.size == 1:
            return math.nan  # `item` would give whatever lies under the mask
        plain = value.item() if hasattr(value, "item") else value
        if not isinstance(plain, str | bytes | bytearray):
            return float(plain)
    except (TypeError, ValueError, RuntimeError, OverflowError):
        pass
    raise ContractError(f"{name} must be one number, not {value!r:.80}")


def finite_numbers(values: object, source: str) -> dict[str, float]:
    """Check the result of `scores` or `attributes`. None, NaN and infinity are missing values."""
    if not isinstance(values, Mapping):
        raise ContractError(f"{source} must return {{name: number}}, not {values!r:.80}")
    numbers = {str(k): as_number(k, v) for k, v in values.items() if v is not None}
    return {name: number for name, number in numbers.items() if math.isfinite(number)}
