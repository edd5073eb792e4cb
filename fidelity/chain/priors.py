"""What the chain expects before it has seen any result."""

from typing import NamedTuple


class Worth(NamedTuple):
    """The term of a panel of advisers that is right, and its doubt."""

    first: tuple[float, float]
    upper: tuple[float, float]
    """In the links above the first, beside the score below."""

    def at(self, is_first: bool) -> tuple[float, float]:
        return self.first if is_first else self.upper


# What each term of a trend is expected to add to a score, and the doubt in that.
LEVEL = 0.0, 1.0
SLOPE = 0.7, 0.2
PROXIES = Worth((0.7, 0.3), (0.4, 0.2))
SOURCES = Worth((1.0, 0.3), (0.6, 0.2))
BELIEFS = Worth((0.5, 0.15), (0.1, 0.1))
CENTRALITY = 0.3, 0.2
"""People choose a range around the value that they expect to be best."""

# The chance of each account of a panel of advisers.
ALL_RIGHT, ONE_RIGHT, NONE_RIGHT = 0.55, 0.2, 0.15
ALL_CONTRARY, ONE_CONTRARY = 0.06, 0.04
OPENING = 2.2
"""With no results, advice counts this many times its expected worth, as nothing else speaks."""

UNEXPLAINED = 0.3
UPPER_SIGNAL = 0.4
UPPER_NOISE = 0.1

# The kernel to expect, and how far its logarithms may stray, as standard deviations.
WEIGHT = 1.5
SIGNAL = 1.0
NOISE = 0.05
SHARED_DOUBT = 1.0
OWN_DOUBT = 1.0
GRAPH_DOUBT = 1.0
SIGNAL_DOUBT = 0.7
NOISE_DOUBT = 1.5
TAILS = 0.1
"""The cubic term that lets strong evidence take them much further, as for a gene that is idle."""
SMOOTH_NOISE = 0.01
"""Scores with less noise than this may be those of a smooth function."""

# The logarithm of a job's cost.
PRICE_POWER = 1.0, 0.2
PRICE_SLOPE = 0.0, 1.0
PRICE_SIGNAL = 0.3
PRICE_NOISE = 0.1
