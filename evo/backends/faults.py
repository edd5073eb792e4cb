"""Say what ended a job: the candidate, or the machine that it ran on."""

import asyncio
import errno
import os
import re
import resource
import traceback
from collections.abc import Iterator
from pathlib import Path

from evaluators.errors import (
    ContractError,
    Fault,
    InfinitelyBad,
    Killed,
    Pruned,
    SetupError,
    fault_of,
)
from evaluators.job import StopRequested
from evaluators.redaction import redacted
from evo.core.messages import Cause, Ended
from evo.store.checkpoints import CheckpointFolders
from evo.store.directory import has_room

LONGEST_ERROR = 20_000

_ERRNOS = {
    Cause.DISK: (errno.ENOSPC, errno.EDQUOT, errno.EFBIG),
    Cause.HANDLES: (errno.EMFILE, errno.ENFILE),
}
_FAILING_DISK = (errno.EIO, errno.ESTALE, errno.EROFS)
# As the system, SQLite, torch, its DataLoader and numpy word them, where they give no errno.
_WORDS = {
    Cause.DISK: re.compile(
        r"No space left on device|Dis[ck] quota exceeded|File too large|database or disk is full"
        r"|PytorchStreamWriter failed writing file|unexpected pos \d+ vs \d+"
        r"|\d+ requested and \d+ written|(out of|insufficient) shared memory( \(shm\)|\. Please)",
        re.IGNORECASE,
    ),
    Cause.HANDLES: re.compile(r"Too many open files|received 0 items of ancdata", re.IGNORECASE),
}
_DEVICE_CAUSES = {
    Fault.MEMORY: Cause.MEMORY,
    Fault.DEVICE: Cause.DEVICE,
    Fault.KERNEL: Cause.KERNEL,
    None: Cause.ERROR,
}
_OWN_CAUSES = {Pruned: Cause.PRUNED, InfinitelyBad: Cause.INFINITE, SetupError: Cause.SETUP}
_PACKAGE = str(Path(__file__).parent)


def ending_of(error: BaseException, folders: CheckpointFolders) -> Ended:
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    if isinstance(error, StopRequested):
        return Ended(Cause.STOPPED)
    for kind, cause in _OWN_CAUSES.items():
        if isinstance(error, kind):
            return Ended(cause, describe(error))
    if isinstance(error, Killed):
        return fault_of_the_disk(folders) or Ended(Cause.DIED, describe(error))
    if isinstance(error, asyncio.CancelledError):
        return Ended(Cause.CANCELLED, f"The evaluator was cancelled:\n{describe(error)}")
    return (
        shortage_in(error)
        or fault_of_the_disk(folders)
        or Ended(_DEVICE_CAUSES[fault_of(error)], describe(error))
    )


def shortage_in(error: BaseException) -> Ended | None:
    """Detect a lack of disk space or of file handles, however a library has wrapped the error."""
    for link in _links(error, set()):
        for cause, words in _WORDS.items():
            said = next((line for line in str(link).splitlines() if words.search(line)), None)
            if said or (isinstance(link, OSError) and link.errno in _ERRNOS[cause]):
                return _shortage(cause, f"{type(link).__name__}: {(said or str(link))[:300]}")
        if isinstance(link, OSError) and link.errno in _FAILING_DISK:
            return Ended(Cause.DISK, _printable(f"The disk is full or failing ({link})."))
    return None


def fault_of_the_disk(folders: CheckpointFolders) -> Ended | None:
    """Detect a missing run directory or a full disk, which would explain any failure or death."""
    directory = folders.root.parent
    if not os.path.isdir(directory):
        return Ended(Cause.DIRECTORY, f"The run directory {directory} was moved or deleted.")
    return None if has_room(directory) else _shortage(Cause.DISK, f"no room is left in {directory}")


def describe(error: BaseException) -> str:
    """Return the traceback, from the evaluator's own frames on."""
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(_PACKAGE)]
    is_plain = isinstance(error, ContractError)
    text = str(error) if is_plain else "".join(report.format()).strip()
    return _printable(text[-2 * LONGEST_ERROR :])[-LONGEST_ERROR:]


def _shortage(cause: Cause, detail: str) -> Ended:
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    what = "The disk is full" if cause == Cause.DISK else f"File handles ran out, at {limit}"
    return Ended(cause, _printable(f"{what} ({detail})."))


def _printable(text: str) -> str:
    return str(redacted(text)).encode(errors="backslashreplace").decode()


def _links(error: BaseException | None, seen: set[int]) -> Iterator[BaseException]:
    if error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
        for other in (*members, error.__cause__, error.__context__):
            yield from _links(other, seen)
