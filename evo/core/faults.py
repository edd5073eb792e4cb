"""These names have moved to `evo.core.errors`."""

from evo.core.errors import EXIT_STATUS as EXIT_STATUS
from evo.core.errors import REMEDY as REMEDY
from evo.core.errors import MachineFault as MachineFault
from evo.core.errors import with_remedy as with_remedy
