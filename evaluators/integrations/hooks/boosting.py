"""What the two boosting libraries share."""

from collections.abc import Callable, Mapping
from typing import Any

from evaluators.errors import ContractError
from evaluators.integrations.hooks.course import Course, Write
from evaluators.job import Job

_SECONDS_BETWEEN_SAVES = 5.0  # writing all the trees costs more than a round does

Curves = Mapping[str, Mapping[str, list[float]]]
"""Each data set's metrics, round by round."""


class Rounds(Course):
    def __init__(self, job: Job, obstacle: str) -> None:
        super().__init__(job, obstacle, _SECONDS_BETWEEN_SAVES)

    def whole(self, curves: Curves) -> Curves:
        """This job's curves, after those of the jobs before it."""
        earlier = self.resumed["curves"] if self.resumed else {}
        return {
            data: {
                name: earlier.get(data, {}).get(name, []) + curve for name, curve in some.items()
            }
            for data, some in curves.items()
        }

    def complete(self, curves: Any) -> None:
        """Put the earlier jobs' rounds into a record that the library has filled."""
        for data, some in self.whole(curves).items():
            curves[data].update(some)

    def after_round(self, done: int, curves: Curves, write: Write, data: Callable[[], Any]) -> bool:
        """Whether to end the call, which after a resume is set up for more rounds than are left.

        `data` gives the digest by which the next job can tell that it has the same data.
        """
        metrics = metrics_at(curves, -1)
        if self.is_due(position := self.start + done):
            self.reach(
                position, metrics, write, lambda: {"curves": self.whole(curves), "data": data()}
            )
        return self.is_over or (self.resumed is not None and position == self._length)


def metrics_at(curves: Curves, index: int) -> dict[str, float]:
    if not curves:
        raise ContractError(
            "the training evaluates nothing, so there is no metric to report: give it "
            "validation data, in valid_sets, evals or eval_set."
        )
    return {f"{data}_{name}": c[index] for data, some in curves.items() for name, c in some.items()}


def obstacle_in_params(
    params: Mapping[str, Any], harmless: frozenset[str], only: Mapping[str, tuple[Any, ...]]
) -> str:
    """Name a parameter that is neither harmless at any value, nor at one of its `only` values."""
    for name, value in params.items():
        if value is not None and name not in harmless and value not in only.get(name, ()):
            return f"{name} = {value!r:.40}"
    return ""
