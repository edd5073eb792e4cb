"""A search's status as plain text, with the candidate to choose and notes on what went astray."""

import math
import statistics
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evaluators.trainer.review_file import REVIEW_FILE
from evo.core.candidate import Candidate
from evo.core.history import History
from evo.core.objectives import thinned
from evo.reports.genes import gene_advice
from evo.reports.record import Record, read_record
from evo.reports.wording import (
    aligned,
    counted,
    named_values,
    number,
    one_line,
    printable,
    with_short_floats,
)
from evo.store.database import snapshot
from evo.store.directory import RunDirectory
from evo.store.queries import checkpoints_of
from evo.store.reading import Best, Status, read_trained
from evo.store.settings import StoredSettings, read_stored, stored_settings

MOST_JOBS = 2_000
"""The notes on curves read the whole history, and `status` must stay quick."""
LEADERS = 5
FEWEST_POINTS = 4
JITTERS = 3
"""How far a curve must fall back, to have turned."""


@dataclass(frozen=True)
class Recommended:
    """The fully trained candidate that should do best when it is trained again."""

    key: str
    config: dict[str, Any]
    value: float
    """What the search saw of it, luck included."""
    checkpoint: Path | None
    expected: float
    """Of a training with a fresh seed."""
    deviation: float | None
    """The doubt in `expected`. Like the next two, it is None if the search could not tell."""
    noise: float | None
    """The deviation of one training."""
    chance: float | None
    """That it is truly the best of the fully trained candidates."""
    trainings: int


@dataclass(frozen=True)
class Advice:
    recommended: Recommended | None = None
    notes: tuple[str, ...] = ()


def quick_advice(directory: RunDirectory, status: Status) -> Advice:
    """With the recommendation that the search stored as it last ended, if it has."""
    recommended = _recommended(directory, _figures(stored_settings(directory)))
    if status.best is None or sum(status.trainings.values()) > MOST_JOBS:
        return Advice(recommended, _notes_on_genes(directory))
    return Advice(recommended, _notes(directory, read_record(directory)))


def advice_on(directory: RunDirectory, record: Record) -> Advice:
    from evo.strategies.recommendation import figures_of_the_recommended  # it loads scipy

    figures = _figures(record.settings) or figures_of_the_recommended(record.history)
    return Advice(_recommended(directory, figures), _notes(directory, record))


def _figures(stored: StoredSettings) -> dict[str, Any] | None:
    return None if stored.front_is_stale else stored.recommended


def _recommended(directory: RunDirectory, figures: dict[str, Any] | None) -> Recommended | None:
    if figures is None:
        return None
    with snapshot(directory) as db:
        (it,) = read_trained(db, [figures["candidate"]], directory)
    outlook = {name: value for name, value in figures.items() if name != "candidate"}
    return Recommended(it.key, it.config, it.value, it.checkpoint, **outlook)


def _notes(directory: RunDirectory, record: Record) -> tuple[str, ...]:
    history = record.history
    notes = [_on_misleading_rungs(record), _on_turning_curves(history)]
    if history.best:
        with snapshot(directory) as db:
            (best,) = read_trained(db, [history.best.id], directory)
            saved = checkpoints_of(db, {attempt.job.id for attempt in history.best.attempts})
        notes += [
            _on_the_checkpoint(
                best, {e: directory.checkpoints / name for e, name in saved.items()}
            ),
            _on_unpredicted_classes(best),
        ]
    return (*_notes_on_genes(directory), *filter(None, notes))


def _notes_on_genes(directory: RunDirectory) -> tuple[str, ...]:
    with snapshot(directory) as db:
        stored = read_stored(db)
        return tuple(gene_advice(db, stored, directory).notes(stored.identity.metric))


def _on_the_checkpoint(best: Best, saved: Mapping[int, Path]) -> str | None:
    if best.checkpoint or not saved:
        return None
    return (
        f"The best has no checkpoint, as none was saved at epoch {best.epoch}, which counts. That "
        f"of epoch {max(saved)} is in {saved[max(saved)]}."
    )


def _on_unpredicted_classes(best: Best) -> str | None:
    if not (best.checkpoint and (best.checkpoint / REVIEW_FILE).exists()):
        return None
    from evaluators.trainer.review import never_predicted, read_review

    review = read_review(best.checkpoint)
    if review is None or not (names := never_predicted(review.classes)):
        return None
    return (
        f"On the validation set, the best never predicts {len(names)} of the {len(review.classes)} "
        f"classes: {one_line(', '.join(names), 200)}. Train for longer, or set class_weights = "
        '"balanced" under [evaluator] if they are rare.'
    )


def _on_misleading_rungs(record: Record) -> str | None:
    if not (epochs := record.latest_figure("misleading")):
        return None
    return (
        f"Results up to epoch {max(epochs)} misled: those that led there did not end best. So new "
        f"candidates were trained to epoch {record.latest_figure('first_epoch')} at once."
    )


def _on_turning_curves(history: History) -> str | None:
    objectives = history.objectives
    if objectives.score == "best":
        return None

    def curve(candidate: Candidate) -> Mapping[int, float]:
        return candidate.curves.get(objectives.metric, {})

    def peak(candidate: Candidate) -> int:
        return max(curve(candidate), key=lambda epoch: objectives.goodness(curve(candidate)[epoch]))

    drawn = [c for c in history.ranking()[:MOST_JOBS] if len(curve(c)) >= FEWEST_POINTS]
    leaders = objectives.best_first(drawn, lambda c: curve(c)[peak(c)])[:LEADERS]
    turned = [c for c in leaders if _turns_back([*map(objectives.goodness, curve(c).values())])]
    if not turned or 2 * len(turned) < len(leaders):
        return None
    first, epoch = turned[0], peak(turned[0])
    return (
        f"The curves turn back in {len(turned)} of the {counted(len(leaders), 'leader')}: one had "
        f"{objectives.metric} {number(curve(first)[epoch])} at epoch {epoch}, and ended at "
        f'{number(first.value)}. If you stop early, search with score = "best".'
    )


def _turns_back(goodness: list[float]) -> bool:
    """Stretches are compared, since the best single epoch of a flat, noisy curve is only luck."""
    width = max(len(goodness) // 5, 1)
    bends = [
        abs(a - 2 * b + c) for a, b, c in zip(goodness, goodness[1:], goodness[2:], strict=False)
    ]
    jitter = statistics.median_low(bends) / 2 / math.sqrt(width)
    peak = max(_sliding_minima(goodness, width))
    return peak - statistics.median_high(goodness[-width:]) > JITTERS * jitter


def _sliding_minima(values: list[float], width: int) -> Iterator[float]:
    """The least of each `width` values in a row, in linear time and without numpy's import."""
    rising = deque[int]()
    for index, value in enumerate(values):
        while rising and values[rising[-1]] >= value:
            rising.pop()
        rising.append(index)
        if rising[0] <= index - width:
            rising.popleft()
        if index >= width - 1:
            yield values[rising[0]]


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
        *_recommendation(status, advice.recommended),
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


def _recommendation(status: Status, it: Recommended | None) -> list[tuple[str, str]]:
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
