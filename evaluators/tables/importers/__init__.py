"""Benchmarks' official files into tables. A format is one module and one line of `FORMATS`."""

from evaluators.tables.importers.convert import FORMATS, convert
from evaluators.tables.importers.join import join
from evaluators.tables.importers.source import Imported, Selection, Source

__all__ = ["FORMATS", "Imported", "Selection", "Source", "convert", "join"]
