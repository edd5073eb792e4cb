"""Pass what workers log to the script's own handlers, and show each of their warnings once."""

import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from evo.backends.script import OUR_LOGGER
from evo.core.messages import Logged

MOST_WARNINGS = 20

logger = logging.getLogger("evoladder")


class Relay:
    """A warning is the same if it comes from the same line, whatever numbers it quotes."""

    def __init__(self) -> None:
        self._seen: set[tuple[str, int]] = set()

    @contextmanager
    def watching_this_process(self) -> Iterator[None]:
        """For jobs that run in it."""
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
        """Through the script's own filters, as the nearest kind that it has imported."""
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
