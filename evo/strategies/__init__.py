"""The strategies, by name: ours, and users' own. Each is imported only when it is used."""

import inspect
import pkgutil
from pathlib import Path
from typing import TYPE_CHECKING

from evaluators.errors import InputError, did_you_mean

if TYPE_CHECKING:
    from evo.strategies.base import Strategy

STRATEGIES = {
    "ladder": "evo.strategies.ladder:Ladder",
    "mpenas": "evo.strategies.mpenas:Mpenas",
    "hotnas": "evo.strategies.hotnas:Hotnas",
    "rea": "evo.strategies.baselines:RegularisedEvolution",
    "nsga2": "evo.strategies.nsga2:Nsga2",
    "random": "evo.strategies.baselines:RandomSearch",
}
_OF_FIT = {"screening": "evo.strategies.screening:Screening"}
"""These serve one space, and need options that `fit` measures."""
TAKING_NO_ADVICE = STRATEGIES.keys() - {"ladder"}
ENTRY_POINTS = "evoladder.strategies"


def short_name(reference: str | type) -> str:
    """Return the name of its [options.<name>] table, which by default is the class's."""
    return reference.rpartition(":")[2] if isinstance(reference, str) else reference.__name__


def located(reference: str) -> str:
    """Return where a strategy's class is. Raises InputError for a name that nothing offers."""
    if ":" in reference or reference in STRATEGIES | _OF_FIT:
        return (STRATEGIES | _OF_FIT).get(reference, reference)
    from importlib.metadata import entry_points  # slow, and `--help` imports this module

    offered = STRATEGIES | {point.name: point.value for point in entry_points(group=ENTRY_POINTS)}
    if reference not in offered:
        hint = did_you_mean(reference, offered) or ' Name your own as "file.py:Class".'
        raise InputError(f"{reference!r} is not one of {', '.join(offered)}.{hint}")
    return offered[reference]


def strategy_class(reference: str | type, folder: Path = Path()) -> "type[Strategy]":
    """Load a strategy's class, or raise InputError. A file is looked for in `folder`."""
    from evo.strategies.base import Strategy

    found = _load(reference, folder) if isinstance(reference, str) else reference
    if not (isinstance(found, type) and issubclass(found, Strategy)):
        raise InputError(f"the strategy {short_name(reference)} is no subclass of evo.Strategy")
    if inspect.isabstract(found):
        raise InputError(f"the strategy {short_name(reference)} has no method `decide`")
    return found


def _load(reference: str, folder: Path) -> object:
    from evaluators.settings import FROM_PYTHON, resolve

    if reference in STRATEGIES | _OF_FIT:
        return pkgutil.resolve_name(located(reference))
    if reference.startswith(FROM_PYTHON):
        raise InputError(
            f"the strategy {short_name(reference)} was given from Python, and only that program "
            "has it. Give it again, as `strategy`."
        )
    return resolve(located(reference), "class", folder)
