"""MPENAS (Xu, NAV and Iba, 2023), as published where the paper is clear.

See docs/how-it-works/papers.md.
"""

from evo.strategies.mpenas.strategy import Mpenas

__all__ = ["Mpenas"]
