"""Choose one fully trained candidate: the best, one by name, or the best under some limits."""

import math
import operator
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from evaluators.errors import InputError, did_you_mean
from evo.core.candidate import Candidate
from evo.core.history import History
from evo.reports.record import read_record
from evo.reports.wording import number, one_line, with_short_floats
from evo.store.database import snapshot
from evo.store.directory import RunDirectory
from evo.store.reading import Best, read_status, read_trained

_SIGNS: dict[str, Callable[[float, float], bool]] = {
    "<=": operator.le,
    ">=": operator.ge,
    "<": operator.lt,
    ">": operator.gt,
}
_CONDITION = re.compile(
    r"\s*([^<>=]+?)\s*([<>]=?)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*"
)
_BETWEEN = re.compile(r",|\s+and\s+")


@dataclass(frozen=True)
class Condition:
    name: str
    sign: str
    limit: float

    def holds(self, values: Mapping[str, float]) -> bool:
        return self.name in values and _SIGNS[self.sign](values[self.name], self.limit)

    def __str__(self) -> str:
        return f"{self.name} {self.sign} {number(self.limit)}"


def conditions_in(texts: Sequence[str]) -> list[Condition]:
    conditions = []
    for text in texts:
        for part in _BETWEEN.split(text):
            if not (match := _CONDITION.fullmatch(part)):
                raise InputError(
                    f"--where {text!r:.80} is no limit. Write it in quotes, with a plain number, "
                    'as in "latency_ms<=5" or "params<1e6, val_acc>=0.9".'
                )
            conditions.append(Condition(match[1], match[2], float(match[3])))
    return conditions


def chosen(directory: RunDirectory, name: str | None, conditions: Sequence[Condition]) -> Best:
    """`name` is a candidate's key, or its number."""
    best = read_status(directory).best
    if best is None and name is None:
        raise InputError(
            "no feasible candidate is fully trained yet: "
            f"carry on with `evoladder resume {shlex.quote(str(directory.path))}`"
        )
    if best and name is None and not conditions:
        return best
    history = read_record(directory).history
    candidate = _best_where(history, conditions) if name is None else _named(history, name)
    with snapshot(directory) as db:
        return read_trained(db, [candidate.id], directory)[0]


def _named(history: History, name: str) -> Candidate:
    name, candidates = name.strip(), history.candidates
    found = history.by_key.get(name)
    if found is None and (match := re.fullmatch(r"#?(\d{1,9})", name)):
        found = candidates[int(match[1])] if int(match[1]) < len(candidates) else None
    found = found or next((c for c in candidates if with_short_floats(c.key) == name), None)
    if found is None:
        raise InputError(
            f"there is no candidate {name!r:.200}. Give a key, or a number from `evoladder status` "
            "or the report."
        )
    if not found.full:
        raise InputError(
            f"candidate {found.id} is not fully trained: {found.state} at epoch {found.epoch}"
        )
    return found


def _best_where(history: History, conditions: Sequence[Condition]) -> Candidate:
    """By the first objective that no condition bounds."""
    objectives = history.objectives
    known = {candidate: _figures(candidate) for candidate in history.ranking()}
    names = sorted({name for figures in known.values() for name in figures})
    for name in (condition.name for condition in conditions):
        if objectives.is_secret(name):
            raise InputError(f"--where may not select on the test metric {name!r}")
        if name not in names:
            hint = did_you_mean(name, names) or f" It has {one_line(', '.join(names))}."
            raise InputError(f"--where: the search has not measured {name!r}.{hint}")
    meeting = [c for c, figures in known.items() if all(it.holds(figures) for it in conditions)]
    if not meeting:
        ranges = []
        for name in dict.fromkeys(condition.name for condition in conditions):
            values = [figures[name] for figures in known.values() if name in figures]
            ranges.append(f"{name} runs from {number(min(values))} to {number(max(values))}")
        raise InputError(
            f"no fully trained candidate has {' and '.join(map(str, conditions))}: "
            f"{', and '.join(ranges)}."
        )
    bounded = {condition.name for condition in conditions}

    def merit(candidate: Candidate) -> list[float]:
        point = dict(zip(objectives.names, objectives.point(known[candidate]), strict=True))
        return [point[name] for name in sorted(point, key=bounded.__contains__)]

    return max(meeting, key=merit)


def _figures(candidate: Candidate) -> dict[str, float]:
    assert candidate.outcome is not None
    figures = {**candidate.attributes, **candidate.outcome.metrics}
    return {name: value for name, value in figures.items() if not math.isnan(value)}
