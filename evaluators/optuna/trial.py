"""The `trial` that an Optuna objective is given: Optuna's interface, over a stop-or-go job."""

import logging
import random
from collections.abc import Sequence
from datetime import datetime
from typing import Any, NoReturn

from evaluators.errors import ContractError
from evaluators.job import Job, as_number, spec_of
from evaluators.optuna.climb import Climb
from evaluators.optuna.distributions import Categories, Range
from evaluators.settings import Context

_REMEDIES = {
    "study.stop": " Use `target`, `patience`, or a callback that raises evo.StopSearch.",
    "study.enqueue_trial": " Use `start`, or `evoladder add`.",
}
_NOT_PROPOSED = object()

logger = logging.getLogger("evoladder.job")


class Unsupported(ContractError, AttributeError):
    """To `hasattr`, it is simply absent."""


def _refuse(name: str) -> NoReturn:
    remedy = _REMEDIES.get(name, "")
    raise Unsupported(f"Optuna's {name} is not available under from_optuna.{remedy}")


class StudyView:
    """As much of `trial.study` as pruning callbacks read."""

    _storage = None  # Lightning's asks what kind it is

    def __init__(self, directions: Sequence[str]) -> None:
        self._directions = directions

    @property
    def directions(self) -> list[Any]:
        from optuna.study import StudyDirection

        return [StudyDirection[direction.upper()] for direction in self._directions]

    @property
    def direction(self) -> Any:
        if len(self._directions) > 1:
            raise ContractError("a search for several objectives has study.directions only")
        return self.directions[0]

    def __getattr__(self, name: str) -> NoReturn:
        _refuse(f"study.{name}")


class Trial:
    def __init__(self, job: Job, climb: Climb, context: Context) -> None:
        self.number = spec_of(job).number
        self.datetime_start = datetime.now()
        self.study = StudyView(context.directions)
        self._job, self._climb, self._context = job, climb, context
        self._asked: dict[str, tuple[Range | Categories, Any]] = {}
        self._user_attrs: dict[str, Any] = {}
        self._constraints: dict[str, float] = {}

    def suggest_float(
        self, name: str, low: float, high: float, *, step: float | None = None, log: bool = False
    ) -> Any:
        return self._suggest(name, Range.of(float, low, high, step, log))

    def suggest_int(self, name: str, low: int, high: int, step: int = 1, log: bool = False) -> Any:
        return self._suggest(name, Range.of(int, low, high, step, log))

    def suggest_categorical(self, name: str, choices: Sequence[Any]) -> Any:
        return self._suggest(name, Categories(choices))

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
        self._climb.reach(int(step) + 1, as_number("the value of trial.report", value))

    def should_prune(self) -> bool:
        self._need_one_objective("should_prune")
        return self._climb.is_over()

    def set_user_attr(self, key: str, value: Any) -> None:
        self._user_attrs[key] = value
        try:
            self._job.note({key: value})
        except ContractError as error:
            logger.warning(f"A user attribute is kept only as a short text, as {error}.")
            self._job.note({key: f"{value!r:.1000}"})

    def set_constraint(self, key: str, value: float) -> None:
        if key not in self._context.wanted:
            raise ContractError(
                f"trial.set_constraint({key!r}, ...) would be ignored. Give the search "
                f'constraints={{{key!r}: {{"max": 0}}}}.'
            )
        self._constraints.setdefault(key, as_number(key, value))

    @property
    def params(self) -> dict[str, Any]:
        return {name: value for name, (_, value) in self._asked.items()}

    @property
    def distributions(self) -> dict[str, Any]:
        return {name: asked.for_optuna() for name, (asked, _) in self._asked.items()}

    @property
    def user_attrs(self) -> dict[str, Any]:
        return dict(self._user_attrs)

    @property
    def constraints(self) -> dict[str, float]:
        return dict(self._constraints)

    def __getattr__(self, name: str) -> NoReturn:
        _refuse(f"trial.{name}")

    def _suggest(self, name: str, asked: Range | Categories) -> Any:
        """What the search did not foresee is drawn here, alike in every attempt."""
        if not isinstance(name, str):
            raise ContractError(f"a parameter's name must be text, not {name!r:.80}")
        if name not in self._asked:
            unit = random.Random(f"{self._job.seed}/{name}").random()
            if self.number == 0 and isinstance(asked, Range):
                unit = 0.5  # it is never pruned, and ranges are set around what is likely to work
            value, stored = asked.settle(self._job.config.get(name, _NOT_PROPOSED), unit)
            self._asked[name] = asked, value
            self._climb.meet(name, asked.gene, stored)
        return self._asked[name][1]

    def _need_one_objective(self, call: str) -> None:
        if len(self._context.directions) > 1:
            raise ContractError(f"trial.{call} cannot go with several objectives, as in Optuna")
