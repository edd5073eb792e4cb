"""These names have moved to `evaluators.settings`."""

from evaluators.settings import AFTER_IMPORT as AFTER_IMPORT
from evaluators.settings import FROM_PYTHON as FROM_PYTHON
from evaluators.settings import Function as Function
from evaluators.settings import Reference as Reference
from evaluators.settings import name_of as name_of
from evaluators.settings import resolve as resolve
from evaluators.settings import short_name as short_name
