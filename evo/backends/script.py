"""Make a worker behave like the script that started the search: its arguments, logs, warnings."""

import logging
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from evo.core.messages import Logged

OUR_LOGGER = "evoladder.job"
"""What is logged here during a job is shown once a search."""
_LOG_FORMAT = "%(levelname)s:%(name)s:%(message)s"
_PLAIN = (str, int, float, bool, type(None))


@dataclass(frozen=True)
class ScriptState:
    arguments: list[str]
    levels: dict[str, int]
    handled: dict[str, bool]
    """The loggers that have a handler, and whether each passes its records up too."""
    disabled_up_to: int
    raised_warnings: list[Any]
    """The filters of built-in warnings, where any turns them into errors."""

    @classmethod
    def of_this_process(cls) -> Self:
        known = list(logging.root.manager.loggerDict.items())
        loggers = {name: lg for name, lg in known if isinstance(lg, logging.Logger)}
        loggers[""] = logging.root
        filters = [f for f in warnings.filters if f[2].__module__ == "builtins"]
        return cls(
            sys.argv[: 1 if "ipykernel" in sys.modules else None],  # the rest are the kernel's
            {name: logger.level for name, logger in loggers.items() if logger.level},
            {name: logger.propagate for name, logger in loggers.items() if _outlets(logger)},
            logging.root.manager.disable,
            filters if any(action == "error" for action, *_ in filters) else [],
        )

    def adopt(self, send: Callable[[Logged], None]) -> None:
        """In a worker, before the evaluator is loaded."""
        sys.argv[:] = self.arguments
        logging.disable(self.disabled_up_to)
        for name, level in self.levels.items():
            logging.getLogger(name).setLevel(level)
        for name, propagates in (self.handled | {OUR_LOGGER: False}).items():
            logger = logging.getLogger(name)
            logger.propagate = propagates
            logger.addHandler(_Forwarder(send, logger))
        logging.lastResort = _Forwarder(send, None)
        show = warnings.showwarning

        def show_and_send(
            message: Any, category: Any, filename: str, line: int, *rest: Any
        ) -> None:
            show(message, category, filename, line, *rest)
            kinds = tuple(f"{kind.__module__}:{kind.__name__}" for kind in category.__mro__)
            fields = {"msg": str(message), "pathname": filename, "lineno": line}
            send(Logged(fields, warning_kinds=kinds))

        warnings.showwarning = show_and_send  # type: ignore[assignment]

    def adopt_for_jobs(self) -> None:
        """Once it is loaded: the script's own imports may have come before its filters."""
        for action, message, category, module, line in reversed(self.raised_warnings):
            patterns = [getattr(given, "pattern", given or "") for given in (message, module)]
            warnings.filterwarnings(action, patterns[0], category, patterns[1], line)


def _outlets(logger: logging.Logger) -> list[logging.Handler]:
    return [handler for handler in logger.handlers if not isinstance(handler, logging.NullHandler)]


class _Forwarder(logging.Handler):
    """Stands in for a logger's handlers in the script, or for the handler of last resort."""

    def __init__(self, send: Callable[[Logged], None], logger: logging.Logger | None) -> None:
        super().__init__(logging.NOTSET if logger else logging.WARNING)
        self._send = send
        self._logger = logger
        self.setFormatter(logging.Formatter(_LOG_FORMAT))

    def emit(self, record: logging.LogRecord) -> None:
        if self._logger and _outlets(self._logger) != [self]:
            return  # a module that both processes import has set up the same handlers here
        try:
            line = self.format(record)
            if not vars(record).pop("is_in_the_log", False):
                print(line, file=sys.stderr)
            fields = {name: v for name, v in vars(record).items() if type(v) in _PLAIN}
            fields |= {"msg": fields.pop("message"), "args": ()}
            record.is_in_the_log = True
            self._send(Logged(fields, handlers_of=self._logger.name if self._logger else None))
        except Exception:
            self.handleError(record)
