"""The search of cuts, which is an ordinary one by `ladder`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from evaluators.architectures.cut import LATENCY, Cut
from evaluators.errors import InputError
from evaluators.job import as_number
from evaluators.shrinking.jobs import CutJobs
from evaluators.shrinking.lesson import DIVERGENCE, METRIC
from evaluators.shrinking.rows import Rows
from evaluators.shrinking.signature import LABELS
from evaluators.shrinking.workshop import Workshop
from evo import api
from evo.backends import INLINE
from evo.config.sections import SearchSettings
from evo.core.events import Event, NewBest
from evo.reports.wording import number
from evo.shrinking.files import ShrinkFiles
from evo.shrinking.preparing import EPOCHS, PROXY_RATIO, RUNGS
from evo.spaces.builtin import CUTS
from evo.spaces.builtin.cuts import Cuts
from evo.store.directory import CandidateQueue
from evo.store.reading import read_status

_LEAST_SECONDS = 0.5


def goal_of(workshop: Workshop) -> tuple[str, str]:
    """Return the metric that chooses, and its direction.

    The user's own is better where the original's answers go with their samples than where they
    are mixed up. That tells its direction.
    """
    if (metric := workshop.code.metric) is None:
        return DIVERGENCE, "minimize"
    bucket = max(workshop.rows["train"].buckets, key=lambda bucket: len(bucket["output_0"]))
    rows = Rows([bucket]).sample(1000).buckets[0]
    outputs, labels = rows["output_0"], rows.get(LABELS, rows["output_0"])
    order = torch.randperm(len(outputs), generator=torch.Generator().manual_seed(0))
    try:
        right, mixed = (as_number(METRIC, metric(o, labels)) for o in (outputs, outputs[order]))
    except Exception as error:
        raise InputError(
            f"metric(outputs, labels) fails on outputs of shape {tuple(outputs.shape)}: "
            f"{type(error).__name__}: {error}"
        ) from error
    if not (right > mixed or right < mixed):
        raise InputError(
            f"the metric is {right:g} for the model's answers, and {mixed:g} when they are mixed "
            "up, so it cannot tell a good cut from a bad one. Mend it, or leave it out."
        )
    return METRIC, "maximize" if right > mixed else "minimize"


def search(
    workshop: Workshop,
    files: ShrinkFiles,
    settings: SearchSettings,
    wants_a_front: bool,
    most_seconds: float,
    say: Callable[[str], None],
) -> None:
    """Search for what is left of the planned seconds. A model that needs no cut is only scored."""
    plan, directory = workshop.plan, files.directory
    status = read_status(directory) if directory.database.exists() else None
    seconds = min(plan.search_seconds - (status.clock_s if status else 0), most_seconds)
    if status and status.best and seconds < _LEAST_SECONDS:
        return
    metric, direction = goal_of(workshop)
    keys: dict[str, Any] = {"metric": metric, "direction": direction}
    if wants_a_front:
        keys = {"objectives": {metric: direction, LATENCY: "minimize"}}
    if plan.search_seconds:
        keys |= {"time": max(seconds, _LEAST_SECONDS), "proxy_ratio": PROXY_RATIO}
        if plan.uniform and not status:  # as a `start`, it would also draw the search towards it
            CandidateQueue(directory.queue).put(plan.uniform)
    else:
        keys |= {"budget": 1, "start": [str(workshop.table.whole)]}
    is_here = settings.workers == 1

    def announce(event: Event) -> None:
        if isinstance(event, NewBest):
            is_uniform = event.config["arch"] == plan.uniform
            name = "the uniform cut" if is_uniform else "a searched cut"
            say(f"  {metric} {number(event.value):>8}  {name}: {event.config['arch']:.200}")

    jobs = CutJobs(files.prepared, workshop.code, workshop if is_here else None)
    api.search(
        {"name": CUTS, "cuts": workshop.table.model_dump()},
        jobs.train,
        proxies=jobs.scores,
        attributes=jobs.attributes,
        epochs=EPOCHS,
        rungs=list(RUNGS),
        seed=settings.seed,
        devices=settings.devices,
        **({"backend": INLINE} if is_here else {"workers": settings.workers}),
        **keys,
        dir=directory.path,
        keep_results=True,  # whose they are has been checked, for the preparation too
        progress=False,
        callbacks=[] if wants_a_front else [announce],
    )


def winners(workshop: Workshop, files: ShrinkFiles, most: int) -> dict[Cut, Path | None]:
    """Return the best cut with its checkpoint, or so many from all along the front."""
    front = sorted(
        read_status(files.directory).front, key=lambda best: -best.values.get(LATENCY, 0)
    )
    if not front:  # the time was too short for one training
        uniform = workshop.plan.uniform
        return {Cut.parse(uniform) if uniform else next(Cuts(workshop.table).architectures()): None}
    places = torch.linspace(0, len(front) - 1, min(most, len(front))).round().long().tolist()
    return {Cut.parse(front[at].config["arch"]): front[at].checkpoint for at in places}
