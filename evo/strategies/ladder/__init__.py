"""The default strategy: breed, screen with proxies, train briefly, and promote what might win."""

from evo.strategies.ladder.config import LadderConfig
from evo.strategies.ladder.strategy import Ladder

__all__ = ["Ladder", "LadderConfig"]
