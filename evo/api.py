"""Searches from Python, in scripts and notebooks."""

import os
import signal
import statistics
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evaluators.errors import InputError as InputError
from evo.config.config import SearchConfig, parse_config
from evo.config.sections import TableSettings
from evo.config.stored import stored_config
from evo.core.candidate import Candidate
from evo.core.history import History
from evo.core.objectives import deviation
from evo.engine.protocol import Ending, State
from evo.reports.record import read_record
from evo.reports.run import Run, load
from evo.session.blocking import run_async, run_blocking
from evo.session.invocation import Confirmation, Invocation
from evo.store.database import snapshot
from evo.store.directory import RunDirectory
from evo.store.reading import replicate_checkpoints

PathLike = str | os.PathLike[str]
SpaceLike = str | Mapping[str, Any] | None
EvaluatorLike = Callable[..., Any] | PathLike | Mapping[str, Any]

NO_EVALUATOR: Mapping[str, Any] = {}
"""For ask and tell."""
# Keys of [evaluator] that are common enough to be arguments too.
_EVALUATOR_ARGUMENTS = ("proxies", "attributes", "resumable")


@dataclass(frozen=True)
class Confirmed:
    key: str
    config: dict[str, Any]
    searched: float
    """The value that the search saw. It is no part of the mean, as it won by it."""
    values: tuple[float, ...]
    """One for each fresh seed that did not fail."""
    objectives: dict[str, tuple[float, ...]] = field(default_factory=dict)
    """The same for every objective, by name. An attribute keeps the value that it has."""
    breaches: tuple[str, ...] = ()
    """How each fresh seed that breaks a constraint does so."""
    checkpoints: tuple[Path | None, ...] = ()
    """The folder that goes with each of `values`, or None where that seed saved none."""

    @property
    def mean(self) -> float | None:
        return statistics.mean(self.values) if self.values else None

    @property
    def std(self) -> float | None:
        return deviation(self.values) if len(self.values) > 1 else None


def search(space: SpaceLike, evaluator: EvaluatorLike, **settings: Any) -> Run:
    """Run a search to its end, or resume the one that `dir` holds.

    Args:
        space: a built-in space's name, a dict of genes, a whole [space] table, or None for a
            table with gene columns.
        evaluator: a function that takes a Job, "file.py:name", a table's path, or a whole
            [evaluator] table.
        **settings: any key of [search]; `dir` (by default "runs/search"); `constraints` and
            `options`, as in the config file; `proxies`, `attributes` and `resumable`, as in
            [evaluator]; `callbacks`, functions that get each event once it is on disk, or their
            names as "file.py:name";
            `fresh=True` to set the directory's search aside; `keep_results=True` if its results
            still hold though the evaluator or its data has changed; and `progress=False` for
            silence.

    Raises:
        InputError: for bad arguments or another program's results, before anything is written.
        SearchFailed: if the search could not go on. It can be resumed.
        KeyboardInterrupt: after Ctrl-C, once the jobs have saved.
    """
    invocation = invocation_of(space, evaluator, settings)
    _raise_unless_ended_well(invocation, run_blocking(invocation))
    return load(invocation.directory.path)


async def search_async(space: SpaceLike, evaluator: EvaluatorLike, **settings: Any) -> Run:
    """`search`, in your event loop. It handles no signals: cancel it to stop it."""
    invocation = invocation_of(space, evaluator, settings)
    _raise_unless_ended_well(invocation, await run_async(invocation))
    return load(invocation.directory.path)


def confirm(
    dir: PathLike,
    evaluator: EvaluatorLike | None = None,
    *,
    top: int | None = None,
    seeds: int = 5,
    keep_results: bool = False,
) -> list[Confirmed]:
    """Retrain the `top` best candidates with `seeds` fresh seeds each, outside the budget.

    By default they are the best three, or with several objectives the whole front.
    A search that was given a function needs it again as `evaluator`. If that has changed, but the
    search's results still hold, say so with `keep_results`.
    """
    directory, confirmation = RunDirectory.at(dir), Confirmation(top, seeds)
    invocation = confirming(directory, confirmation, evaluator, keep_results)
    _raise_unless_ended_well(invocation, run_blocking(invocation))
    return confirmed_in(directory, read_record(directory).history, confirmation)


def confirmed_in(
    directory: RunDirectory, history: History, confirmation: Confirmation
) -> list[Confirmed]:
    """Gather the results that a confirmation has so far, for each of its candidates."""
    seeds = confirmation.seeds

    def fresh(candidate: Candidate, name: str) -> tuple[float, ...]:
        replicates = candidate.replicate_values.items()
        return tuple(values[name] for n, values in replicates if n <= seeds and name in values)

    def checkpoints(candidate: Candidate) -> tuple[Path | None, ...]:
        with snapshot(directory) as db:
            saved = replicate_checkpoints(db, candidate.id, directory)
        return tuple(saved.get(n) for n in candidate.replicates if n <= seeds)

    return [
        Confirmed(
            candidate.key,
            dict(candidate.config),
            candidate.value or 0.0,
            tuple(value for n, value in candidate.replicates.items() if n <= seeds),
            {name: fresh(candidate, name) for name in history.objectives.names},
            tuple(why for n, why in candidate.replicate_breaches.items() if n <= seeds),
            checkpoints(candidate),
        )
        for candidate in history.finalists(confirmation.top)
    ]


def confirming(
    directory: RunDirectory,
    confirmation: Confirmation,
    evaluator: EvaluatorLike | None = None,
    keep_results: bool = False,
) -> Invocation:
    if any(count is not None and count < 1 for count in confirmation):
        raise InputError("top and seeds must each be at least 1")
    config = stored_config(directory, _evaluator_table(evaluator) if evaluator else {})
    if isinstance(config.evaluator, TableSettings):
        raise InputError("a table trains nothing, so there is no fresh seed to try")
    return Invocation(config, directory, confirmation=confirmation, keep_results=keep_results)


def config_of(
    space: SpaceLike, evaluator: EvaluatorLike, given: Mapping[str, Any], caller: str
) -> SearchConfig:
    settings, is_asked = dict(given), evaluator is NO_EVALUATOR
    extras = {key: settings.pop(key) for key in _EVALUATOR_ARGUMENTS if key in settings}
    data = {
        "space": _space_table(space),
        "evaluator": _evaluator_table(evaluator) | extras,
        "constraints": settings.pop("constraints", {}),
        "options": settings.pop("options", {}),
        "search": settings,
    }
    return parse_config(data, Path.cwd(), f"the arguments of evo.{caller}", is_asked)


def invocation_of(
    space: SpaceLike,
    evaluator: EvaluatorLike,
    given: Mapping[str, Any],
    caller: str = "search",
) -> Invocation:
    settings = {key: value for key, value in given.items() if value is not None}
    directory = RunDirectory.at(settings.pop("dir", "runs/search"))
    view = _live_view if settings.pop("progress", True) else nullcontext
    keys = ("callbacks", "fresh", "keep_results")
    steering = {key: settings.pop(key) for key in keys if key in settings}
    if isinstance(callbacks := steering.get("callbacks"), list | tuple):
        # Those that are named belong to the config, so that `evoladder resume` has them too.
        steering["callbacks"] = [it for it in callbacks if not isinstance(it, str)]
        if named := [it for it in callbacks if isinstance(it, str)]:
            settings["callbacks"] = named
    return Invocation(config_of(space, evaluator, settings, caller), directory, view, **steering)


def _live_view(directory: RunDirectory) -> AbstractContextManager[object]:
    from evo.reports.live import live_view  # its imports would hold up the first worker's start

    return live_view(directory)


def _space_table(space: SpaceLike) -> object:
    if space is None or isinstance(space, str):
        return {"name": space} if space else {}
    if not isinstance(space, Mapping):
        return space
    genes = space.get("genes")
    has_genes = isinstance(genes, Mapping) and all(isinstance(g, Mapping) for g in genes.values())
    return space if has_genes or isinstance(space.get("name"), str) else {"genes": space}


def _evaluator_table(evaluator: EvaluatorLike) -> dict[str, Any]:
    if isinstance(evaluator, Mapping):
        return {k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in evaluator.items()}
    if not isinstance(evaluator, str | os.PathLike):
        return {"function": evaluator}
    text = os.fspath(evaluator)
    is_function = ":" in text and text.rpartition(":")[2].isidentifier()
    return {"function" if is_function else "table": text}


def _raise_unless_ended_well(invocation: Invocation, ending: Ending) -> None:
    if invocation.callback_error:
        raise invocation.callback_error
    stopped_by = invocation.control.signal
    if stopped_by == signal.SIGINT:
        raise KeyboardInterrupt
    if stopped_by is not None:
        raise SystemExit(128 + stopped_by)
    if ending.state == State.FAILED:
        if ending.blames_jobs and invocation.last_failure:
            invocation.last_failure.add_note(ending.message.partition(" The last")[0])
            raise invocation.last_failure
        raise ending.error()
