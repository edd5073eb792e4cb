"""What `fit` keeps in the run directory: the config, and in `fit/` all else that a resume needs."""

import json
import os
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from evaluators.errors import InputError
from evaluators.trainer.export.whole import write_whole
from evo.config.config import SearchConfig
from evo.config.files import read_config
from evo.fit.request import Request
from evo.store.directory import RunDirectory

_HEADER = """\
# `evoladder fit` sized this search to the data, the machine and the time.
# To change it, edit a copy, and run that with `evoladder run`; then `evoladder model` exports.

"""
BASELINE_FILES = PLAIN_FILE, PRETRAINED_FILE = "plain.pt", "pretrained.pt"
ANEW = "Give another --dir, or start anew with --fresh."


@dataclass(frozen=True)
class Schedule:
    """What a config cannot say: how the search and the last training share the time."""

    search_share: float
    last_epochs: int
    last_recipe: dict[str, Any]
    backbones: list[str]
    """Those that the baseline was chosen from."""
    made_of: dict[str, str] = field(default_factory=dict)
    """Digests of the data and of the backbones' weights, by what a refusal calls them."""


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
        baselines = any(self.baseline_files)
        return baselines or self._record.exists() or self.directory.database.exists()

    @property
    def baseline_files(self) -> list[Path]:
        return [file for name in BASELINE_FILES if (file := self.folder / name).exists()]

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
        """Drop the baselines of a fit with other flags, which stopped before it was sized."""
        if self._read()[0] != _flat(asdict(request)):
            for file in self.baseline_files:
                file.unlink()
            self._write_record(request, None)

    def write(
        self, request: Request, tables: dict[str, dict[str, Any]], schedule: Schedule
    ) -> None:
        """The schedule comes last, as it says that the config is there."""
        write_whole(self.directory.path, {self.config_file.name: os.fsencode(_toml(tables))})
        self._write_record(request, schedule)

    def _write_record(self, request: Request, schedule: Schedule | None) -> None:
        record = {"request": asdict(request), "schedule": schedule and asdict(schedule)}
        write_whole(self.folder, {self._record.name: json.dumps(record, indent=2).encode()})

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
