"""Give a job its own copy of the config's folder, so that parallel scripts share no file name.

Folders are made anew and small files copied, so a script reads by relative paths as it always did,
and what it writes stays its own. Whatever is too large or too many for that is linked.
"""

import hashlib
import itertools
import os
import re
import shutil
from collections import deque
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from evaluators.errors import SetupError
from evaluators.files import whole_file, whole_folder
from evaluators.links import links_in, make_portable, target_of
from evaluators.redaction import is_key_like

MOST_BYTES_COPIED = 100 * 10**6
ABOVE = "above"
"""This folder of a job's output holds all that the script wrote outside its working directory."""

_MOST_ENTRIES = 3000
_MOST_IN_A_FOLDER = 500
_MOST_OUTPUTS = 20_000
_OUTPUT_FOLDER = re.compile(
    r"(\w+[_-])?(out(put)?|result|log|checkpoint|ckpt|save|model|prediction)s?", re.IGNORECASE
)
_LEVELS_ABOVE = 4
_SMALLEST_SHARED = 10**6
_NEVER_WRITTEN = (".git", ".hg", "__pycache__", "node_modules")
_MARKS_OF_SHARED_FOLDERS = {"pyvenv.cfg", "conda-meta", "search.db"}

WrittenFiles = dict[Path, tuple[str, bytes]]
"""Each new file or folder maps to the last candidate that wrote it, and to its digest then."""


class Workspace:
    def __init__(self, project: Path, root: Path, secrets: Collection[str] = ()) -> None:
        """`root` is empty. It stands for a folder above the project, as `../data` must work."""
        above = project.parents[:_LEVELS_ABOVE]
        self._top, self._root = above[-1] if above else project, root.resolve()
        self._project = project
        self.folder = self._own(project)
        self.folder.mkdir(parents=True, exist_ok=True)
        self._folders = {self._own(path) for path in (project, *above)}
        self._given: dict[Path, tuple[int, ...] | None] = {}
        self._shared: dict[Path, tuple[int, ...] | None] = {}
        for parent in above:
            for path in _entries(parent, _MOST_ENTRIES) or ():
                if self._own(path) not in self._folders:
                    self._link(path)
        self._copy_or_link(self._lay_out_folders(), secrets)

    def refuse_shared_writes(self) -> None:
        for path, before in self._shared.items():
            if _state(path.resolve()) != before:
                raise SetupError(
                    f"{path} changed while the script ran. It is too large for each job to have a "
                    "copy, so jobs would overwrite each other's. If the script writes it, move it "
                    'away. If jobs may share it, set cwd = "{here}" under [evaluator].'
                )

    def share_what_recurs(self, written_before: WrittenFiles, key: str) -> None:
        """Put into the project what two candidates wrote alike, such as a download, for all."""
        folders = (folder for folder in self._folders if folder.is_relative_to(self.folder))
        entries = [path for folder in folders for path in _entries(folder) or ()]
        for path in set(entries) - self._folders - self._given.keys():
            place, digest = self._original(path), _digest_if_large(path)
            writer, earlier = written_before.get(place, (key, b""))
            written_before[place] = key, digest
            if digest and digest == earlier and writer != key and not os.path.lexists(place):
                whole = whole_folder if path.is_dir() else whole_file
                with suppress(OSError), whole(place) as draft:
                    if path.is_dir():
                        shutil.copytree(path, draft, dirs_exist_ok=True)
                    else:
                        shutil.copy2(path, draft)

    def move_what_was_written(self, out: Path) -> None:
        """Move new files into `out` by their relative paths, or into `out/cwd` on a clash."""
        links = [link for link in links_in(self._root) if _state(link) != self._given.get(link)]
        for link, target in [(link, target_of(link)) for link in (*links, *links_in(out))]:
            link.unlink()
            link.symlink_to(target)  # while the way there still exists
        for path, state in self._given.items():
            if _state(path) == state:
                path.unlink(missing_ok=True)
        for cache in list(self._root.rglob("__pycache__")):
            shutil.rmtree(cache, ignore_errors=True)
        self._remove_empty_folders()
        out, written = out.resolve(), _entries(self.folder) or []
        is_clear = not any(os.path.lexists(out / path.name) for path in written)
        home = out if is_clear else out / "cwd"
        for path in written:
            home.mkdir(exist_ok=True)
            path.rename(home / path.name)
        self._remove_empty_folders()
        if self._root.exists():
            self._root.rename(out / ABOVE)

        def moved(target: Path) -> Path:
            for source, place in ((self.folder, home), (self._root, out / ABOVE)):
                if target.is_relative_to(source):
                    now = place / target.relative_to(source)
                    return now if os.path.lexists(now) else self._original(target)
            return target

        make_portable(out, moved)

    def _remove_empty_folders(self) -> None:
        for folder in sorted(self._folders, reverse=True):
            with suppress(OSError):  # it holds something
                folder.rmdir()

    def _lay_out_folders(self) -> list[tuple[int, Path]]:
        """Make the folders, nearest first, while there is room. Return their files with sizes."""
        files, room = [], _MOST_ENTRIES
        waiting = deque([_entries(self._project) or []])
        while waiting:
            for path in waiting.popleft():
                # Were it linked for the old files in it, jobs would read each other's new ones.
                is_named_so = bool(_OUTPUT_FOLDER.fullmatch(path.name))
                is_output = is_named_so and path.parent == self._project
                most = _MOST_OUTPUTS if is_output else min(room, _MOST_IN_A_FOLDER)
                with suppress(FileNotFoundError):  # it has gone since
                    if path.is_file():
                        files.append((path.stat().st_size, path))
                    elif (inside := _own_entries(path, most)) is None:
                        self._link(path)
                    else:
                        self._own(path).mkdir()
                        self._folders.add(self._own(path))
                        room -= 0 if is_output else len(inside)
                        waiting.append(inside)
        return files

    def _copy_or_link(self, files: list[tuple[int, Path]], secrets: Collection[str]) -> None:
        files.sort()
        totals = itertools.accumulate(size for size, _ in files)
        for number, (total, (_, path)) in enumerate(zip(totals, files, strict=True)):
            if total > MOST_BYTES_COPIED or number > 2 * _MOST_ENTRIES:
                self._link(path)
                self._shared[path] = _state(path.resolve())
                continue
            with suppress(FileNotFoundError, PermissionError):
                if is_key_like(path, secrets):  # a kill would leave its copy in the run directory
                    self._link(path)
                else:
                    shutil.copy2(path, own := self._own(path))
                    self._given[own] = _state(own)

    def _link(self, path: Path) -> None:
        (own := self._own(path)).symlink_to(path)
        self._given[own] = _state(own)

    def _own(self, path: Path) -> Path:
        return self._root / path.relative_to(self._top)

    def _original(self, own: Path) -> Path:
        return self._top / own.relative_to(self._root)


def _entries(folder: Path, most: int | None = None) -> list[Path] | None:
    """List a folder. Return None if it has more than `most` entries, or cannot be listed."""
    with suppress(OSError), os.scandir(folder) as entries:
        paths = [Path(entry) for entry in itertools.islice(entries, most and most + 1)]
        return paths if most is None or len(paths) <= most else None
    return None


def _own_entries(folder: Path, most: int) -> list[Path] | None:
    """List a folder, or return None if jobs share it: data, an environment, a run or a loop."""
    is_a_loop = Path(os.path.realpath(folder.parent)).is_relative_to(os.path.realpath(folder))
    if is_a_loop or folder.name in _NEVER_WRITTEN or not most:
        return None
    entries = _entries(folder, most)
    return (
        None if entries and _MARKS_OF_SHARED_FOLDERS & {path.name for path in entries} else entries
    )


def _state(path: Path) -> tuple[int, ...] | None:
    with suppress(OSError):
        status = path.lstat()
        return status.st_ino, status.st_size, status.st_mtime_ns
    return None


def _digest_if_large(path: Path) -> bytes:
    every = [path, *sorted(path.rglob("*"))] if not path.is_symlink() else []
    files = list(filter(Path.is_file, every))
    if sum(file.stat().st_size for file in files) < _SMALLEST_SHARED:
        return b""
    digest = hashlib.sha256()
    for file in files:
        with file.open("rb") as content:
            digest.update(os.fsencode(file.relative_to(path)))
            digest.update(hashlib.file_digest(content, "sha256").digest())
    return digest.digest()
