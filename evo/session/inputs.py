"""The files that an evaluator names: which of them are its own output, and which were edited.

Where the source does not show whether it reads or writes one, a file that changes while the search
runs is taken for its output.
"""

import json
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from evaluators.fingerprint import Fingerprint, files, format3
from evaluators.fingerprint.record import differing
from evaluators.fingerprint.source import script_digest
from evo.store.directory import RunDirectory

HEARTBEAT_SECONDS = 1.0
_CLOCK_SLACK_SECONDS = 0.01
"""A file's time comes from a coarser clock than ours."""
_LOOK_SHARE = 0.02
"""Of the search's time, what looking at large folders may take."""


class Inputs:
    def __init__(self, made_of: Fingerprint, folder: Path, directory: RunDirectory) -> None:
        self._folder, self._began = folder.resolve(), time.time() - _CLOCK_SLACK_SECONDS
        self._heartbeat = directory.heartbeat
        self._places = {
            name: place
            for name, place in made_of.places.items()
            for path in [(folder / place.path).resolve()]
            if path.exists() and files.could_be_data(path, self._folder, directory.path)
        }
        self._scripts = made_of.scripts
        self.edited: dict[str, str] = {}
        """The data whose change has stopped this search, with the digests from before."""
        self._forgiven: set[str] = set()
        self.outputs: set[str] = set()
        self._digests: dict[str, str] = {}
        self._stamps: dict[str, list[tuple[Path, int, int]]] = {}
        self._next_look: dict[str, float] = {}

    @property
    def paths(self) -> list[Path]:
        names = [*self._scripts, *(place.path for place in self._places.values())]
        return [self._folder / name for name in names]

    def take_up(self, outputs: Iterable[str], edited: Mapping[str, str]) -> None:
        """With the outputs that a search wrote just before it was killed.

        A file that stopped the last search, was not put back, and changes once more is an output
        too, whatever the source shows: or no search could ever get past its first job.
        """
        self.outputs = set(outputs)
        self._forgiven = {path for path, was in edited.items() if self._first_digest(path) != was}
        with suppress(OSError, ValueError):
            began, last = json.loads(self._heartbeat.read_text())
            self._note_written(began, last + 3 * HEARTBEAT_SECONDS)

    def contents(self) -> dict[str, str]:
        """As they were when first asked for."""
        for script in self._scripts:
            self._first_digest(script)
        return {
            name: "" if self._is_output(name) else self._first_digest(place.path)
            for name, place in self._places.items()
        }

    def note_newcomers(self, known: Iterable[str]) -> None:
        """Those that were not there before an earlier search ran were made by it."""
        self.outputs |= self._unclear().keys() - known

    def changes_since(self, before: Mapping[str, str]) -> list[str]:
        names = differing(before, self.contents())
        return [f"the content of {self._places[name].path}" for name in names]

    def changes_since_format3(self, before: Mapping[str, str]) -> list[str]:
        read = {p.path for p in self._places.values() if p.is_only_read} - self.outputs
        now = {path: format3.of_content(self._folder / path) for path in read & before.keys()}
        return [f"the content of {path}" for path in differing(before, now)]

    def edits(self) -> list[str]:
        """Of the scripts and the data that a job would read now."""
        read = {
            n: p.path for n, p in self._places.items() if p.is_only_read and not self._is_output(n)
        }
        found = {path for path in {*self._scripts, *read.values()} if self._is_edited(path)}
        again = {name: path for name, path in read.items() if path in found & self._forgiven}
        self.outputs |= again.keys()
        found -= set(again.values())
        self.edited |= {path: self._digests[path] for path in found - set(self._scripts)}
        return sorted(found)

    def note_outputs(self) -> None:
        self._note_written(self._began, time.time() + HEARTBEAT_SECONDS)

    @contextmanager
    def watched(self) -> Iterator[None]:
        """Keep on disk how long the search has run, for the resume after a kill."""
        if not self._unclear():
            yield
            self._heartbeat.unlink(missing_ok=True)
            return
        is_over = threading.Event()

        def beat() -> None:
            while not is_over.wait(HEARTBEAT_SECONDS):
                self._beat()

        self._beat()
        (thread := threading.Thread(target=beat, daemon=True)).start()
        try:
            yield
        finally:
            is_over.set()
            thread.join()
        self._heartbeat.unlink(missing_ok=True)

    def _beat(self) -> None:
        with suppress(OSError):  # the search itself reports a disk that is full or gone
            draft = self._heartbeat.with_suffix(".new")
            draft.write_text(json.dumps([self._began, time.time()]))
            draft.replace(self._heartbeat)

    def _unclear(self) -> dict[str, str]:
        return {
            name: place.path
            for name, place in self._places.items()
            if not place.is_only_read and not self._is_output(name)
        }

    def _is_output(self, name: str) -> bool:
        return not self.outputs.isdisjoint((name, self._places[name].path))

    def _note_written(self, first: float, last: float) -> None:
        for name, path in self._unclear().items():
            whole = self._folder / path
            times = [stat.st_mtime for _, stat in files.listing(whole)]
            is_touched = any(first <= moment <= last for moment in times)
            if self._stamp(path) != self._stamps[path] if path in self._stamps else is_touched:
                self.outputs.add(name)

    def _first_digest(self, path: str) -> str:
        if path not in self._digests:
            self._stamps[path] = self._stamp(path)
            self._digests[path] = self._digest(path)
        return self._digests[path]

    def _is_edited(self, path: str) -> bool:
        began = time.monotonic()
        if path not in self._digests or began < self._next_look.get(path, 0):
            return False
        stamp = self._stamp(path)
        if len(stamp) > 100:
            self._next_look[path] = began + (time.monotonic() - began) / _LOOK_SHARE
        if stamp != self._stamps[path] and self._digest(path) != self._digests[path]:
            return True
        self._stamps[path] = stamp
        return False

    def _stamp(self, path: str) -> list[tuple[Path, int, int]]:
        found = files.listing(self._folder / path)
        return [(file, stat.st_size, stat.st_mtime_ns) for file, stat in found]

    def _digest(self, path: str) -> str:
        read = script_digest if path in self._scripts else files.content_digest
        return read(self._folder / path)
