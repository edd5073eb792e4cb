"""What `fit` keeps in the run directory: the config, and in `fit/` all else that a resume needs."""

import json
import os
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import tomlkit
from pydantic import BaseModel
from tomlkit.items import InlineTable

from evaluators.errors import InputError
from evaluators.files import whole_file
from evo.config.config import SearchConfig
from evo.config.files import read_config
from evo.fit.request import Request
from evo.store.directory import RunDirectory

_HEADER = """\
# `evoladder fit` sized this search to the data, the machine and the time.
# To change it, edit a copy, and run that with `evoladder run`; then `evoladder model` exports.

"""
ANEW = "Give another --dir, or start anew with --fresh."


class Schedule(BaseModel):
    """This is what a config cannot say, such as how the search and the last training share time."""

    search_share: float
    last_recipe: dict[str, Any]
    backbones: list[str]
    """The pretrained baseline is one of these."""
    baseline: dict[str, Any] | None = None
    """This is that baseline's config."""
    made_of: dict[str, str] = {}
    """These are digests of the data and the backbones' weights, by what a refusal calls them."""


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
        return self._record.exists() or self.directory.database.exists()

    def schedule_for(self, request: Request) -> Schedule | None:
        """None, if no search has been sized yet. Raises InputError if another one is here."""
        path, (before, schedule) = self.directory.path, self._read()
        if schedule is None:
            if self.directory.database.exists():
                raise InputError(f"{path} holds a search that `fit` did not begin. {ANEW}")
            if os.path.lexists(self.config_file) and not self._has_own_config():
                raise InputError(f"{self.config_file} would be overwritten. Give another --dir.")
            return None
        now = _flat(asdict(request))
        if changed := [name for name in before | now if before.get(name) != now.get(name)]:
            lines = (
                f"  {key} was {json.dumps(before.get(key))}, and is now {json.dumps(now.get(key))}"
                for key in changed
            )
            raise InputError("\n".join([f"{path} holds a different fit:", *lines, ANEW]))
        return schedule

    def begin(self, request: Request) -> None:
        """Mark the directory as a fit's, before any search has been sized."""
        self._write_record(request, None)

    def write(
        self, request: Request, tables: dict[str, dict[str, Any]], schedule: Schedule
    ) -> None:
        """Write the config and then the schedule, which says that the config is there."""
        with whole_file(self.config_file) as draft:
            draft.write_bytes(os.fsencode(_HEADER + tomlkit.dumps(_by_lines(tables))))
        self._write_record(request, schedule)

    def _write_record(self, request: Request, schedule: Schedule | None) -> None:
        record = {"request": asdict(request), "schedule": schedule and schedule.model_dump()}
        self.folder.mkdir(exist_ok=True)
        with whole_file(self._record) as draft:
            draft.write_text(json.dumps(record, indent=2), encoding="utf-8")

    def _read(self) -> tuple[dict[str, Any], Schedule | None]:
        """The flags of the fit that is here, if any, and its schedule."""
        if not self._record.exists():
            return {}, None
        try:
            record = json.loads(self._record.read_text(encoding="utf-8"))
            return _flat(record["request"]), record["schedule"] and Schedule(**record["schedule"])
        except (ValueError, KeyError, TypeError, AttributeError):
            raise InputError(f"{self._record} is damaged. {ANEW}") from None

    def _has_own_config(self) -> bool:
        """Whether a fit wrote it here, and stopped before it wrote the schedule."""
        is_begun = self.has_work and self.config_file.is_file()
        return is_begun and self.config_file.read_bytes().startswith(_HEADER.encode())

    def config(self) -> SearchConfig:
        """Its paths are whole. A function of the user's runs in the folder that `fit` does."""
        return replace(read_config(self.config_file), folder=Path.cwd())


def _flat(request: dict[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in request.items() if k != "evaluator"} | dict(request["evaluator"])


def _by_lines(table: dict[str, Any], name: str = "") -> dict[str, Any]:
    """Give each gene and constraint one line, as people write them."""
    if name in ("genes", "constraints"):
        return {key: _inline(value) for key, value in table.items()}
    return {k: _by_lines(v, k) if isinstance(v, dict) else v for k, v in table.items() if v != {}}


def _inline(table: dict[str, Any]) -> InlineTable:
    line = tomlkit.inline_table()
    line.update(table)
    return line
