"""The config as a run directory keeps it, and what makes a search the same search."""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from evaluators.errors import InputError
from evaluators.integrations.command import CommandSettings
from evaluators.redaction import restored, secrets_in
from evaluators.settings import ASKED, FROM_PYTHON, AskedSettings, EvaluatorSettings
from evo.backends import INLINE
from evo.config.config import EVALUATORS, Carryover, SearchConfig, evaluator_class, parse_config
from evo.config.sections import TableSettings
from evo.core.rows import Setting
from evo.spaces import SpaceSettings, conflicts
from evo.spaces.growing import SuggestedGenes
from evo.store.directory import RunDirectory
from evo.store.settings import (
    Identity,
    ProjectFolder,
    StoredConfig,
    StoredSettings,
    stored_settings,
)

LIMIT_ROWS = ("config", "own_time", "budget", "overruled")
"""An order may change these among `config_rows`."""


def config_rows(
    config: SearchConfig,
    identity: Identity,
    carryover: Carryover,
    directory: RunDirectory,
    stored: StoredSettings | None,
) -> list[Setting]:
    """Make the rows that store this invocation's config, in place of the `stored` ones."""
    path, tables = config.folder.resolve(), config.as_stored()
    folder = ProjectFolder(str(path), os.path.relpath(path, directory.path))
    if stored and identity.evaluator == ASKED:  # it stands in for the search's own evaluator
        identity = replace(identity, evaluator=stored.identity.evaluator, data=stored.identity.data)
        if isinstance(config.evaluator, AskedSettings) and _has_evaluator(stored):
            tables, folder = replace(tables, evaluator=stored.config.evaluator), stored.folder
    values = {
        "config": asdict(tables),
        "identity": asdict(identity),
        "folder": asdict(folder),
        "own_time": config.own_time,
        "budget": config.search.budget,
        "overruled": dict(config.overruled),
        "config_file": config.file and os.path.relpath(config.file, config.folder),
        "sources": {key: list(map(vars, sources)) for key, sources in carryover.sources.items()},
    }
    return [Setting(name, json.dumps(value)) for name, value in values.items()]


def stored_config(
    directory: RunDirectory, evaluator: Mapping[str, Any] = {}, is_asked: bool = False
) -> SearchConfig:
    """Read the config of a run's last invocation.

    Args:
        directory: The run directory.
        evaluator: Keys that replace those of [evaluator]. Functions that came from Python are
            not stored, so they must be given again.
        is_asked: Whether it is for ask and tell, which needs no evaluator.
    """
    stored = stored_settings(directory)
    data = asdict(stored.config)
    loadable = {k: v for k, v in data["evaluator"].items() if not str(v).startswith(FROM_PYTHON)}
    if not (evaluator or is_asked or _has_evaluator(stored)):
        raise InputError(
            f"the search in {directory.path} goes by ask and tell, and has no evaluator. Go on "
            "with `evoladder ask` or evo.Study, or give it one with `evoladder run` or evo.search."
        )
    if is_asked and str(data["evaluator"].get("attributes")).startswith(FROM_PYTHON):
        raise InputError(
            f"the search in {directory.path} has an attributes function that only its Python "
            'program has. Go on with that, or with a config that names it as "file.py:name".'
        )
    if loadable != data["evaluator"] and not (evaluator or is_asked):
        raise InputError(
            f"the search in {directory.path} was started from Python, with functions that only "
            "that program has. Repeat its call to evo.search to resume it, or pass the evaluator "
            'to evo.confirm. For `evoladder model`, search with them named as "file.py:name".'
        )
    data["evaluator"] = loadable | dict(evaluator)
    if stored.budget is not None:
        data["search"]["time"] = stored.own_time  # --time was for that invocation alone
    folder = _locate(stored.folder, directory, data["evaluator"])
    name = stored.config_file
    file = Path(os.path.normpath(folder / name)) if name else None
    if "command" in data["evaluator"] and not is_asked:
        data["evaluator"]["command"] = restored(data["evaluator"]["command"], file)
    config = replace(parse_config(data, folder, "the stored config", is_asked), file=file)
    config = replace(config, resumed_data=stored.identity.data, settled=stored.settled)
    return with_stored_defaults(replace(config, overruled=stored.overruled), stored)


def with_orders(
    config: SearchConfig, stored: StoredSettings, waiting: Mapping[str, Any]
) -> SearchConfig:
    """Apply what orders have set, but where a flag or a changed config has since taken over.

    So the command that began a search still resumes it, with the limits that it last had.

    Args:
        config: The config of the new invocation.
        stored: The last invocation's settings.
        waiting: What has been ordered since then.
    """
    last = stored.config.search
    written = {key: stored.own_time if key == "time" else last.get(key) for key in waiting}
    written |= stored.overruled
    ordered = {key: last.get(key) for key in stored.overruled} | dict(waiting)
    holding = {
        key: value
        for key, value in ordered.items()
        if key not in config.flags
        and (key in config.overruled or key in waiting or config.written(key) == written[key])
        and config.written(key) in (written[key], last.get(key))
    }
    return replace(config, overruled={key: written[key] for key in holding}).with_order(holding)


def refuse_while_running(config: StoredConfig, changes: Mapping[str, Any]) -> None:
    """Raise InputError for an order that only a new invocation could obey."""
    if changes.get("workers", 1) == 1:
        return
    if config.search.get("backend") == INLINE:
        raise InputError(
            "the inline backend runs one job at a time. Stop the search, and resume it with more "
            "workers and without search.backend."
        )
    script = _evaluator_in(config)
    is_in_one_folder = isinstance(script, CommandSettings) and script.is_unedited and not script.cwd
    if is_in_one_folder and config.search.get("workers") == 1:
        raise InputError(
            "with one worker the script runs in the config's own folder, where several would "
            "overwrite each other's files. Stop the search, give this order again, and resume."
        )


def with_stored_defaults(config: SearchConfig, stored: StoredSettings) -> SearchConfig:
    """Keep what the search began with, where a later release's default would differ."""
    search = config.search
    unset = {"strategy", "seed", "rungs"} - search.model_fields_set
    if search.epochs not in (None, stored.identity.epochs):
        unset.discard("rungs")  # the change of epochs is the one to report
    if search.epochs is None and not stored.is_table:
        unset.discard("rungs")
    if "warm_start" not in search.model_fields_set:  # a flag may have given it
        config = config.with_search(warm_start=stored.config.search.get("warm_start"))
    return config.with_search(**{key: getattr(stored.identity, key) for key in unset})


def carryover_of(stored: StoredSettings) -> Carryover:
    """Gather what earlier invocations learnt of the evaluator."""
    carryover = Carryover(stored.identity.data, stored.settled)
    if stored.met is None:
        return carryover
    return replace(carryover, genes=SuggestedGenes(**stored.met), epochs=stored.identity.epochs)


def search_changes(config: SearchConfig, identity: Identity, stored: StoredSettings) -> list[str]:
    """Describe the changes under which no earlier result can be kept."""
    before, now = asdict(stored.identity), asdict(identity)
    if stored.best is None:  # no front rests on them yet, so a slip can be mended
        before["objectives"] = identity.objectives
    if not (isinstance(config.evaluator, TableSettings) or stored.is_table):
        del before["evaluator"], before["data"]  # `evaluator_changes` compares these
    if before["epochs"] != now["epochs"]:
        del before["rungs"]
    before["folds"], now["folds"] = stored.config.search.get("folds"), config.search.folds
    changed = {name: value for name, value in before.items() if value != now[name]}
    found = _phrases({name: value for name, value in changed.items() if name != "data"}, now)
    if "data" in changed:
        found.append("the table's data has changed, or an earlier release read it otherwise")
    return found + conflicts(SpaceSettings(**stored.config.space), config.space)


def evaluator_changes(
    config: SearchConfig, identity: Identity, stored: StoredSettings
) -> list[str]:
    """Of its name, its data and its settings. The user may say that the results still hold."""
    old, new = _evaluator_in(stored.config), config.evaluator
    if not isinstance(new, EvaluatorSettings) or stored.is_table:
        return []
    before: dict[str, object] = {}
    now: dict[str, object] = {"data": identity.data} | new.deciding()
    if ASKED not in (stored.identity.evaluator, identity.evaluator):
        before["data"] = stored.identity.data
    if _has_evaluator(stored) and not isinstance(new, AskedSettings):
        name = old.name if old else stored.identity.evaluator
        now["evaluator"] = _anywhere(new.name, str(config.folder.resolve()))
        before = {"evaluator": _anywhere(name, stored.folder.absolute)} | before
        before |= old.deciding() if type(old) is type(new) and old else {}
    return _phrases(before, now)


def masked_settings(stored: StoredSettings) -> dict[str, Any]:
    """Give the keys to overwrite where an earlier release stored a command's secrets."""
    old = _evaluator_in(stored.config)
    if old is None or not secrets_in(stored.config.evaluator.get("command", ())):
        return {}
    return {
        "config": {"evaluator": old.model_dump(mode="json", exclude_unset=True)},
        "identity": {"evaluator": ASKED if stored.identity.evaluator == ASKED else old.name},
    }


def _evaluator_in(config: StoredConfig) -> EvaluatorSettings | None:
    table = config.evaluator
    for kind in EVALUATORS.keys() & table.keys():
        with suppress(ValidationError):
            if isinstance(found := evaluator_class(kind).model_validate(table), EvaluatorSettings):
                return found
    return None


def _anywhere(name: str, folder: str) -> str:
    """An evaluator's name without the project's folder, its workers, or which Python runs it."""
    name = re.sub(rf"{re.escape(folder)}/|(?<![^\s'])\./", "", name)
    name = re.sub(r" --?(num[-_])?(workers|threads|n[-_]jobs)[ =]\d+", "", name)
    return re.sub(r"(?<![^\s'])(\S*/)?python[\d.]*(?![^\s'])", "python", name)


def _phrases(before: Mapping[str, object], now: Mapping[str, object]) -> list[str]:
    def shown(value: object) -> str:
        return json.dumps(value, sort_keys=True, default=str)

    return [
        f"{name} was {shown(value)}, and is now {shown(now.get(name))}"
        for name, value in before.items()
        if shown(value) != shown(now.get(name))
    ]


def _has_evaluator(stored: StoredSettings) -> bool:
    return any(kind in stored.config.evaluator for kind in EVALUATORS)


def _locate(places: ProjectFolder, directory: RunDirectory, evaluator: Mapping[str, Any]) -> Path:
    """The project may have moved together with the run directory, or stayed behind."""
    options = [(directory.path / places.relative).resolve(), Path(places.absolute)]
    words = [word for v in evaluator.values() for word in (v if isinstance(v, list) else [v])]
    paths = [word.rpartition(":")[0] or word for word in words if isinstance(word, str)]
    relative = [path for path in paths if not os.path.isabs(path)]
    for folder in options:
        if any(os.path.exists(folder / path) for path in relative):
            return folder
    return next((folder for folder in reversed(options) if folder.is_dir()), Path.cwd())
