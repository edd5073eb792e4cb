"""A search's status, as plain text."""

import math

from evo.core.objectives import thinned
from evo.reports.advice import Advice, Recommended
from evo.reports.wording import (
    aligned,
    named_values,
    number,
    one_line,
    printable,
    with_short_floats,
)
from evo.store.reading import Status

MOST_ON_THE_FRONT = 20


def summary(status: Status, advice: Advice) -> str:
    budget = "" if status.budget is None else f" of {number(status.budget)}"
    counts = ", ".join(f"{count} {name}" for name, count in status.trainings.items())
    lines = [
        ("State", f"{status.state}. {status.message}".removesuffix(". ")),
        ("Spent", f"{status.spent:.2f}{budget} full trainings, by {status.strategy}"),
        ("Jobs", counts or "none"),
        ("Ladder", _ladder(status)),
        *_best(status),
        *_recommended(status, advice.recommended),
        *_front(status),
        *(("Start", _start(status, key, value)) for key, value in status.start.items()),
        *(
            (f"Worker {worker}", with_short_floats(activity))
            for worker, activity in status.workers.items()
        ),
        *(("Note", note) for note in advice.notes),
    ]
    return "\n".join(f"{label:<11}{printable(text)}" for label, text in lines)


def _ladder(status: Status) -> str:
    return ", ".join(
        f"{count} at epoch {epoch}" if epoch else f"{count} scored by proxies"
        for epoch, count in status.rungs.items()
        if epoch or count
    )


def _best(status: Status) -> list[tuple[str, str]]:
    best = status.best
    if best is None:
        return [("Best", "none: no feasible candidate is fully trained")]
    lines = [("Best", named_values(best.values))]
    if with_short_floats(best.key) != best.key:  # the key stays whole, as programs look it up
        lines.append(("Genes", ", ".join(f"{n} = {number(v)}" for n, v in best.config.items())))
    lines.append(("Candidate", best.key))
    return [*lines, ("Checkpoint", str(best.checkpoint))] if best.checkpoint else lines


def _front(status: Status) -> list[tuple[str, str]]:
    if len(status.objectives) < 2 or not status.front:
        return []
    shown = thinned(status.front, MOST_ON_THE_FRONT)
    rows = [
        [f"#{it.candidate}", *map(number, it.values.values()), with_short_floats(it.key)]
        for it in shown
    ]
    heading, *lines = aligned([["", *map(one_line, status.objectives), "candidate"], *rows])
    if more := len(status.front) - len(shown):
        lines.append(f"and {more} more between these: status --json has them all")
    return [("Front", heading), *(("", line) for line in lines)]


def _recommended(status: Status, it: Recommended | None) -> list[tuple[str, str]]:
    """With no noise to be seen, the best says it all."""
    if it is None or status.best is None or not it.noise or len(status.objectives) > 1:
        return []
    is_best = it.key == status.best.key
    lines = [
        ("Recommend", "the best" if is_best else it.key),
        ("Expect", outlook(it, status.metric)),
    ]
    return lines if is_best or not it.checkpoint else [*lines, ("Checkpoint", str(it.checkpoint))]


def outlook(it: Recommended, metric: str) -> str:
    assert it.chance is not None
    chance = f"{min(max(it.chance, 0.01), 0.99):.0%}"
    return (
        f"{metric} {it.expected:.4g} ± {it.deviation:.2g} over fresh seeds; a chance of {chance} "
        "that it is truly the best"
    )


def _start(status: Status, key: str, value: float | None) -> str:
    if value is None:
        return f"no result: {key}"
    gap = status.best.value - value if status.best else math.inf
    lead = f" (the best differs by {gap:+.4g})" if math.isfinite(gap) else ""
    return f"{status.metric} {number(value)}{lead}: {key}"
