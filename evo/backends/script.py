"""Make a worker behave like the script that started it: its arguments, logs and settings."""

import importlib
import logging
import os
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import psutil

from evo.core.messages import Logged

OUR_LOGGER = "evoladder.job"
"""What is logged here during a job is shown once a search."""
_LOG_FORMAT = "%(levelname)s:%(name)s:%(message)s"
_PLAIN = (str, int, float, bool, type(None))

# Where a worker runs is the backend's to say.
_OF_THE_BACKEND = ("CUDA_", "RAY_", "PATH", "PYTHONPATH", "LD_", "TMP", "HOME", "PWD", "OMP_")
_SKLEARN = {"transform_output": "default", "enable_metadata_routing": False, "assume_finite": False}
# The settings of libraries that change results: how each is read and set, and its default.
_LIBRARY_SETTINGS: list[tuple[str, Callable[[Any], Any], Callable[[Any, Any], Any], object]] = [
    (
        "torch",
        lambda torch: str(torch.get_default_dtype()).removeprefix("torch."),
        lambda torch, name: torch.set_default_dtype(getattr(torch, name)),
        "float32",
    ),
    (
        "torch",
        lambda torch: torch.get_float32_matmul_precision(),
        lambda torch, value: torch.set_float32_matmul_precision(value),
        "highest",
    ),
    (
        "torch",
        lambda torch: torch.get_deterministic_debug_mode(),
        lambda torch, mode: torch.set_deterministic_debug_mode(mode),
        0,
    ),
    (
        "torch",
        lambda torch: (torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark),
        lambda torch, pair: torch.backends.cudnn.set_flags(
            _deterministic=pair[0], _benchmark=pair[1]
        ),
        (False, False),
    ),
    (
        "sklearn",
        lambda sklearn: {name: sklearn.get_config()[name] for name in _SKLEARN},
        lambda sklearn, config: sklearn.set_config(**config),
        _SKLEARN,
    ),
    (
        "numpy",
        lambda numpy: numpy.geterr(),
        lambda numpy, modes: numpy.seterr(**modes),
        {"divide": "warn", "over": "warn", "under": "ignore", "invalid": "warn"},
    ),
]


@dataclass(frozen=True)
class ScriptState:
    arguments: list[str]
    levels: dict[str, int]
    handled: dict[str, bool]
    """These are the loggers that have a handler, and whether each passes its records up too."""
    disabled_up_to: int
    raised_warnings: list[Any]
    """These are the filters of built-in warnings, where any turns them into errors."""
    environment: dict[str, str]
    """The script has set these variables, which a worker on another machine does not inherit."""
    library_settings: dict[int, Any]
    """These settings are not at their default. Each is keyed by its place in the table."""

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
            _set_in_the_environment(),
            _library_settings(),
        )

    def adopt(self, send: Callable[[Logged], None]) -> None:
        """Make a worker take the script's state. Call it before the evaluator is loaded."""
        sys.argv[:] = self.arguments
        os.environ.update(self.environment)
        self._set_up_libraries()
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
        """Apply the warning filters after the load, as the script's imports may come first."""
        self._set_up_libraries()
        for action, message, category, module, line in reversed(self.raised_warnings):
            patterns = [getattr(given, "pattern", given or "") for given in (message, module)]
            warnings.filterwarnings(action, patterns[0], category, patterns[1], line)

    def _set_up_libraries(self) -> None:
        for number, value in self.library_settings.items():
            library, _, write, _ = _LIBRARY_SETTINGS[number]
            write(importlib.import_module(library), value)


def _set_in_the_environment() -> dict[str, str]:
    inherited = psutil.Process().environ()
    return {
        name: value
        for name, value in os.environ.items()
        if inherited.get(name) != value and not name.startswith(_OF_THE_BACKEND)
    }


def _library_settings() -> dict[int, Any]:
    found = {}
    for number, (library, read, _, default) in enumerate(_LIBRARY_SETTINGS):
        with suppress(KeyError, RuntimeError):  # not imported, or set in a way that it cannot tell
            if (value := read(sys.modules[library])) != default:
                found[number] = value
    return found


def _outlets(logger: logging.Logger) -> list[logging.Handler]:
    return [handler for handler in logger.handlers if not isinstance(handler, logging.NullHandler)]


class _Forwarder(logging.Handler):
    """This handler stands in for those of a logger in the script, or for the last resort."""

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
