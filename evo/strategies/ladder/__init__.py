"""The default strategy: breed, screen with proxies, train briefly, and promote what might win."""

from evo.strategies.ladder import config as tuning
from evo.strategies.ladder.strategy import Ladder

__all__ = ["Ladder", "tuning"]
