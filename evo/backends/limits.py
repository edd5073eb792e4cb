"""These names have moved to `evo.backends.devices`."""

from evo.backends.devices import CGROUPS as CGROUPS
from evo.backends.devices import MEMBERSHIPS as MEMBERSHIPS
from evo.backends.devices import usable_cores as usable_cores
from evo.backends.devices import usable_memory as usable_memory
