"""These names have moved to `evo.backends.logs`."""

from evo.backends.logs import MOST_WARNINGS as MOST_WARNINGS
from evo.backends.logs import Relay as Relay
