"""MPENAS (Xu, NAV and Iba, 2023), as published where the paper is clear: see docs/papers.md."""

from evo.strategies.mpenas.strategy import Mpenas

__all__ = ["Mpenas"]
