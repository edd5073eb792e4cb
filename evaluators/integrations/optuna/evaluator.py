"""An Optuna objective as the evaluator."""

import math
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from evaluators.errors import ContractError, InputError, Pruned
from evaluators.integrations.optuna.live import LiveTrial
from evaluators.integrations.optuna.records import KnownTrials
from evaluators.integrations.optuna.trial import Trial
from evaluators.job import Job, Stopped, as_number, spec_of
from evaluators.references import Reference, name_of, resolve
from evaluators.settings import Context, Evaluator, EvaluatorSettings


def from_optuna(objective: Callable[[Any], Any] | str) -> dict[str, Any]:
    """An evaluator for `evo.search` that runs `objective(trial)` as it is. Give None as the space.

    The objective may also be named, as "file.py:objective".
    """
    return {"optuna": objective}


class OptunaSettings(EvaluatorSettings):
    """An Optuna objective. It names its own genes, so the config has no `[space]`."""

    optuna: Reference
    """`objective(trial)`, as "tune.py:objective" or "package.module:objective"."""

    @property
    def name(self) -> str:
        return f"Optuna's {name_of(self.optuna)}"

    @property
    def cannot_pause(self) -> bool:
        return True

    @property
    def names_its_genes(self) -> bool:
        return True

    def sources(self) -> dict[str, object]:
        return {"optuna": self.optuna}

    def load(self, context: Context) -> Evaluator:
        if not context.stop_or_go:
            raise InputError("an Optuna objective cannot pause: remove search.stop_or_go")
        # A run that has met genes with this setting goes on, and passes on no reports.
        if context.any_epoch_counts and not context.genes:
            raise InputError(
                "an Optuna trial counts by the value that it returns: remove search.score. To "
                "count its best step, return that step's value."
            )
        return Evaluator(partial(run_trial, resolve(self.optuna), context, KnownTrials()))


def run_trial(
    objective: Callable[[Any], Any], context: Context, known: KnownTrials, job: Job
) -> None:
    live = LiveTrial(job, known, context)
    trial, climb = Trial(live), live.climb
    try:
        returned = objective(trial)
        results = {} if climb.ending and not climb.went_on else _named(returned, job)
    except Exception as error:
        is_pruned = climb.ending is not None or _is_pruning(error)
        if not isinstance(climb.ending, Stopped):
            climb.announce("failed")
        live.close("PRUNED" if is_pruned else "FAIL")
        if is_pruned:
            raise climb.ending or Pruned(f"the objective raised {error!r:.200}") from None
        raise
    live.record.returned = list(results.values()) or None
    is_finite = all(map(math.isfinite, results.values()))
    flaw = _flaw(results, trial.constraints, context)
    metrics = trial.constraints | results
    if isinstance(climb.ending, Stopped):
        counts = results and is_finite and not flaw
        outcome = (climb.last_epoch, metrics) if counts else None
        live.close("COMPLETE" if results else "PRUNED", outcome)
        raise climb.ending
    if climb.ending and not results:
        climb.announce("failed")
        live.close("PRUNED")
        raise climb.ending
    is_nan = any(map(math.isnan, results.values()))
    live.close("FAIL" if is_nan else "COMPLETE")
    climb.conclude({} if is_nan else metrics, is_finite)
    if flaw:
        raise Pruned(flaw)


def _flaw(results: dict[str, float], constraints: dict[str, float], context: Context) -> str:
    """Why a trial that returned cannot be the best. Optuna goes on after any number of these."""
    if any(map(math.isnan, results.values())):
        return "the objective returned nan"
    broken = (name for name, by in constraints.items() if by > 0 and name not in context.wanted)
    return next((f"it breaks its constraint {name!r}" for name in broken), "")


def _named(returned: object, job: Job) -> dict[str, float]:
    names = spec_of(job).objectives or (spec_of(job).metric,)
    values = returned if isinstance(returned, Sequence) else [returned]
    if returned is None or isinstance(returned, str):
        raise ContractError(f"the objective returned {returned!r:.60}, which is no number")
    if len(values) != len(names):
        raise ContractError(
            f"the objective returned {len(values)} values, but the search has {len(names)}. Name "
            'each in order, as in objectives={"accuracy": "maximize", "flops": "minimize"}.'
        )
    return {name: as_number(name, value) for name, value in zip(names, values, strict=True)}


def _is_pruning(error: Exception) -> bool:
    exceptions = sys.modules.get("optuna.exceptions")
    return exceptions is not None and isinstance(error, exceptions.TrialPruned)
