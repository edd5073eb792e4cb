"""Try an evaluator against the Job contract, before a search spends a night on it."""

import json
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from anyio.from_thread import BlockingPortal, start_blocking_portal

from evaluators.check.rehearsal import Rehearsal, call
from evaluators.check.resuming import EPOCHS_AFTER_THE_BREAK, Resuming
from evaluators.errors import ContractError
from evaluators.integrations.command import run_command
from evaluators.job import Job, JobSpec, finite_numbers
from evaluators.settings import Context, Evaluator

_EPOCHS = 1 + EPOCHS_AFTER_THE_BREAK
_SEED = 1
_BLOCKING_SECONDS = 1.0


def check_evaluator(
    evaluator: Callable[[Job], Any] | Sequence[str],
    config: Mapping[str, Any],
    *,
    metric: str = "value",
    epochs: int = 1,
    folds: int | None = None,
    device: str = "cpu",
) -> list[str]:
    """Train one candidate for up to three epochs: unbroken, in two jobs, and asked to stop.

    Where resuming changes the result, it trains more, to tell chance from lost state.

    Args:
        evaluator: a function, plain or async, or a command as a list of words.
        config: the candidate's genes.
        metric: the name that the search optimises.
        epochs: the length of a full training.
        folds: in place of `epochs`, the number of folds.
        device: what `job.device` is.

    Returns:
        Remarks on what is allowed but wasteful, such as never saving a checkpoint.

    Raises:
        ContractError: saying what breaks the contract.
    """
    train = evaluator if callable(evaluator) else partial(run_command, evaluator)
    key = json.dumps(dict(config), sort_keys=True, default=str)
    context = Context(
        None, frozenset(config), metric, folds or epochs, frozenset(), device, has_folds=bool(folds)
    )
    return check(Evaluator(train), key, dict(config), context)


def check(evaluator: Evaluator, key: str, config: dict[str, Any], context: Context) -> list[str]:
    """Do what `check_evaluator` does, for an evaluator with its proxies and attributes."""
    epochs = -(-context.epochs // context.report_every)  # from one report to the next counts as one
    spec = JobSpec(key, config, _SEED, context.metric, 0, min(epochs, _EPOCHS), epochs)
    directions = dict(zip(context.objectives or [context.metric], context.directions, strict=False))
    score: Literal["last", "best"] = "best" if context.any_epoch_counts else "last"
    spec = replace(spec, objectives=context.objectives, directions=directions, score=score)
    spec = replace(spec, has_folds=context.has_folds)
    with (
        tempfile.TemporaryDirectory(prefix="evoladder-check-") as folder,
        start_blocking_portal() as portal,
    ):
        return _Check(evaluator, spec, context, Path(folder), portal).remarks()


class _Check:
    def __init__(
        self,
        evaluator: Evaluator,
        spec: JobSpec,
        context: Context,
        folder: Path,
        portal: BlockingPortal,
    ) -> None:
        self._evaluator = evaluator
        self._spec = spec
        self._context = context
        self._device = context.device
        self._folder = folder
        self._portal = portal

    def remarks(self) -> list[str]:
        self._check_cheap_functions()
        if self._context.stop_or_go:
            return list(self._in_place())
        if self._spec.has_folds:  # Folds need no checkpoint.
            return list(_blocking(self._train("Running the first folds", self._spec)))
        runs = Resuming(self._train, self._spec)
        # First, so that a model left in the module's state cannot stand in for the checkpoint.
        start = runs.unbroken(_SEED, 1)
        if self._spec.to_epoch == 1 or start.finished_early or start.goes_on_in_place:
            return list(_blocking(start))
        unbroken = runs.unbroken(_SEED, self._spec.to_epoch)
        return [*self._resuming(start, runs), *self._stopping(unbroken), *_blocking(unbroken)]

    def _check_cheap_functions(self) -> None:
        job = Job(self._spec, Rehearsal(self._folder), None, self._device)
        for name, function, argument in (
            ("attributes", self._evaluator.attributes, job.config),
            ("proxies", self._evaluator.scores, job),
        ):
            if function is not None:
                with _step(f"Calling the {name} function"):
                    found = finite_numbers(call(function, argument, self._wait), "it")
                if name == "attributes":
                    self._spec = self._spec.given(found)

    def _in_place(self) -> Iterator[str]:
        run = self._train("Training to a rung", self._spec)
        if run.was_told_to_stop and not run.stopped:
            yield (
                "The job went on after it was told to stop, which wastes its worker. job.report() "
                "then raises a BaseException: replace a bare `except:` with `except Exception:`."
            )
        yield from _blocking(run)

    def _resuming(self, start: Rehearsal, runs: Resuming) -> Iterator[str]:
        if 1 not in start.checkpoints:
            yield "No checkpoint was saved at a job's end: promotions will train from epoch 1."
            return
        before = _fingerprint(start.checkpoints[1])
        runs.resumed(_SEED, 1)
        if _fingerprint(start.checkpoints[1]) != before:
            raise ContractError("job.checkpoint was changed. It is read-only: use job.save().")
        yield from runs.remarks()

    def _stopping(self, unbroken: Rehearsal) -> Iterator[str]:
        if not any(epoch < max(unbroken.reports) for epoch in unbroken.checkpoints):
            if unbroken.checkpoints:
                yield "Checkpoints are saved only at a job's end: a stop loses the whole job."
            return
        if not self._train("Asking it to stop", self._spec, stopping=True).stopped:
            raise ContractError(
                "The job did not stop when asked. job.save() then raises a BaseException, which "
                "must be left to pass: replace a bare `except:` with `except Exception:`."
            )

    def _train(
        self, step: str, spec: JobSpec, checkpoint: Path | None = None, stopping: bool = False
    ) -> Rehearsal:
        context = self._context
        every = context.report_every
        rehearsal = Rehearsal(self._folder, stopping, every)
        spec = replace(
            spec,
            from_epoch=spec.from_epoch * every,
            to_epoch=min(spec.to_epoch * every, context.epochs),
            full_epochs=context.epochs,
            report_every=every,
            stop_or_go=context.stop_or_go,
        )
        if checkpoint:  # only the unbroken trainings show whether every objective is reported
            spec = replace(spec, reported_earlier=spec.objectives)
        job = Job(spec, rehearsal, checkpoint, self._device)
        with _step(step):
            rehearsal.run(self._evaluator.train, job, self._portal)
        return rehearsal

    def _wait(self, result: Any) -> Any:
        return self._portal.call(lambda: result)


@contextmanager
def _step(name: str) -> Iterator[None]:
    try:
        yield
    except ContractError as error:
        raise ContractError(f"{name} failed: {error}") from error.__cause__


def _fingerprint(folder: Path) -> dict[Path, tuple[int, int]]:
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: (path.stat().st_size, path.stat().st_mtime_ns) for path in files}


def _blocking(rehearsal: Rehearsal) -> Iterator[str]:
    if rehearsal.longest_block > _BLOCKING_SECONDS:
        yield (
            f"The async evaluator held the event loop for {rehearsal.longest_block:.1f} s, which "
            "stalls the whole search. Await slow work, or make it a plain function."
        )
