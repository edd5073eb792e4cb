"""Evolutionary neural architecture search on a fidelity ladder.

Names load on first use, so that workers and the command line start quickly.
"""

import importlib
import importlib.util
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evaluators.errors import InputError
    from evo.api import confirm, search, search_async
    from evo.core.candidate import Candidate
    from evo.core.errors import SearchFailed, StopSearch
    from evo.core.events import (
        EpochReported,
        Event,
        JobEnded,
        JobStarted,
        NewBest,
        SearchEnded,
        Warned,
    )
    from evo.core.history import History
    from evo.reports.run import Run, load
    from evo.scikit.search import LadderSearchCV
    from evo.strategies.base import (
        Action,
        Fit,
        Problem,
        Repeat,
        Score,
        Strategy,
        StrategyOptions,
        Train,
        Turn,
        Wait,
    )
    from evo.study import Study
    from evo.testing import check_strategy

__all__ = [
    "Action",
    "Candidate",
    "EpochReported",
    "Event",
    "Fit",
    "History",
    "InputError",
    "JobEnded",
    "JobStarted",
    "LadderSearchCV",
    "NewBest",
    "Problem",
    "Repeat",
    "Run",
    "Score",
    "SearchEnded",
    "SearchFailed",
    "StopSearch",
    "Strategy",
    "StrategyOptions",
    "Study",
    "Train",
    "Turn",
    "Wait",
    "Warned",
    "check_strategy",
    "confirm",
    "load",
    "search",
    "search_async",
]

_HOMES = {
    "evaluators.errors": ("InputError",),
    "evo.api": ("confirm", "search", "search_async"),
    "evo.core.candidate": ("Candidate",),
    "evo.core.errors": ("SearchFailed", "StopSearch"),
    "evo.core.events": (
        "EpochReported",
        "Event",
        "JobEnded",
        "JobStarted",
        "NewBest",
        "SearchEnded",
        "Warned",
    ),
    "evo.scikit.search": ("LadderSearchCV",),
    "evo.study": ("Study",),
    "evo.testing": ("check_strategy",),
    "evo.core.history": ("History",),
    "evo.reports.run": ("Run", "load"),
    "evo.strategies.base": (
        "Action",
        "Fit",
        "Problem",
        "Repeat",
        "Score",
        "Strategy",
        "StrategyOptions",
        "Train",
        "Turn",
        "Wait",
    ),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(home), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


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
