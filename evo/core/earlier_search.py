"""These names have moved to `evo.core.history`."""

from evo.core.history import EarlierSearch as EarlierSearch
