"""Remember what the evaluator was made of, and say so when results rest on something else."""

import json
import logging
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import anyio

from evaluators.fingerprint import Fingerprint, files, fingerprint
from evo.core.history import History
from evo.core.rows import Row, Setting

MOST_CHANGES_NAMED = 6
LONGEST_PAUSE_SECONDS = 60

logger = logging.getLogger("evoladder")


@dataclass(frozen=True)
class _Version:
    python: str
    code: dict[str, str]
    values: dict[str, str]
    files: dict[str, str]
    results_before: int = field(compare=False)


class Provenance:
    """A file that changes while the search runs is the evaluator's output, and does not count."""

    def __init__(self, made_of: Fingerprint, folder: Path, run: Path, began: float) -> None:
        self._made_of = made_of
        places = {name: (folder / name).resolve() for name in made_of.paths}
        self._paths = {
            name: path
            for name, path in places.items()
            if path.exists() and files.could_be_data(path, folder.resolve(), run)
        }
        self._began = began
        self._outputs: set[str] = set()

    def take_up(self, stored: Mapping[str, Any], history: History) -> list[Row]:
        """Warn if any of the results so far came from another evaluator. It reads the data."""
        results = sum(result.outcome == "done" for result in history.results)
        self._outputs = set(stored.get("evaluator_outputs", ()))
        digests = {name: files.content_digest(path) for name, path in self._inputs().items()}
        made_of = self._made_of
        versions = [_Version(**version) for version in stored.get("evaluator_versions", ())]
        since = results if versions else 0  # the first release kept no record
        now = _Version(sys.implementation.cache_tag, made_of.code, made_of.values, digests, since)
        ends = [version.results_before for version in [*versions, now]][1:]
        kept, changes, stale = [], dict[str, None](), 0
        for version, end in zip(versions, ends, strict=True):
            if end > version.results_before:
                kept.append(version)
                if found := dict.fromkeys(_changes(version, now)):
                    changes |= found
                    stale += end - version.results_before
        if changes:
            logger.warning(
                f"The evaluator has changed: {_listed(list(changes))}. {stale} of this search's "
                f"{results} results came before that, and still count, so the best may be one of "
                "them. To start anew, use --fresh or another directory."
            )
        kept += [] if kept[-1:] == [now] else [now]
        return [Setting("evaluator_versions", json.dumps(list(map(asdict, kept))))]

    async def watch(self, write: Callable[[list[Row]], None]) -> None:
        """Until it is cancelled. It looks meanwhile too, as the search may be killed."""
        pause = 0.25
        try:
            while self._inputs():
                await anyio.sleep(pause := min(2 * pause, LONGEST_PAUSE_SECONDS))
                await self._look_for_outputs(write)
        finally:
            await self._look_for_outputs(write)

    def new_outputs(self) -> list[Row]:
        written = {n for n, p in self._inputs().items() if files.is_written_since(p, self._began)}
        self._outputs |= written
        return [Setting("evaluator_outputs", json.dumps(sorted(self._outputs)))] if written else []

    async def _look_for_outputs(self, write: Callable[[list[Row]], None]) -> None:
        with anyio.CancelScope(shield=True):
            if self._inputs() and (rows := await anyio.to_thread.run_sync(self.new_outputs)):
                write(rows)

    def _inputs(self) -> dict[str, Path]:
        return {name: path for name, path in self._paths.items() if name not in self._outputs}


def warn_of_what_workers_lack(sources: Mapping[str, object], in_worker: Fingerprint) -> None:
    """A worker imports modules afresh, without what the script has since assigned to them."""
    here = fingerprint({key: source for key, source in sources.items() if callable(source)})
    lacking = [
        f"{name} is {ours} here and {theirs} there" if ours else name
        for name, (ours, theirs) in _differing(here.values, in_worker.values).items()
    ]
    if lacking:
        logger.warning(
            f"Workers see other values than this program does: {_listed(lacking)}. They import "
            "modules afresh, so pass what you set or draw there as an argument, with a partial."
        )


def _differing(before: Mapping[str, str], now: Mapping[str, str]) -> dict[str, tuple[str, str]]:
    """Each with its two numbers, or with two empty strings where it is no number."""
    pairs = {name: (before[name], now[name]) for name in sorted(before.keys() & now.keys())}
    return {
        name: (old[1:], new[1:]) if old[0] == new[0] == "=" else ("", "")
        for name, (old, new) in pairs.items()
        if old and new and old != new
    }


def _changes(before: _Version, now: _Version) -> Iterator[str]:
    for name, (old, new) in _differing(before.values, now.values).items():
        yield f"{name} was {old} and is {new}" if old else name
    yield from (f"the content of {name}" for name in _differing(before.files, now.files))
    if before.python == now.python:
        yield from (f"the code of {name}" for name in _differing(before.code, now.code))


def _listed(changes: list[str]) -> str:
    more = len(changes) - MOST_CHANGES_NAMED
    return ", ".join(changes[:MOST_CHANGES_NAMED]) + (f" and {more} more" if more > 0 else "")
