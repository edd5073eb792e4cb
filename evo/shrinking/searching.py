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
from evo.core.errors import SearchFailed, StopSearch
from evo.core.events import Event, NewBest
from evo.reports.run import Run
from evo.reports.wording import number
from evo.shrinking.files import ShrinkFiles
from evo.shrinking.preparing import EPOCHS, PROXY_RATIO, RUNGS
from evo.spaces.builtin import CUTS
from evo.store.orders import OrderQueue
from evo.store.reading import read_status

_LEAST_SECONDS, _FOR_A_FIRST_RESULT = 0.5, "1h"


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
    metric, direction = goal_of(workshop)
    jobs = CutJobs(files.prepared, workshop.code, workshop if settings.workers == 1 else None)
    keys: dict[str, Any] = {"backend": INLINE} if jobs.workshop else {"workers": settings.workers}
    if wants_a_front:
        keys["objectives"] = {metric: direction, LATENCY: "minimize"}
    else:
        keys |= {"metric": metric, "direction": direction}

    def announce(event: Event) -> None:
        if isinstance(event, NewBest) and not wants_a_front:
            name = "the uniform cut" if event.key == plan.uniform else "a searched cut"
            say(f"  {metric} {number(event.value):>8}  {name}: {event.key:.200}")

    def stop_at_a_result(event: Event) -> None:
        if isinstance(event, NewBest):
            raise StopSearch("The time is up.")

    def run(**limits: Any) -> Run:
        return api.search(
            {"name": CUTS, "cuts": workshop.table.model_dump()},
            jobs.train,
            proxies=jobs.scores,
            attributes=jobs.attributes,
            proxy_ratio=PROXY_RATIO,
            epochs=EPOCHS,
            rungs=list(RUNGS),
            seed=settings.seed,
            devices=settings.devices,
            dir=directory.path,
            keep_results=True,  # whose they are has been checked, for the preparation too
            progress=False,
            **keys | limits,
        )

    if not plan.search_seconds:
        run(budget=1, start=[str(workshop.table.whole)])
        return
    if plan.uniform and not (status or OrderQueue(directory).names()):
        OrderQueue(directory).put("add", plan.uniform)  # a `start` would draw the search to it
    seconds, best = plan.search_seconds - (status.clock_s if status else 0), status and status.best
    if (seconds := min(seconds, most_seconds)) >= _LEAST_SECONDS:
        best = run(time=seconds, callbacks=[announce]).best
    if not best:  # there is nothing to hand over without one
        run(time=_FOR_A_FIRST_RESULT, callbacks=[announce, stop_at_a_result])


def winners(workshop: Workshop, files: ShrinkFiles, most: int) -> dict[Cut, Path | None]:
    """Return the best cut with its checkpoint, or so many from all along the front."""
    front = sorted(
        read_status(files.directory).front, key=lambda best: -best.values.get(LATENCY, 0)
    )
    if not front:
        raise SearchFailed("No cut has been trained, as the search was stopped. Run it again.")
    places = torch.linspace(0, len(front) - 1, min(most, len(front))).round().long().tolist()
    return {Cut.parse(front[at].config["arch"]): front[at].checkpoint for at in places}
