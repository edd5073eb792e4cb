"""Choose the folder within `dir` for a search. Each problem has its own, as nested clones need."""

import itertools
import logging
import math
import pickle
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from evaluators.fingerprint import digest_of
from evaluators.fingerprint.record import differing
from evo.api import config_of
from evo.reports.run import load
from evo.scikit.folds import METRIC, CrossValidation
from evo.scikit.parameters import label
from evo.spaces import SpaceSettings, narrowings
from evo.store.directory import RunDirectory
from evo.store.settings import stored_settings

logger = logging.getLogger("evoladder")


def problem_name(folds: CrossValidation) -> str:
    """Hash the data, the splits and the settings. Users' folders have this as their name."""
    settings = {name: label(value) for name, value in folds.estimator.get_params().items()}
    params = (_hashable(folds.fit_params), _hashable(folds.score_params))
    data = (folds.x, folds.y, folds.splits, *params)
    scorer = getattr(folds.scorer, "_scorers", folds.scorer)
    scoring = (label(scorer), folds.decisive, folds.with_train_scores)
    problem = (type(folds.estimator).__name__, settings, folds.resource, scoring, data)
    # A search that kept no predictions has nothing to make an ensemble of.
    return str(joblib.hash((*problem, "ensemble") if folds.keeps_predictions else problem)[:12])


def facts_of(folds: CrossValidation) -> dict[str, str]:
    """Return what the results rest on beside the problem's name: above all, the user's own code."""
    objects = {
        "the estimator": _made_of(folds.estimator),
        "the scorer": list(getattr(folds.scorer, "_scorers", {"": folds.scorer}).items()),
        "the arguments of fit": [*folds.fit_params.items(), *folds.score_params.items()],
    }
    objects |= {name: _made_of(value) for name, value in folds.parameters.objects.items()}
    return {name: digest_of(value) for name, value in objects.items()} | _firm_facts(folds)


def folder_for(
    folds: CrossValidation, parent: Path, identity: Mapping[str, object], keep_results: bool
) -> Path:
    """Return this search's folder, or with `keep_results` the latest whose code alone differs."""
    name, firm = problem_name(folds), _firm_facts(folds)
    space = config_of(
        {"genes": folds.parameters.genes}, folds, {"direction": "maximize"}, "LadderSearchCV"
    ).space
    used = []
    for database in parent.glob(f"{name}*/search.db"):
        stored = stored_settings(RunDirectory(database.parent))
        was = SpaceSettings(**stored.config.space)
        if not narrowings(was, space):
            is_wider = bool(narrowings(space, was))
            used.append((is_wider, -database.stat().st_mtime, database.parent, stored))
    of_other_code, unrecorded = list[Path](), list[Path]()
    for *_, folder, stored in sorted(used):
        facts = stored.program.facts if stored.program else {}
        is_same = all(getattr(stored.identity, key) == value for key, value in identity.items())
        if not is_same or any(differing(facts, firm)):
            continue
        if facts and not any(differing(facts, folds.evoladder_facts)):
            return folder
        (of_other_code if facts else unrecorded).append(folder)
    for folder in unrecorded:
        if _scores_as_it_did(folds, folder):
            return folder
    if of_other_code and keep_results:
        return of_other_code[0]
    if of_other_code:
        logger.warning(
            f"{of_other_code[0]} holds the results of other code, so this search starts anew. "
            "If they still hold, pass keep_results=True."
        )
    folders = (parent / (name if n == 1 else f"{name}-{n}") for n in itertools.count(1))
    return next(folder for folder in folders if not (folder / "search.db").exists())


def _firm_facts(folds: CrossValidation) -> dict[str, str]:
    """Return the facts whose change makes a stored result wrong, even with `keep_results`."""
    failure = math.nan if folds.error_score == "raise" else float(folds.error_score)
    return {"error_score": str(failure)} | folds.parameters.meanings


def _scores_as_it_did(folds: CrossValidation, folder: Path) -> bool:
    """Up to format 3 a search kept no record of its code, so its leader is scored once more.

    So is the cheapest result of each gene, and of each function to choose, that the leader lacks.
    """
    done = load(folder).jobs.query("status == 'done' and replicate == 0")
    results: list[dict[Any, Any]] = done.sort_values(["to_epoch", "value"]).to_dict("records")
    checked: set[tuple[str, object]] = set()
    for result in results[-1:] + results:
        parts = {(key, "<" in str(value) and value) for key, value in result["config"].items()}
        if not parts <= checked:
            checked |= parts
            now = _score_again(folds, result)
            is_equal = math.isclose(now, result["value"], rel_tol=1e-9)
            # Scores that differ from one fit to the next can show no change.
            if math.isnan(now) or (not is_equal and math.isclose(now, _score_again(folds, result))):
                return False
    return True


def _score_again(folds: CrossValidation, result: Mapping[str, Any]) -> float:
    """Score a stored result anew. Its search seeded each `random_state` that is no integer."""
    with warnings.catch_warnings(action="ignore"), suppress(Exception):
        model = folds.candidate(result["config"])
        for name, value in model.get_params().items():
            is_state = name.rpartition("__")[2] == "random_state"
            if is_state and not isinstance(value, int | np.integer):
                model.set_params(**{name: int(result["seed"])})
        unwatched = replace(folds, callbacks=None)
        return unwatched.scores(model, result["to_epoch"], "raise").metrics[METRIC]
    return math.nan


def _hashable(params: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value if _hash(value) else label(value) for name, value in params.items()}


def _hash(value: object) -> str:
    """Hash a value, or return "" for one that pickle cannot take, such as a lambda."""
    try:
        return str(joblib.hash(value))
    except (pickle.PicklingError, AttributeError, TypeError):
        return ""


def _made_of(value: Any) -> list[object]:
    """An estimator counts without what it has learnt, except where it is frozen with that."""
    return [clone(value, safe=False), *map(_hash, _frozen_in(value, False))]


def _frozen_in(value: Any, is_frozen: bool) -> Iterator[object]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _frozen_in(item, is_frozen)
    elif hasattr(value, "get_params") and not isinstance(value, type):
        settings = value.get_params(deep=False)
        is_frozen |= isinstance(value, FrozenEstimator)
        if is_frozen:
            yield from (held for name, held in sorted(vars(value).items()) if name not in settings)
        yield from _frozen_in(list(settings.values()), is_frozen)
