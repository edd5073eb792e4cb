"""These names have moved to `evaluators.errors`."""

from evaluators.errors import Fault as Fault
from evaluators.errors import fault_of as fault_of
