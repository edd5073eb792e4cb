"""The `trial` that an Optuna objective is given: Optuna's interface, over a stop-or-go job."""

import math
import sys
from collections.abc import Sequence
from datetime import datetime
from functools import cached_property
from typing import Any, Self

from evaluators.integrations.optuna.distributions import Categories, Range
from evaluators.integrations.optuna.live import LiveTrial
from evaluators.job import as_number

_CONSTRAINT = "constraints:"


class Trial:
    """It needs no Optuna until the objective asks for its study, which is Optuna's own."""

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
            return self._live.climb.is_over()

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
