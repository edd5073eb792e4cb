"""The constants that steer `ladder`. Its models' priors are in `fidelity/chain/priors.py`."""

# New candidates
SURVEY = 300
"""This says how many random candidates are scored before any is trained."""
SURVEY_SHARE = 0.35
"""The survey takes no more than this share of the proxies' allowance."""
LEAST_SURVEY = 16
EARLY_EXPLORERS = 3
"""Explorers are all of the first starts, and fade once there have been about this many."""
EARLY_EXPLORERS_WITH_PROXIES = 6
"""The very top of a proxy's ranking often disappoints, and the other starts all come from there."""
EARLY_EXPLORERS_WITH_ADVICE = 1
"""This holds with earlier searches or beliefs. The second start explores, and so tests them."""
FAVOURITES = 8
"""This says how many of each adviser's best candidates compete with the offspring."""
FEWEST_PARENTS = 4
"""Until so many have a result, the best of those are parents too."""
LASTING_EXPLORERS = 0.05
"""This is the share of starts that explore however long the search runs."""

# Promotion
ETA_POWER = 0.7
"""Where the next rung costs r times as much, at most one in r to this power may climb."""
FEWEST_RESULTS = 16
"""Nobody climbs before the first rung has this many."""
RESULTS_SPARED, HEAD_START = 8, 2
"""Where earlier searches are wholly believed, so many fewer results are awaited, and so many more
candidates climb each rung.
"""
FEWEST_A_TRAINING = 1.0
"""Against the clock, this many results for each full training that there is time for will do."""
END_GAME_SHARE = 1 / 6
END_GAME_TRAININGS = 3
END_GAME_MARGIN = 1.5
"""By the clock, the end game begins with this many times a full training's seconds left."""

SHORTEST_JOB, FEWEST_PRICED = 0.25, 5
"""Against the clock, a stop after fewer seconds costs more than it saves.

That is judged once so many jobs have been timed.
"""

REPEAT_SHARE = 0.06
MOST_REPEATS = 8
REPEAT_WINDOW = 3
"""Repeats begin when the trainings left are this many times those that they may take."""

# Rungs that mislead
AUDITED = 10
FEWEST_AUDITED = 6
AUDIT_SHARE = 0.25
"""This is the most of the budget that the audited may cost."""
DEAREST_AUDIT = 4
"""There is no audit if the second rung costs over this many times the first."""
FIRST_AGREEMENT, LATER_AGREEMENT = 0.72, 0.8
"""This says how a rung is expected to correlate with the next."""
AUDITED_AGREEMENT, LEAST_AGREEMENT = 1.1, 0.33
"""A rung misleads under this correlation times the root of its share of the next one's cost."""

# The error of each rung
ERROR_WINDOW = 50
FEWEST_FOR_ERROR = 5

# Breeding and ranking
START_OPTIMISM = 1.0
CLIMB_OPTIMISM = 1.0
PARENTS = 30
MUTATED = 5
OFFSPRING = 40
MUTANTS = 30
RANDOM_IMMIGRANTS = 20
MOST_EDITS = 2
STARTS_PER_BROOD = 60
TOURNAMENT_SIZE = 2
"""An explorer is the best of this many random candidates."""
TOURNAMENT_SIZE_WITH_PROXIES = 4
TOURNAMENT_SIZE_WITH_GAPS = 6
"""Starts that are kept apart explore already."""
GAP, GAP_STARTS = 0.65, 30
"""Short trainings of real genes keep about three quarters as far apart as so many random ones."""
DEAREST_GAP, FEWEST_PROMISING = 0.75, 2
"""The gap narrows until so many new candidates promise no more than this below the best."""
SHORTLIST = 100
REFINED = 3
SAVED_BY_REFINING = 0.85
"""This is the share of a brood that is not bred where every gene is real, and will be refined."""
MOST_REFINED_GENES = 32
THRIFT, DEAR = 0.5, 1.5
"""This is the optimism that a candidate loses for each e-fold of its price over `DEAR` times the
usual.

The cheap get no bonus: they are often the poor ones.
"""

# Several objectives
LIMITS = 96
"""A fit draws this many limits for each objective but one."""
UNLIMITED = 0.1
"""This is the weight of having no limit on an objective, beside that of all its range."""
POOR, FIRST_RECORD = 0.1, 1.0
"""A limit that nobody meets has a record this far below that quantile of scores, and the front."""
FRONT_THRIFT = 0.5
"""A gain is divided by its price to this power."""
RANGE_SAMPLES, TABLE_RANGE_SAMPLES = 96, 1024
"""These are the random candidates that show an objective's range: by its model, or in a table."""
RIVALS = 32
PROMOTED_IN_TURN = 6
MOST_MEASURED = 200

# LinkParameters the models
RETUNE_GROWTH = 1.25
LONGEST_UNTUNED = 300
CAUTION = 1.0
"""This is a score's loss for each e-fold fall in the chance of being viable."""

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
SCARCE_SCORES = 2
SCORING_HASTE = 2
"""A scarce allowance is spent at this many times the pace that would make it last."""
FEWEST_TO_DISTRUST = 12
LEAST_TRUST = 0.15
PATIENT_RESULTS = 200
PATIENT_SECONDS = 0.05
"""Up to so many results a worker waits for a fit; against the clock, only if jobs are so long."""
EARLY_RESULTS = 40
"""Up to this many results, new proxy scores are reason enough for a fit."""

# What one fit sees
LEADERS = 60
RECENT = 50
EARLIER = 40
RESAMPLED = 50
MOST_NEWLY_SCORED = 400
MOST_PENDING = 128
MOST_PROXIES = 32
MOST_PRICED = 60

# NGBoost
FIRST_TREE_TRIAL = 600
TREE_TRIAL_GROWTH = 3
MOST_TREE_ROWS = 1000
HELD_OUT = 50
