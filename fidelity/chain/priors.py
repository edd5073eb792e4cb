"""What the chain expects before it has seen any result."""

# What each term of a trend is expected to add to a score, and the doubt in that.
LEVEL = 0.0, 1.0
SLOPE = 0.7, 0.2
FIRST_PROXIES = 0.5, 0.3
UPPER_PROXIES = 0.3, 0.2
CENTRALITY = 0.3, 0.2
"""People choose a range around the value that they expect to be best."""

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
