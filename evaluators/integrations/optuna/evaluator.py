"""Run an Optuna objective as the evaluator, with a `trial` that has Optuna's interface."""

import math
import sys
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import cached_property, partial
from typing import Any, Self

from evaluators.errors import ContractError, InputError, Pruned
from evaluators.integrations.optuna.distributions import Categories, Range
from evaluators.integrations.optuna.live import LiveTrial
from evaluators.integrations.optuna.records import KnownTrials
from evaluators.job import Job, Stopped, as_number, spec_of
from evaluators.settings import Context, Evaluator, EvaluatorSettings, Reference, name_of, resolve

_CONSTRAINT = "constraints:"


def from_optuna(objective: Callable[[Any], Any] | str) -> dict[str, Any]:
    """Make an evaluator for `evo.search` that runs an Optuna objective as it is.

    The objective names its own genes, so give None as the search's space.

    Args:
        objective: The function `objective(trial)`, or its name, as "file.py:objective".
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
    trial, reporter = Trial(live), live.reporter
    try:
        returned = objective(trial)
        results = {} if reporter.ending and not reporter.went_on else _named(returned, job)
    except Exception as error:
        is_pruned = reporter.ending is not None or _is_pruning(error)
        if not isinstance(reporter.ending, Stopped):
            reporter.announce("failed")
        live.close("PRUNED" if is_pruned else "FAIL")
        if is_pruned:
            raise reporter.ending or Pruned(f"the objective raised {error!r:.200}") from None
        raise
    live.record.returned = list(results.values()) or None
    is_finite = all(map(math.isfinite, results.values()))
    why_unusable = _why_unusable(results, trial.constraints, context)
    metrics = trial.constraints | results
    if isinstance(reporter.ending, Stopped):
        counts = results and is_finite and not why_unusable
        outcome = (reporter.last_epoch, metrics) if counts else None
        live.close("COMPLETE" if results else "PRUNED", outcome)
        raise reporter.ending
    if reporter.ending and not results:
        reporter.announce("failed")
        live.close("PRUNED")
        raise reporter.ending
    is_nan = any(map(math.isnan, results.values()))
    live.close("FAIL" if is_nan else "COMPLETE")
    reporter.conclude({} if is_nan else metrics, is_finite)
    if why_unusable:
        raise Pruned(why_unusable)


def _why_unusable(
    results: dict[str, float], constraints: dict[str, float], context: Context
) -> str:
    """Say why a trial that returned cannot be the best. No number of these stops a search."""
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


class Trial:
    """An objective gets this as its `trial`. It needs no Optuna until its `study` is asked for."""

    def __init__(self, live: LiveTrial) -> None:
        self.number = self._trial_id = live.number
        self.datetime_start = datetime.fromisoformat(live.record.start or "")
        self.relative_params: dict[str, Any] = {}
        self._live = live

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` reads this, and Optuna's own functions ask whether it is their `Trial`."""
        return getattr(sys.modules.get("optuna.trial"), "Trial", Trial)

    def __deepcopy__(self, memo: object) -> Self:
        """scikit-learn copies an estimator's callbacks, and they must still reach the search."""
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process gets Optuna's own trial, in a copy of the study."""
        study = self.study
        return self.__class__, (study, self.number)

    @cached_property
    def study(self) -> Any:
        from evaluators.integrations.optuna.study import LiveStudy

        return LiveStudy(self._live)

    @property
    def storage(self) -> Any:
        return self.study._storage

    def suggest_float(
        self, name: str, low: float, high: float, *, step: float | None = None, log: bool = False
    ) -> Any:
        return self._live.suggest(name, Range.of(float, low, high, step, log))

    def suggest_int(self, name: str, low: int, high: int, step: int = 1, log: bool = False) -> Any:
        return self._live.suggest(name, Range.of(int, low, high, step, log))

    def suggest_categorical(self, name: str, choices: Sequence[Any]) -> Any:
        return self._live.suggest(name, Categories(choices))

    def suggest_uniform(self, name: str, low: float, high: float) -> Any:
        return self.suggest_float(name, low, high)

    def suggest_loguniform(self, name: str, low: float, high: float) -> Any:
        return self.suggest_float(name, low, high, log=True)

    def suggest_discrete_uniform(self, name: str, low: float, high: float, q: float) -> Any:
        return self.suggest_float(name, low, high, step=q)

    def report(self, value: float, step: int) -> None:
        self._need_one_objective("report")
        if int(step) < 0:
            raise ValueError(f"a report's step cannot be negative, as {step} is")
        self._live.report(int(step), as_number("the value of trial.report", value))

    def should_prune(self) -> bool:
        self._need_one_objective("should_prune")
        with self._live.lock:
            return self._live.reporter.is_over()

    def set_user_attr(self, key: str, value: Any) -> None:
        self._live.set_user_attr(key, value)

    def set_system_attr(self, key: str, value: Any) -> None:
        self._live.set_system_attr(key, value)

    def set_constraint(self, key: str, value: float) -> None:
        if math.isnan(number := as_number(key, value)):
            raise ValueError(f"the constraint {key!r} cannot be NaN")
        if key not in self.constraints:
            self.set_system_attr(f"{_CONSTRAINT}{key}", number)

    @property
    def params(self) -> dict[str, Any]:
        return {name: value for name, (_, value) in self._live.asked.items()}

    @property
    def distributions(self) -> dict[str, Any]:
        return {name: asked.for_optuna() for name, (asked, _) in self._live.asked.items()}

    @property
    def user_attrs(self) -> dict[str, Any]:
        return dict(self._live.own.user_attrs)

    @property
    def system_attrs(self) -> dict[str, Any]:
        return dict(self._live.record.system)

    @property
    def constraints(self) -> dict[str, float]:
        attrs = self.system_attrs.items()
        return {k.removeprefix(_CONSTRAINT): v for k, v in attrs if k.startswith(_CONSTRAINT)}

    def _need_one_objective(self, call: str) -> None:
        if len(self._live.context.directions) > 1:
            raise NotImplementedError(f"trial.{call} cannot go with several objectives")
