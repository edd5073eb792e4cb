"""What `fit` keeps in the run directory: the config, and in `fit/` all else that a resume needs."""

import json
import os
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from evaluators.errors import InputError
from evaluators.export.whole import write_whole
from evo.config.config import SearchConfig
from evo.config.files import read_config
from evo.fitting.request import Request
from evo.store.directory import RunDirectory

_HEADER = """\
# `evoladder fit` sized this search to the data, the machine and the time.
# To change it, edit a copy, and run that with `evoladder run`; then `evoladder model` exports.

"""


@dataclass(frozen=True)
class Schedule:
    """What a config cannot say: how the search and the last training share the time."""

    search_share: float
    last_epochs: int
    last_recipe: dict[str, Any]
    backbones: list[str]
    """Those that the baseline was chosen from."""


@dataclass(frozen=True)
class FitFiles:
    directory: RunDirectory

    @property
    def folder(self) -> Path:
        return self.directory.path / "fit"

    @property
    def config_file(self) -> Path:
        return self.directory.path / "search.toml"

    @property
    def _record(self) -> Path:
        return self.folder / "plan.json"

    @property
    def has_work(self) -> bool:
        return self.folder.exists() or self.directory.database.exists()

    def schedule_for(self, request: Request) -> Schedule | None:
        """None, if no search has been sized yet. Raises InputError if another one is here."""
        path, remedy = self.directory.path, "Give another --dir, or start anew with --fresh."
        if not self._record.exists():
            if self.directory.database.exists():
                raise InputError(f"{path} holds a search that `fit` did not begin. {remedy}")
            if self.config_file.exists() and not self.folder.exists():
                raise InputError(f"{self.config_file} would be overwritten. Give another --dir.")
            return None
        try:
            record = json.loads(self._record.read_text(encoding="utf-8"))
            before, schedule = _flat(record["request"]), Schedule(**record["schedule"])
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{self._record} is damaged. {remedy}") from None
        now = _flat(asdict(request))
        if changed := [name for name in before | now if before.get(name) != now.get(name)]:
            lines = (
                f"  {key} was {json.dumps(before.get(key))}, and is now {json.dumps(now.get(key))}"
                for key in changed
            )
            raise InputError("\n".join([f"{path} holds a different fit:", *lines, remedy]))
        return schedule

    def write(
        self, request: Request, tables: dict[str, dict[str, Any]], schedule: Schedule
    ) -> None:
        """The record comes last, as it says that the config is there."""
        write_whole(self.directory.path, {self.config_file.name: os.fsencode(_toml(tables))})
        record = json.dumps({"request": asdict(request), "schedule": asdict(schedule)}, indent=2)
        write_whole(self.folder, {self._record.name: record.encode()})

    def config(self) -> SearchConfig:
        """Its paths are whole. A function of the user's runs in the folder that `fit` does."""
        return replace(read_config(self.config_file), folder=Path.cwd())


def _flat(request: dict[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in request.items() if k != "evaluator"} | dict(request["evaluator"])


def _toml(tables: dict[str, dict[str, Any]]) -> str:
    """A line for each gene, constraint and starting candidate."""
    space = dict(tables["space"])
    flat = {**tables, "space": space, "space.genes": space.pop("genes")}
    lines = []
    for name in ("search", "space", "space.genes", "evaluator", "constraints"):
        lines += [f"[{name}]", *(f"{k} = {_value(v)}" for k, v in flat[name].items()), ""]
    return _HEADER + "\n".join(lines)


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{key} = {_value(item)}' for key, item in value.items())} }}"
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return "".join(["[\n", *(f"    {_value(item)},\n" for item in value), "]"])
    return json.dumps(value, ensure_ascii=False)
