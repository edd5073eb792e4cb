"""After the search: make sure by the clock that a cut meets the limit, and train it on."""

import itertools
import math
import statistics
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from evaluators.architectures.cut import LATENCY, Cut
from evaluators.files import whole_file
from evaluators.shrinking.distillation import Distillation, lessons
from evaluators.shrinking.module import GraphModel
from evaluators.shrinking.timing import Stopwatch
from evaluators.shrinking.workshop import Workshop
from evo.shrinking.preparing import MARGIN
from evo.spaces.builtin.cuts import Cuts

_TRIES, _SLACK, _NEAREST = 6, 0.87, 0.965
"""A cut is kept if it takes between these two shares of the time that it may."""
_SIMILAR = 0.15
_SECONDS_BETWEEN_SAVES = 15.0
_MOST_EPOCHS = 300
_LONGER = 1.2
"""A finished training goes on if it is given this many times the time that it had."""


def settled(
    workshop: Workshop, stopwatch: Stopwatch, winner: Cut, share: float, seconds: float
) -> Cut:
    """Time a cut, and trim or grow it until it just takes that share of the original's time.

    A timing may be off by a tenth, so those of similar cuts are pooled, as a factor on estimates.
    """
    table, deadline = workshop.table, time.monotonic() + seconds

    def estimate(cut: Cut) -> float:
        return table.estimates(cut)[LATENCY]

    cut, factors, limit = winner, list[float](), table.costs[LATENCY].limit
    earlier = MARGIN / limit if limit else None
    for _ in range(_TRIES):
        factors.append(stopwatch.share(stopwatch.of_cut(cut), seconds / 4) / share / estimate(cut))
        factor, timed = _cautious(factors, earlier), cut
        if _SLACK <= factor * estimate(winner) <= _NEAREST:
            cut = winner
        elif not _SLACK <= factor * estimate(cut) <= _NEAREST:
            family = Cuts(table.limited({LATENCY: MARGIN / factor}))
            cut = family.on_the_limit(winner) or family.smallest
        if abs(math.log(estimate(cut) / estimate(timed))) > _SIMILAR:
            factors.clear()
        elif len(factors) > 1 and (cut == timed or time.monotonic() > deadline):
            break
    return cut


def _cautious(factors: Sequence[float], earlier: float | None) -> float:
    """Return a deviation over the mean, so that a busy machine gets a wider margin.

    Such a machine also drifts, which the factor from before the search shows.
    """
    logs = [math.log(factor) for factor in factors]
    if earlier and abs(math.log(earlier) - statistics.mean(logs)) < _SIMILAR:
        logs.append(math.log(earlier))
    return math.exp(statistics.mean(logs) + (statistics.stdev(logs) if logs[1:] else 0))


def train_on(
    workshop: Workshop,
    cut: Cut,
    start: Path | None,
    file: Path,
    seconds: float,
    given: float,
    seed: int,
) -> GraphModel:
    """Train by the clock, on the validation samples too. It goes on from what `file` holds.

    Args:
        workshop: the data, and the way to a cut's network.
        cut: the cut to train.
        start: its checkpoint from the search, if it has one.
        file: where it keeps its own checkpoint.
        seconds: how long it may take now.
        given: the time of the whole call.
        seed: decides the order of the samples.
    """
    distillation, began = Distillation(workshop, cut), time.monotonic()
    kept = distillation.restore(source) if (source := file if file.exists() else start) else {}
    done = kept.get("progress", 0.0)
    if done == 1 and given <= _LONGER * kept["given"]:
        return distillation.model
    done, rows = done % 1, workshop.rows["train"] + workshop.rows["validation"]
    most_steps = _MOST_EPOCHS * math.ceil(len(rows) / workshop.plan.batch_size)

    def save(progress: float) -> None:
        with whole_file(file) as draft:
            distillation.save(draft, progress=progress, given=given)

    def schedule() -> Iterator[float]:
        saved = began
        for step in itertools.count():
            now = time.monotonic()
            progress = done + max(
                (1 - done) * (now - began) / max(seconds, 1e-3), step / most_steps
            )
            if progress >= 1:
                return
            if now - saved > _SECONDS_BETWEEN_SAVES:
                save(progress)
                saved = now
            yield progress

    batches = lessons(workshop, rows, seed + round(1e6 * done), moves=not workshop.code.step)
    steps = seconds / (1 - done) / workshop.plan.step_seconds
    distillation.train(batches, schedule(), min(steps, most_steps), seed)
    workshop.renew_norms(distillation.model)
    save(1)
    return distillation.model
