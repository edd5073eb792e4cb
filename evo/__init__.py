"""Evolutionary neural architecture search on a fidelity ladder.

Names load on first use, so that workers and the command line start quickly.
"""

import importlib
import importlib.util
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evaluators.errors import InputError
    from evo.api import confirm, search, search_async
    from evo.core.errors import SearchFailed
    from evo.reports.run import Run, load

__all__ = ["InputError", "Run", "SearchFailed", "confirm", "load", "search", "search_async"]

_HOMES = {
    "InputError": "evaluators.errors",
    "Run": "evo.reports.run",
    "SearchFailed": "evo.core.errors",
    "confirm": "evo.api",
    "load": "evo.reports.run",
    "search": "evo.api",
    "search_async": "evo.api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__


def _refuse_shadows() -> None:
    for package in ("evaluators", "fidelity"):
        found = importlib.util.find_spec(package)
        ours = __file__.removesuffix("evo/__init__.py") + f"{package}/__init__.py"
        if found is not None and found.origin != ours:
            raise ImportError(
                f"{found.origin} shadows evoladder's own `{package}` package. "
                "Rename it, or uninstall it if it is another project's."
            )


_refuse_shadows()
