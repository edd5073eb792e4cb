"""The strategies, by name. Each is imported only when it is used."""

import pkgutil
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from evo.strategies.base import Strategy

STRATEGIES = {
    "ladder": "evo.strategies.ladder:Ladder",
    "mpenas": "evo.strategies.mpenas:Mpenas",
    "hotnas": "evo.strategies.hotnas:Hotnas",
    "rea": "evo.strategies.rea:RegularisedEvolution",
    "random": "evo.strategies.random_search:RandomSearch",
}


def strategy_class(name: str) -> "type[Strategy]":
    found: type[Strategy] = pkgutil.resolve_name(STRATEGIES[name])
    return found
