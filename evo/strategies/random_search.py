"""These names have moved to `evo.strategies.baselines`."""

from evo.strategies.baselines import RandomSearch as RandomSearch
