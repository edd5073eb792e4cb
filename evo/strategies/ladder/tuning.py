"""The constants that steer `ladder`. Its models' priors are in `fidelity/chain/priors.py`."""

# New candidates
SURVEY = 300
"""How many random candidates are scored before any is trained."""
EARLY_EXPLORERS = 3
"""Explorers are all of the first starts, and fade once there have been about this many."""
EARLY_EXPLORERS_WITH_PROXIES = 6
"""The very top of a proxy's ranking often disappoints, and the other starts all come from there."""
LASTING_EXPLORERS = 0.05
"""The share of starts that explore however long the search runs."""

# Promotion
ETA_POWER = 0.7
"""Where the next rung costs r times as much, at most one in r to this power may climb."""
FEWEST_RESULTS = 16
"""Nobody climbs before the first rung has this many."""
END_GAME_SHARE = 1 / 6
END_GAME_TRAININGS = 3

# The error of each rung
ERROR_WINDOW = 50
FEWEST_FOR_ERROR = 5
FEWEST_TO_SKIP = 20
LEAST_RUNG_GAIN = 0.05
"""The share of the error that a rung must remove. Later predictions gain a little in any case."""

# Breeding and ranking
START_OPTIMISM = 1.0
CLIMB_OPTIMISM = 1.0
PARENTS = 30
MUTATED = 5
OFFSPRING = 40
MUTANTS = 30
STRANGERS = 20
MOST_EDITS = 2
STARTS_PER_BROOD = 60
HEAT = 2
"""An explorer is the best of this many random candidates."""
HEAT_WITH_PROXIES = 4
SHORTLIST = 100

# Tuning the models
RETUNE_GROWTH = 1.3
LONGEST_UNTUNED = 300
CAUTION = 1.0
"""A score's loss for each e-fold fall in the chance of being viable."""

# When to fit
GROWTH_DIVISOR = 20
"""A fit is due once the results have grown by this fraction, so early ones all get their own."""
LONGEST_INTERVAL = 24
WORKERS_PER_RESULT = 8
"""Many workers report in bursts, which need not be fitted result by result."""
MOST_IDLE = 64
SPARE = 4
SCORES_PER_RESULT = 4
FEWEST_SCORES = 12
EARLY_RESULTS = 40
"""Up to here, new proxy scores are reason enough for a fit."""

# What one fit sees
LEADERS = 60
RECENT = 50
EARLIER = 40
LOTTERY = 50
MOST_NEWLY_SCORED = 400
MOST_PENDING = 128
MOST_PROXIES = 32
MOST_METRICS = 3

# NGBoost
FIRST_TREE_TRIAL = 600
TREE_TRIAL_GROWTH = 3
MOST_TREE_ROWS = 1000
HELD_OUT = 50
