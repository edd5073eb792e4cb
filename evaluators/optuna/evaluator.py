"""An Optuna objective as the evaluator."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from evaluators.errors import ContractError, InputError, Pruned
from evaluators.job import Job, spec_of
from evaluators.optuna.climb import Climb
from evaluators.optuna.trial import Trial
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
        return Evaluator(partial(run_trial, resolve(self.optuna), context))


def run_trial(objective: Callable[[Any], Any], context: Context, job: Job) -> None:
    climb = Climb(job)
    trial = Trial(job, climb, context)
    try:
        results = _named(objective(trial), job)
    except Exception as error:
        if climb.ending is None:
            climb.announce("failed")
            if _is_pruning(error):
                raise Pruned(f"the objective raised {error!r:.200}") from None
            raise
    if climb.ending:
        raise climb.ending
    climb.conclude(trial.constraints | results)


def _named(returned: object, job: Job) -> dict[str, Any]:
    names = spec_of(job).objectives or (spec_of(job).metric,)
    values = returned if isinstance(returned, Sequence) else [returned]
    if returned is None or isinstance(returned, str):
        raise ContractError(f"the objective returned {returned!r:.60}, which is no number")
    if len(values) != len(names):
        raise ContractError(
            f"the objective returned {len(values)} values, but the search has {len(names)}. Name "
            'each in order, as in objectives={"accuracy": "maximize", "flops": "minimize"}.'
        )
    return dict(zip(names, values, strict=True))


def _is_pruning(error: Exception) -> bool:
    exceptions = sys.modules.get("optuna.exceptions")
    return exceptions is not None and isinstance(error, exceptions.TrialPruned)
