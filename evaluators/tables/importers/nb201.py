"""NAS-Bench-201's `.pth`: NATS-Bench's records in one pickle, which cannot be streamed."""

import psutil

from evaluators.errors import InputError
from evaluators.tables.importers.nb201_runs import LONG, SHORT, RunCollector
from evaluators.tables.importers.pickles import load_pth
from evaluators.tables.importers.source import Imported, Selection, Source

# Python's objects take several times their pickle; users report six times for this file.
_LEAST_MEMORY_RATIO = 4


def read(source: Source, selection: Selection) -> Imported:
    collector = RunCollector(source.path.name, selection)
    if (needed := source.size() * _LEAST_MEMORY_RATIO) > psutil.virtual_memory().total:
        raise InputError(
            f"{source.path.name} must be loaded whole, which takes over {needed / 1e9:.0f} GB of "
            "memory. NATS-Bench has the same results, and streams: `evoladder import nats`."
        )
    with source.open() as file:
        benchmark = load_pth(file)
    for records in benchmark["arch2infos"].values():
        collector.add({SHORT: records["less"], LONG: records["full"]})
    return collector.result()
