"""One of our own run directories as a source. It may be running, or of an earlier release."""

import math
from dataclasses import replace

import numpy as np

from evo.config.sections import SourceSettings
from evo.core.earlier_search import EarlierSearch
from evo.core.objectives import Objectives
from evo.store import queries
from evo.store.database import read_settings, snapshot
from evo.store.directory import RunDirectory
from evo.store.reading import stored_objectives
from evo.warm_start.metrics import UNNAMED, chosen_metric, direction_of
from evo.warm_start.trials import Trials


def read_run(directory: RunDirectory, given: SourceSettings, ours: Objectives) -> EarlierSearch:
    with snapshot(directory) as db:
        stored = read_settings(db)
        its = stored_objectives(stored)
        goal = _goal(given, ours, its, queries.metric_names(db))
        curves, endings = queries.curves(db, goal.metric), queries.endings(db)
        rungs, candidates = stored["identity"]["rungs"], sorted(endings)
        results = np.full((len(candidates), len(rungs)), np.nan)
        for row, candidate in zip(results, candidates, strict=True):
            curve, (epoch, converged, failed) = curves.get(candidate, {}), endings[candidate]
            for level, rung in enumerate(rungs):
                if rung <= epoch or converged:
                    scored = goal.scored_epoch(curve, min(rung, epoch))
                    row[level] = goal.goodness(curve.get(scored, math.nan))
                elif failed:
                    row[level] = -math.inf
                    break
        return Trials(
            given.path, results, lambda at: queries.config_of(db, candidates[at])
        ).source()


def _goal(given: SourceSettings, ours: Objectives, its: Objectives, seen: list[str]) -> Objectives:
    """This search's metric if the earlier one recorded it, though it went by another."""
    metric = chosen_metric(given, ours, [name for name in seen if not its.is_secret(name)])
    # Two searches' unnamed metrics need not be the same thing.
    is_ours = metric == ours.metric != UNNAMED
    if metric is None or (metric in (its.metric, UNNAMED) and not is_ours):
        return replace(its, direction=given.direction or its.direction)
    direction = direction_of(given, ours, metric, its.directions.get(metric))
    return Objectives(metric, direction, ours.score)
