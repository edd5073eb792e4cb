"""The Job contract: all that an evaluator sees of a search."""

import copy
import functools
import json
import math
import operator
import os
import re
import shutil
import sys
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Protocol, Self

from evaluators.errors import ContractError, Diverged, InfinitelyBad, SetupError, did_you_mean
from evaluators.links import make_portable

GRAPH = "graph:"
"""A score whose name begins so describes a candidate, and does not say that more is better."""

FOLD = "fold_"
"""With this prefix, a metric is one fold's own value, and not the mean."""

PREDICTIONS = ".predictions-"
"""An attachment whose name begins so holds the validation predictions of one epoch or fold."""


def predictions_name(epoch: int) -> str:
    return f"{PREDICTIONS}{epoch}.npy"


# Runs of letters, also split where camel case begins a word.
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_MEASURE = r"acc(?:uracy)?|loss|err(?:or)?|score|auc|f|r?mse|mae|ppl|perplexity|top"
_TEST_WORD = re.compile(rf"(?:{_MEASURE})?test(?:ing|set|data)?(?:{_MEASURE})?")


@functools.lru_cache(maxsize=4096)
def is_test_metric(name: str) -> bool:
    """Say whether a metric is of the test set, as `Test/acc` and `testAcc` are, not `latest`."""
    words = [*_WORD.findall(name), *re.findall("[a-z]+", name.lower())]
    return any(_TEST_WORD.fullmatch(word.lower()) for word in words)


HIDDEN = "__optuna__/"
"""Notes whose names begin so are kept for an Optuna study, and not shown to the user."""
RECORD = f"{HIDDEN}trial"
"""This note holds a trial's genes, config, steps, system attributes, times and values."""
STUDY_NAME = f"{HIDDEN}study name"
STUDY_SYSTEM_ATTR = f"{HIDDEN}study:"
STUDY_USER_ATTR = "study:"
ARTIFACT = "artifacts:"

TrialState = Literal["WAITING", "RUNNING", "COMPLETE", "PRUNED", "FAIL"]
Cursor = tuple[int, int, int]
"""This says how many notes, ended attempts and candidates a worker has heard of."""


@dataclass(frozen=True)
class StudyQuery:
    since: Cursor
    enqueue: dict[str, Any] | None = None
    """This is a config to be trained next."""
    stop: str | None = None
    """This says why the search is to end with this trial."""
    outcome: tuple[int, dict[str, float]] | None = None
    """A trial that was told to stop, and ran to its end, gives its last epoch and results here."""


@dataclass(frozen=True)
class SharedTrial:
    number: int
    state: TrialState
    values: list[float] | None
    notes: dict[str, str]
    """Each note is JSON, and the trial's record is among them."""


@dataclass(frozen=True)
class StudyNews:
    cursor: Cursor
    trials: list[SharedTrial]
    """These trials may have changed since the query's cursor."""
    notes: dict[str, str]
    """The study's own notes are each JSON."""
    is_fixed: bool
    """This says whether the trial must keep its config, even if another trial had it."""


LONGEST_NOTE = 1 << 20
MANY_EPOCHS = 200
UNKNOWN_EPOCHS = 2_000_000_000
"""This stands for the length of a full training until a trial has shown it.

No config may give so many. Released run directories store it as their first jobs' last epoch.
"""
ROUNDING = 1e-3
"""A returned value within this share of the reported one is that same value."""


class StopRequested(BaseException):
    """`Job.save` raises this once the checkpoint is safe. `except Exception` lets it pass."""


class Stopped(StopRequested):
    """`Job.report` raises this at the rung where a stop-or-go training is to end. Let it pass."""


@dataclass(frozen=True)
class JobSpec:
    key: str
    config: dict[str, Any]
    seed: int
    metric: str
    from_epoch: int
    to_epoch: int
    full_epochs: int
    report_every: int = 1
    stop_or_go: bool = False
    """This says whether `to_epoch` is only where the job first asks for a verdict."""
    objectives: tuple[str, ...] = ()
    """With several objectives, a full training must report these. The first is `metric`."""
    reported_earlier: tuple[str, ...] = ()
    """The candidate has these objectives from the epochs before this job."""
    number: int = 0
    """This is the candidate's id."""
    directions: Mapping[str, str] = field(default_factory=dict)
    """This says whether each objective is to be maximised or minimised, by name."""
    score: Literal["last", "best"] = "last"
    limits: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """This is the lowest and highest feasible value of each metric that a constraint bounds."""
    has_folds: bool = False
    """This says whether each epoch is a fold, whose report is the mean over the folds so far."""
    means: Mapping[str, float] = field(default_factory=dict)
    """With folds, these are the metrics' means over the folds before this job."""

    def given(self, attributes: Container[str]) -> Self:
        """An objective or a bounded value that is an attribute need not be reported."""
        left = tuple(name for name in self.objectives if name not in attributes)
        limits = {name: ends for name, ends in self.limits.items() if name not in attributes}
        metric = left[0] if left else self.metric
        return replace(self, metric=metric, objectives=left, limits=limits)

    @property
    def selecting(self) -> list[str]:
        """Return the reported metrics that decide how a candidate counts."""
        return list(dict.fromkeys((self.metric, *self.objectives, *self.limits)))

    def goodness(self, name: str, value: float) -> float:
        """Return an objective's value on a scale where higher is better."""
        return value if self.directions.get(name) == "maximize" else -value


@dataclass(frozen=True)
class Suggestions:
    """These are the genes that an evaluator which names its own has asked for so far."""

    genes: dict[str, dict[str, Any]]
    """The genes are in order, each as `[space.genes]` would give it."""
    config: dict[str, Any]
    late: tuple[str, ...]
    """The evaluator asked for these genes once its training was under way."""
    stage: Literal["training", "returned", "failed"]
    epochs: int | None = None
    """This is the length of its training, where the search has yet to learn one."""


class Channel(Protocol):
    """This says where a job's reports and checkpoints go."""

    def reported(self, epoch: int, metrics: dict[str, float]) -> None: ...

    def converged(self) -> None: ...

    def in_place(self) -> None:
        """The job starts from epoch 1, whatever was saved, and asks for a verdict at each rung."""

    def at_rung(self, epoch: int) -> int | None:
        """Wait for the verdict on a stop-or-go job: its next rung, or None to stop."""

    def noted(self, notes: dict[str, str]) -> None: ...

    def attached(self, folder: Path) -> None: ...

    def suggested(self, suggestions: Suggestions) -> None: ...

    def consult(self, query: StudyQuery) -> StudyNews | None:
        """Wait for news of the other trials. None means that no search is listening."""

    def new_folder(self) -> Path:
        """Return an empty folder, which is no checkpoint until it is passed to `saved`."""

    def saved(self, epoch: int, folder: Path) -> None: ...

    def stop_requested(self) -> bool: ...


class Job:
    """A job is one stretch of one candidate's training. Evaluators receive them from the search.

    Attributes:
        key: the candidate's name.
        config: its genes' values, without the inactive ones.
        seed: the same for every job of this candidate and replicate.
        epochs: the epochs to train, counted from 1.
        full_epochs: the length of a full training, for learning-rate schedules.
        stop_or_go: whether `epochs` runs to the end, and `report` stops the job at a rung.
        checkpoint: the read-only folder last saved for this candidate, or None.
        device: "cpu" or "cuda". A worker sees only its own GPUs.
    """

    def __init__(
        self, spec: JobSpec, channel: Channel, checkpoint: Path | None, device: str
    ) -> None:
        self.key = spec.key
        self.config = copy.deepcopy(spec.config)
        self.seed = spec.seed
        self._last = spec.full_epochs if spec.stop_or_go else spec.to_epoch
        self.epochs = range(spec.from_epoch + 1, self._last + 1)
        self.stop_or_go = spec.stop_or_go
        self.full_epochs = spec.full_epochs
        self.checkpoint = checkpoint
        self.device = device
        self._spec = spec
        self._channel = channel
        self._epoch: int | None = None
        self._values: dict[str, float] = {}  # reported for that epoch, finite or not
        self._latest: dict[str, float] = {}  # the same, at whatever epoch
        self._earlier = {name: set[float]() for name in spec.selecting}  # before that epoch
        self._means = dict(spec.means)
        self._converged = False
        self._held: Path | None = None
        self._predicted: tuple[int, Any] | None = None  # an epoch that may yet be the last
        self._predicted_folds = 0
        self._rung = spec.to_epoch
        self._passed = spec.from_epoch  # the last rung, or where it started
        self._is_stopped = False
        self._to_beat = -math.inf  # the goodness of the best earlier epoch that surely may count
        self._unchecked: dict[str, float] = {}  # the same, of those without a bounded metric

    @property
    def report_every(self) -> int:
        """This many epochs lie between reports. It is above 1 where an epoch is one step."""
        return self._spec.report_every

    @property
    def reports(self) -> Sequence[int]:
        """These of `epochs` are due a report: the multiples of `report_every`, and the last."""
        return reported_epochs(self.epochs, self.report_every)

    @property
    def folds(self) -> range:
        """These are the folds to run, counted from 0, in a search with `folds`."""
        if not self._spec.has_folds:
            raise SetupError("the search has no folds: give their number as search.folds")
        return range(self.epochs[0] - 1, self.epochs[-1])

    def report_fold(
        self, fold: int, named: Mapping[str, Any] | None = None, /, **metrics: Any
    ) -> None:
        """Record one fold's own scores, as in `job.report_fold(fold, loss=0.3)`.

        A candidate counts by each metric's mean over its folds so far. The fold's own value is
        kept as `fold_loss`. If the search is stopping, this raises a BaseException, which must be
        left to pass.

        Args:
            fold: the next of `job.folds`.
            named: metrics as a mapping, for names that cannot be keywords.
            **metrics: one number for each metric.
        """
        due = self._epoch or self.folds.start
        if fold != due or fold not in self.folds:
            raise ContractError(
                f"fold {fold!r} was reported, but this job has folds {self.folds[0]} to "
                f"{self.folds[-1]}: loop over job.folds, and report each once"
            )
        own = {str(n): as_number(n, value) for n, value in {**(named or {}), **metrics}.items()}
        if missing := [n for n in self._spec.selecting if n not in own]:
            raise ContractError(
                f"{missing[0]!r} was not reported for fold {fold}, only {sorted(own)}."
                + did_you_mean(missing[0], own)
            )
        # A metric that some fold lacks has no mean, and its mean so far must not pass for one.
        lost = dict.fromkeys(self._means.keys() - own.keys(), math.nan)
        self._means = lost | {
            name: (self._means.get(name, 0) * due + value) / (due + 1)
            for name, value in own.items()
            if name in self._means or not due
        }
        report_means(self, due + 1, self._means | {FOLD + n: value for n, value in own.items()})

    def report(self, at: int | None = None, named: object = None, /, **metrics: Any) -> None:
        """Record the metrics after an epoch, as in `job.report(epoch, loss=0.3)`.

        Only the job's last epoch must be reported, and only there must the search metric be finite.
        A metric called `epoch` is left out, or serves as the epoch where no other is given.

        Args:
            at: the epoch just trained, which is one of `job.epochs`.
            named: metrics as a mapping, for names such as "val/loss" that cannot be keywords.
            **metrics: one number for each metric. A tensor with one element will do.

        Raises:
            Stopped: in a stop-or-go job, at the rung where it is to end.
            ContractError: if the epoch is not this job's, or a value is no number.
        """
        self._refuse_with_folds("job.report")
        self._report(at, named, metrics)

    def _refuse_with_folds(self, what: str) -> None:
        if self._spec.has_folds:
            raise SetupError(
                f"{what} cannot go with search.folds. Give each of job.folds its own score with "
                f"job.report_fold(fold, {self._spec.metric}=...), and the search takes the mean."
            )

    def _report(self, at: int | None, named: object, metrics: dict[str, Any]) -> None:
        if self._is_stopped:
            self._unwind()
            return
        if named is not None and not isinstance(named, Mapping):
            raise ContractError(f"name the metrics: job.report(epoch, {self._spec.metric}=...)")
        given = {str(name): value for name, value in (named or {}).items()} | metrics
        epoch = self._checked_epoch(given.pop("epoch", None) if at is None else at)
        if self._spec.metric != "epoch":
            given.pop("epoch", None)  # a trainer's own count may start at 0, or have fractions
        numbers = {name: as_number(name, value) for name, value in given.items()}
        self._pass_on(epoch, numbers)
        if epoch != self._epoch:
            self._leave_the_epoch()
            self._epoch, self._values = epoch, {}
        self._values |= numbers
        self._latest |= numbers
        if self._held is not None and self._spec.metric in self._values:
            self._channel.saved(epoch, self._held)
            self._held = None
        while self._rung <= epoch and self._is_due_a_verdict():
            self._await_verdict(epoch)

    def note(self, named: Mapping[str, Any] | None = None, /, **notes: Any) -> None:
        """Keep JSON values with the candidate. They replace earlier notes of the same names.

        Args:
            named: notes as a mapping, for names that cannot be keywords.
            **notes: values of at most 1 MB each as JSON. Arrays and paths are converted.
        """
        if named is not None and not isinstance(named, Mapping):
            raise ContractError("name the notes: job.note(name=value)")
        given = {str(name): value for name, value in (named or {}).items()} | notes
        self._channel.noted({name: as_note(name, value) for name, value in given.items()})

    def attach(self, path: str | os.PathLike[str], name: str | None = None) -> None:
        """Keep a copy of a file or folder with the candidate.

        Args:
            path: the file or folder to copy.
            name: the copy's name, without a folder. By default it is the original's.
        """
        source = Path(os.path.abspath(path))
        name = source.name if name is None else name
        if Path(name).name != name or name in ("", ".."):
            raise ContractError(f"an attachment's name must be a plain file name, not {name!r:.80}")
        if not source.exists():
            raise ContractError(f"there is no {source} to attach")
        folder = self._channel.new_folder()
        if folder.resolve().is_relative_to(source.resolve()):
            raise ContractError(f"{source} cannot be attached, as it holds the run directory")
        (shutil.copytree if source.is_dir() else shutil.copy)(source, folder / name)
        self._channel.attached(folder)

    def predictions(self, array: Any) -> None:
        """Keep the model's predictions on the validation data, from which `Run.ensemble` chooses.

        They go with the epoch last reported, and are kept if that is the one that counts. With
        folds, give each fold's own before its `report_fold`.

        Args:
            array: numbers that can be averaged, such as probabilities, as an array or a tensor.
                It has a row for each sample, in the same order for every candidate.
        """
        numbers = _as_array(array)
        if self._spec.has_folds:
            fold = self.folds.start + self._predicted_folds
            if fold not in self.folds or (self._epoch or self.folds.start) not in (fold, fold + 1):
                raise ContractError("with folds, call job.predictions once for each of job.folds")
            self._predicted, self._predicted_folds = (fold + 1, numbers), self._predicted_folds + 1
        elif self._epoch is None and self.full_epochs > 1:
            raise ContractError(
                "job.predictions() marks the epoch last reported: call job.report() first"
            )
        else:
            self._predicted = self._epoch or self._last, numbers
        if self._spec.has_folds or self._spec.metric not in self._values or wants_checkpoint(self):
            self._keep_predictions()

    def _keep_predictions(self) -> None:
        if self._predicted and not self._is_stopped:
            import numpy as np

            (epoch, numbers), self._predicted = self._predicted, None
            folder = self._channel.new_folder()
            np.save(folder / predictions_name(epoch), numbers, allow_pickle=False)
            self._channel.attached(folder)

    @contextmanager
    def save(self) -> Iterator[Path]:
        """Give a folder to fill, which becomes the checkpoint of the epoch last reported.

        It counts whole or not at all. If the search is stopping and epochs are left, the block
        saves and then raises a BaseException, which must be left to pass.
        """
        if self._epoch is None and self.full_epochs > 1:
            raise ContractError("job.save() marks the epoch last reported: call job.report() first")
        epoch = min(self._epoch or self._last, self._rung)  # as its report was filed
        folder = self._channel.new_folder()
        yield folder
        make_portable(folder)
        if self._is_stopped:
            return
        if epoch == self._rung and self._spec.metric not in self._values:
            self._held = folder  # the result at a rung goes before its checkpoint
            return
        self._channel.saved(epoch, folder)
        # After its last epoch an evaluator may still have something to measure or return.
        if epoch < self._last and not self._converged and self._channel.stop_requested():
            raise StopRequested

    def finish(self) -> None:
        """Say that training has converged: return next, and the last report counts as full."""
        self._refuse_with_folds("job.finish")
        if self._is_stopped:
            return
        self._converged = True
        self._keep_predictions()
        if self._epoch == self._passed:
            self._pass_on(self._epoch, self._values)  # the job since that rung has no result yet
        self._channel.converged()

    def _pass_on(self, epoch: int, numbers: dict[str, float]) -> None:
        """The first report past a stop-or-go job's rung counts as that rung's."""
        self._channel.reported(min(epoch, self._rung), dict(numbers))

    def _is_due_a_verdict(self) -> bool:
        is_over = self._converged or self._is_stopped
        return self._rung < self._last and self._spec.metric in self._values and not is_over

    def _await_verdict(self, epoch: int) -> None:
        self._require_finite(self._spec.metric, f"at epoch {epoch}")
        rung = self._channel.at_rung(epoch)
        if rung is None:
            self._is_stopped = True
            self._unwind()
            return
        self._passed, self._rung = self._rung, rung
        if epoch > self._passed:
            self._pass_on(epoch, self._values)

    def _unwind(self) -> None:
        """Only in a stop-or-go search does the user's code expect `Stopped`."""
        if self._spec.stop_or_go:
            raise Stopped

    def _require_finite(self, name: str, when: str) -> None:
        value = self._latest.get(name, 0.0)
        if not math.isfinite(value):
            kind = InfinitelyBad if self._spec.goodness(name, value) == -math.inf else Diverged
            raise kind(f"{name} is {value} {when}")

    def _leave_the_epoch(self) -> None:
        spec, values = self._spec, self._values
        known = [name for name in self._earlier if math.isfinite(values.get(name, math.nan))]
        for name in known:
            self._earlier[name].add(values[name])
        if spec.score == "last" or not self._leads():
            return
        goodness = spec.goodness(spec.metric, values[spec.metric])
        if len(known) == len(self._earlier):
            self._to_beat = goodness
        for name in spec.limits.keys() - values.keys():
            self._unchecked[name] = max(goodness, self._unchecked.get(name, -math.inf))

    def _leads(self) -> bool:
        """Say whether the latest epoch is the job's best so far, and breaks no constraint."""
        spec, values = self._spec, self._values
        bounded = [(values[name], *ends) for name, ends in spec.limits.items() if name in values]
        goodness = spec.goodness(spec.metric, values.get(spec.metric, math.nan))
        # The other objectives settle a tie.
        is_better = goodness >= self._to_beat if spec.objectives else goodness > self._to_beat
        return is_better and all(low <= value <= high for value, low, high in bounded)

    def _checked_epoch(self, epoch: Any) -> int:
        try:
            number = operator.index(epoch)
        except TypeError:
            raise ContractError(f"the epoch must be an integer, not {epoch!r}") from None
        if number not in self.epochs:
            raise ContractError(
                f"epoch {number} was reported, but this job is epochs {self.epochs.start} "
                f"to {self._last}: loop over job.epochs"
            )
        if self._epoch is not None and number < self._epoch:
            raise ContractError(f"epoch {number} was reported after epoch {self._epoch}")
        return number


def conclude(job: Job, returned: object, is_of_the_last_epoch: bool = False) -> None:
    """Take what the evaluator returned, and raise ContractError unless the job has its result."""
    with suppress(Stopped):  # the job has its result, at a rung
        if not job._is_stopped:
            _conclude(job, returned, is_of_the_last_epoch)


def _conclude(job: Job, returned: object, is_of_the_last_epoch: bool) -> None:
    metric, last = job._spec.metric, job._last
    if job._spec.has_folds:
        if job._epoch != last or isinstance(returned, int | float | Mapping):
            job._refuse_with_folds("A returned result, or a fold without a report,")
        returned = None
    if len(job._spec.objectives) > 1 and isinstance(returned, tuple | list):
        returned = _named_in_order(returned, job._spec.objectives)
    is_short = job._epoch is not None and job._epoch < last and not job._converged
    if is_short and is_of_the_last_epoch and returned is not None:
        job.report(last, returned if isinstance(returned, Mapping) else {metric: returned})
    elif is_short:
        raise ContractError(
            f"the evaluator returned after epoch {job._epoch}, before the job's last epoch, "
            f"{last}. If training has converged, call job.finish() first." + _hint_on_steps(job)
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
    job._require_finite(metric, f"at epoch {job._epoch}")
    if job._converged or last == job.full_epochs:
        _require_every_objective(job)
        _refuse_stale_metrics(job)
    _refuse_an_unchecked_best(job)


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
        job._require_finite(name, "at the end of training")


def _refuse_stale_metrics(job: Job) -> None:
    """A metric that changes says nothing of the last epoch, unless it is reported there."""
    for name, earlier in job._earlier.items():
        if len(earlier) > 1 and name not in job._values and job._spec.score == "last":
            raise SetupError(
                f"{name} decides how a candidate counts, and changes in training, but it was not "
                f"reported for the last epoch, {job._epoch}. Report it there too."
            )


def _refuse_an_unchecked_best(job: Job) -> None:
    job._leave_the_epoch()
    for name, goodness in job._unchecked.items():
        if name in job._latest and goodness > job._to_beat:
            raise SetupError(
                f'With score = "best", the best epoch had no {name} to check against its '
                f"constraint. Report {name} at every epoch, or give it as an attribute."
            )


def _hint_on_steps(job: Job) -> str:
    if job.full_epochs < MANY_EPOCHS or job.report_every > 1 or job.stop_or_go:
        return ""
    return " If it reports every so many steps, give that number as search.report_every."


def _take_beside_reports(job: Job, returned: Mapping[Any, Any]) -> None:
    """What was reported stands. Whatever is no number, such as the model, is not a result."""
    numbers = {}
    for name, value in returned.items():
        with suppress(ContractError):
            numbers[str(name)] = as_number(name, value)
    for name in job._spec.selecting:
        if name in numbers and name in job._values and not _was_reported(job, name, numbers[name]):
            raise SetupError(
                f"The evaluator gave {numbers[name]:g} as its result for {name}, but had reported "
                f"{job._values[name]:g} at its last epoch, {job._epoch}. If the best epoch is to "
                'count, set score = "best" under [search], and return nothing. If the result is, '
                f"report it for that epoch: job.report(epoch, {name}=...) replaces the first one."
            )
    if new := {name: value for name, value in numbers.items() if name not in job._values}:
        job.report(job._epoch, new)


def _was_reported(job: Job, name: str, value: float) -> bool:
    """Say whether a returned value only repeats the last report, or the best if that counts."""
    spec, last = job._spec, job._values[name]
    if math.isclose(value, last, rel_tol=ROUNDING) or not math.isfinite(last):
        return True
    # A resumed job may return the best of the epochs before it, which it has not reported.
    is_seen = any(math.isclose(value, seen, rel_tol=ROUNDING) for seen in job._earlier[name])
    return spec.score == "best" and (is_seen or job.epochs[0] > 1)


def reported_epochs(epochs: range, every: int) -> Sequence[int]:
    multiples = range(epochs.start + -epochs.start % every, epochs.stop, every)
    return [*multiples, epochs[-1]] if epochs and epochs[-1] % every else multiples


def as_note(name: str, value: object) -> str:
    def plain(other: Any) -> Any:
        if isinstance(other, os.PathLike):
            return os.fspath(other)
        if hasattr(other, "tolist"):
            return other.tolist()
        raise TypeError(f"it holds a {type(other).__name__}")

    try:
        text = json.dumps(value, default=plain)
    except (TypeError, ValueError) as error:
        raise ContractError(f"the note {name!r} is no JSON ({error}): use job.attach") from None
    if len(text) > LONGEST_NOTE:
        raise ContractError(f"the note {name!r} is over 1 MB as JSON: use job.attach")
    return text


def report_means(job: Job, count: int, means: Mapping[str, Any]) -> None:
    """Report the means over the first `count` folds. A stopping search goes on from there."""
    job._report(count, means, {})
    job._require_finite(job._spec.metric, f"after fold {count - 1}")
    if count < job._last:
        stop_if_asked(job)


def spec_of(job: Job) -> JobSpec:
    return job._spec


def go_on_in_place(job: Job) -> None:
    """Make a job stop-or-go, for a training call that a pause would change.

    Call it before the first report. The training starts from epoch 1, whatever was saved. Unless
    the whole search is stop-or-go, a stop raises nothing: ask `is_stopped` after each report.
    """
    if job._epoch is not None:
        raise SetupError(
            "This training call cannot pause, so it must come before the job's first report. "
            "Hook one call in each evaluator, and report after it."
        )
    job.checkpoint, job.stop_or_go = None, True
    job._last, job._passed = job.full_epochs, 0
    job.epochs = range(1, job.full_epochs + 1)
    job._channel.in_place()


def is_stopped(job: Job) -> bool:
    """Say whether the verdict at a rung was to stop. Later reports and saves are dropped."""
    return job._is_stopped


def wants_checkpoint(job: Job) -> bool:
    """Say whether the latest epoch may be the one that counts, so that its weights are wanted."""
    is_last = job._epoch == job._last or job._converged
    return not job._is_stopped and (is_last or (job._spec.score == "best" and job._leads()))


def save_as(job: Job, epoch: int, folder: Path) -> None:
    """Make a folder from `scratch_folder` the checkpoint of an epoch that was reported earlier."""
    job._channel.saved(epoch, folder)


def attach_all(job: Job, folder: Path) -> None:
    """Keep with the candidate what a folder from `scratch_folder` holds, without copying it."""
    job._channel.attached(folder)


def announce(job: Job, suggestions: Suggestions) -> None:
    job._channel.suggested(suggestions)


def consult(job: Job, query: StudyQuery) -> StudyNews | None:
    return job._channel.consult(query)


def send_notes(job: Job, notes: dict[str, str]) -> None:
    """Keep notes that are JSON already, and may be of any length."""
    job._channel.noted(notes)


def stop_if_asked(job: Job) -> None:
    """End the job without saving if the search is stopping. It resumes from its last checkpoint."""
    if job._channel.stop_requested():
        raise StopRequested


def scratch_folder(job: Job) -> Path:
    """Return a folder that is swept away even if the worker is killed."""
    return job._channel.new_folder()


def as_number(name: str, value: Any) -> float:
    """Convert a Python number, a numpy scalar or a one-element tensor to a float. Refuse text."""
    if type(value) is float:
        return value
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


def _as_array(given: Any) -> Any:
    """Copy an array or a tensor, since a training may go on to overwrite it."""
    import numpy as np  # a job that leaves no predictions need not load it

    try:
        if hasattr(given, "detach"):
            given = given.detach().cpu()
            given = given if given.element_size() > 4 else given.float()  # numpy has no bfloat16
        array = np.array(given)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ContractError(f"predictions must be one array of numbers: {error}") from None
    if array.dtype.kind not in "biuf" or not (array.ndim and array.size):
        raise ContractError(
            f"predictions must be numbers with a row for each sample, not {given!r:.80}. "
            "For classes, give their probabilities."
        )
    return array


def finite_numbers(values: object, source: str, bounded: Container[str] = ()) -> dict[str, float]:
    """Check the result of `scores` or `attributes`.

    None and NaN are missing values, and so is infinity, unless a constraint bounds it.
    """
    if not isinstance(values, Mapping):
        raise ContractError(f"{source} must return {{name: number}}, not {values!r:.80}")
    numbers = {str(k): as_number(k, v) for k, v in values.items() if v is not None}
    return {
        name: number
        for name, number in numbers.items()
        if math.isfinite(number) or (math.isinf(number) and name in bounded)
    }
