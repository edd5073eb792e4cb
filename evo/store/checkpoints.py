"""Checkpoint folders on disk: publish them whole, verify them, and sweep up."""

import errno
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Container, Iterable
from dataclasses import dataclass
from pathlib import Path

from evaluators.files import flush, flush_all
from evo.core.messages import Checkpoint
from evo.store.directory import RunDirectory

_OUR_NAMES = re.compile(r"job\d+\.\d+-epoch[\d.]+|partial")


@dataclass(frozen=True)
class CheckpointFolders:
    root: Path

    def new_draft(self, job: int, attempt: int) -> Path:
        drafts = self._drafts(job, attempt)
        self.root.mkdir(exist_ok=True)  # but not a run directory that has gone
        drafts.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=drafts), "checkpoint")  # mkdtemp's own is private
        draft.mkdir()
        return draft

    def standing_draft(self, job: int, attempt: int) -> Path:
        """One that another process can find again."""
        return self._drafts(job, attempt) / "checkpoint"

    def take_back(self, job: int, attempt: int) -> None:
        """Undo the publishing of a standing draft, by a process that died before its commit."""
        draft = self.standing_draft(job, attempt)
        for published in self.root.glob(f"job{job}.{attempt}-epoch*"):
            if any(draft.glob("*")):  # it has been saved again since
                shutil.rmtree(published)
            else:
                draft.parent.mkdir(parents=True, exist_ok=True)
                published.replace(draft)

    def publish(self, draft: Path, job: int, attempt: int, epoch: int, repeat: int) -> Checkpoint:
        """Flush a draft to the disk and name it. `repeat` counts earlier saves of this epoch."""
        name = f"job{job}.{attempt}-epoch{epoch}" + (f".{repeat}" if repeat else "")
        checkpoint = Checkpoint(name, epoch, *_fingerprint(draft))
        self.adopt(draft, checkpoint)
        return checkpoint

    def adopt(self, draft: Path, checkpoint: Checkpoint) -> None:
        flush_all(draft)
        draft.rename(self.root / checkpoint.name)
        flush(self.root)

    def attach(self, draft: str, owner: tuple[int, int]) -> None:
        """Move what a flushed draft holds among the owner's files, in place of its namesakes."""
        home = RunDirectory(self.root.parent).files_of(*owner)
        for folder in (home.parent, home):  # but not a run directory that has gone
            folder.mkdir(exist_ok=True)
        for entry in list((self.root / draft).iterdir()):
            place = home / entry.name
            if place.exists() and (place.is_dir() or entry.is_dir()):
                place.rename(entry.parent.with_name("replaced"))
            entry.replace(place)
        for folder in (home, home.parent):
            flush(folder)

    def is_intact(self, checkpoint: Checkpoint) -> bool:
        folder = self.root / checkpoint.name
        try:
            return folder.is_dir() and _fingerprint(folder) == (checkpoint.size, checkpoint.digest)
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE):
                raise
            return False

    def has_drafts(self, job: int, attempt: int) -> bool:
        return self._drafts(job, attempt).is_dir()

    def discard_drafts(self, job: int, attempt: int) -> None:
        if (drafts := self._drafts(job, attempt)).exists():
            shutil.rmtree(drafts, ignore_errors=True)

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            shutil.rmtree(self.root / name, ignore_errors=True)

    def sweep(self, committed: Container[str]) -> None:
        """Remove what a crash left: drafts, and checkpoints that the database does not hold."""
        names = [path.name for path in self.root.glob("*")]
        self.remove(n for n in names if n not in committed and _OUR_NAMES.fullmatch(n))

    def _drafts(self, job: int, attempt: int) -> Path:
        return self.root / "partial" / f"{job}.{attempt}"


def _fingerprint(folder: Path) -> tuple[int, str]:
    size, digest = 0, hashlib.sha256()
    for path in sorted(folder.rglob("*")):
        if path.is_file() and not path.is_symlink():
            with path.open("rb") as file:
                content = hashlib.file_digest(file, "sha256").digest()
            digest.update(os.fsencode(path.relative_to(folder)) + b"\0" + content)
            size += path.stat().st_size
    return size, digest.hexdigest()
