"""Write a file or a folder whole or not at all, so that it survives a crash or a full disk."""

import errno
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

DRAFT_SUFFIX = ".partial"
"""A draft's name ends in this. Only a killed process leaves a draft behind."""


@contextmanager
def whole_file(path: Path, *, private: bool = False) -> Iterator[Path]:
    """Yield an empty draft to write, which replaces `path` if the block ends without an error.

    Close the draft within the block. The file is on the disk when the block has ended.

    Args:
        path: The file, in a folder that exists. A symbolic link is followed, and stays a link.
            A file that is replaced keeps its permissions.
        private: Let only the owner read the file, from the moment that its draft exists.

    Raises:
        OSError: The file could not be written, or `path` is a folder, a pipe or a device.
    """
    path = Path(os.path.realpath(path))
    earlier = path.stat().st_mode if path.exists() else None
    if earlier is not None and not stat.S_ISREG(earlier):
        raise OSError(errno.EINVAL, "Not a regular file", str(path))
    draft = _draft_in(path.parent, path.name)
    try:
        draft.touch(0o600 if private or earlier is not None else 0o666, exist_ok=False)
        yield draft
        flush(draft)
        if earlier is not None and not private:
            draft.chmod(stat.S_IMODE(earlier))
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    flush(path.parent)


@contextmanager
def whole_folder(folder: Path) -> Iterator[Path]:
    """Yield an empty draft folder to fill, whose content appears in `folder` if the block succeeds.

    A new folder appears in one step. One that exists may be a mount point or a shell's working
    directory, so it stays, and the finished entries are moved into it. None is ever replaced.

    Args:
        folder: The folder. Its missing parents are made, and a symbolic link is followed.

    Raises:
        OSError: The folder could not be written, or already holds an entry of the same name.
    """
    folder = Path(os.path.realpath(folder))
    is_new = not folder.exists()
    draft = _draft_in(folder.parent if is_new else folder, folder.name)
    try:
        draft.mkdir(parents=True)
        yield draft
        flush_all(draft)
        if is_new:
            draft.rename(folder)
        else:
            _move_entries(draft, folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    flush(draft.parent)


def flush(path: Path) -> None:
    """Wait until a file's content, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def flush_all(folder: Path) -> None:
    """Flush a folder and all that it holds, without following symbolic links."""
    for path in (*folder.rglob("*"), folder):
        if not path.is_symlink():
            flush(path)


def _draft_in(folder: Path, name: str) -> Path:
    # The name is cut, as the draft of a file with the longest legal name must be legal too.
    return folder / f".{name[:40]}.{os.urandom(4).hex()}{DRAFT_SUFFIX}"


def _move_entries(draft: Path, folder: Path) -> None:
    with ExitStack() as undo:
        for entry in sorted(draft.iterdir()):
            place = folder / entry.name
            if os.path.lexists(place):
                raise FileExistsError(errno.EEXIST, f"{entry.name} exists", str(place))
            undo.callback(entry.rename(place).rename, entry)
        undo.pop_all()
