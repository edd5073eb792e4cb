"""What the chain expects before it has seen any result."""

from typing import NamedTuple


class Chances(NamedTuple):
    """These are the prior probabilities of each account of a panel of advisers."""

    all_right: float
    one_right: float = 0.0
    none_counts: float = 0.0
    all_contrary: float = 0.0
    one_contrary: float = 0.0


class AdviserPrior(NamedTuple):
    """This is what a panel of advisers adds to a score, if it is right."""

    chances: Chances
    first: tuple[float, float]
    """This is its term in the first link, and the doubt in that."""
    upper: tuple[float, float]
    """This is its term in the links above the first, beside the score below, and the doubt in that.
    """
    opening: float
    """This is its weight while there is no result."""
    ahead: float
    """This is its weight beside the results of short runs, while there is no full one."""

    def at(self, is_first: bool) -> tuple[float, float]:
        return self.first if is_first else self.upper


# What each term of a trend is expected to add to a score, and the doubt in that.
STANDARD = 0.0, 1.0
SLOPE = 0.7, 0.3

DOUBTED = Chances(0.55, 0.2, 0.15, 0.06, 0.04)
SOURCES = AdviserPrior(DOUBTED, (1.0, 0.3), (0.6, 0.2), opening=2.2, ahead=0.6)
BELIEFS = AdviserPrior(DOUBTED, (0.5, 0.15), (0.1, 0.1), opening=1.1, ahead=0.1)
PROXIES = AdviserPrior(Chances(1.0), (0.5, 0.3), (0.3, 0.2), opening=1.0, ahead=0.0)
"""Proxies are not doubted, as with `DOUBTED` they did no better on TransNAS."""

UNEXPLAINED = 0.6
UPPER_NOISE = 0.2
"""These are the variances of what a trend leaves unexplained: the smooth part, and the noise."""
IMAGINED_RESULTS = 4
"""The error that the priors expect of a link counts for as much as this many results."""

# The kernel to expect. Its logarithms have standard normal priors, but for the noise's.
WEIGHT = 1.5
NOISE = 0.05
NOISE_DOUBT = 1.5
TAILS = 0.1
"""This cubic term lets strong evidence move the logarithms much further, as for an idle gene."""
SMOOTH_NOISE = 0.01
"""Scores with less noise than this may be those of a smooth function."""

PRICE_POWER = 1.0, 0.2
"""A job's cost grows with its epochs to about this power."""
PRICE_VARIANCES = 0.3, 0.1
"""These are the smooth part of its logarithm that the trend leaves, and the noise."""
