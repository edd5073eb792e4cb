"""A worker's output: its log file, without secrets, and the records that reach the script."""

import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from evaluators.redaction import Redactor, redacted
from evo.backends.script import OUR_LOGGER
from evo.core.messages import Logged

MOST_BYTES = 5_000_000
TAIL_BYTES = 2_000
UNFILED_BYTES = 100_000


class WorkerLog:
    """A worker's log keeps output in memory until it has a file.

    A full file replaces `<name>.1`.
    """

    def __init__(self) -> None:
        self._path: Path | None = None
        self._recent = b""
        self._redactor = Redactor()

    def attach(self, path: Path) -> None:
        self._path = path
        self._append(self._recent)

    def write(self, output: bytes) -> None:
        output = self._redactor.of(output)
        self._recent = (self._recent + output)[-UNFILED_BYTES:]
        self._append(output)

    def begin(self) -> None:
        """Start a new job's tail, which leaves out the output of earlier jobs."""
        self._recent = b""

    def with_tail(self, message: str) -> str:
        self.write(b"\n" * self._redactor.is_holding)
        tail = redacted(self._recent[-TAIL_BYTES:].decode(errors="replace").strip())
        return f"{message}. Its last output:\n{tail}" if tail else message

    def _append(self, output: bytes) -> None:
        if self._path is None or not output:
            return
        with suppress(OSError), self._path.open("ab") as file:  # a log is not worth a search
            file.write(output)
            if file.tell() > MOST_BYTES:
                self._path.replace(f"{self._path}.1")


MOST_WARNINGS = 20

logger = logging.getLogger("evoladder")


class Relay:
    """The relay passes workers' log records to the script, and shows each warning once."""

    def __init__(self) -> None:
        self._seen: set[tuple[str, int]] = set()

    @contextmanager
    def watching_this_process(self) -> Iterator[None]:
        """Show each warning only once for jobs that run in this process, too."""
        logging.getLogger(OUR_LOGGER).addFilter(self._is_new)
        try:
            yield
        finally:
            logging.getLogger(OUR_LOGGER).removeFilter(self._is_new)

    def pass_on(self, logged: Logged) -> None:
        record = logging.makeLogRecord(logged.fields)
        if logged.warning_kinds:
            self._warn(record, logged.warning_kinds)
        elif logged.handlers_of in (None, OUR_LOGGER):
            if logged.handlers_of or self._is_new(record):
                logging.getLogger(record.name).handle(record)
        else:
            for handler in logging.getLogger(logged.handlers_of).handlers:
                if record.levelno >= handler.level:
                    handler.handle(record)

    def warn_once(self, message: str) -> None:
        if (message, 0) not in self._seen:
            self._seen.add((message, 0))
            logger.warning(message)

    def _warn(self, record: logging.LogRecord, kinds: tuple[str, ...]) -> None:
        """Warn through the script's own filters, as the nearest category that it has imported."""
        places = (kind.split(":") for kind in kinds)
        found = (vars(sys.modules.get(module, sys)).get(name) for module, name in places)
        category = next(kind for kind in found if isinstance(kind, type))
        modules = list(sys.modules.items())
        if self._is_new(record):
            files = {getattr(module, "__dict__", {}).get("__file__"): n for n, module in modules}
            name = files.get(record.pathname, record.pathname.removesuffix(".py"))
            with suppress(Exception):  # a filter's error comes too late for the job
                warnings.warn_explicit(record.msg, category, record.pathname, record.lineno, name)

    def _is_new(self, record: logging.LogRecord) -> bool:
        place = (record.pathname, record.lineno)
        is_full = len(self._seen) > MOST_WARNINGS and record.name != OUR_LOGGER
        if place in self._seen or is_full:
            return False
        self._seen.add(place)
        if len(self._seen) == MOST_WARNINGS + 1:
            logger.warning("After this one, the workers' warnings are in their logs only.")
        return True
