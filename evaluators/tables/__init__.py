"""Tables of recorded trainings: reading them as people save them, and replaying their runs."""

from evaluators.tables.lookup import Lookup, Run
from evaluators.tables.opening import open_table
from evaluators.tables.reader import read_table
from evaluators.tables.table import Table

__all__ = ["Lookup", "Run", "Table", "open_table", "read_table"]
