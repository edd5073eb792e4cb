"""`evoladder export`."""

import argparse
import csv
import io
import json
import sys
from typing import Any

from evo.store.directory import RunDirectory
from evo.store.reading import TRAINING_FIELDS, read_trainings

_FORMULA_STARTS = ("=", "+", "-", "@")


def run(args: argparse.Namespace) -> int:
    # Read first: a slow pipe must not keep the database's snapshot open.
    records = list(read_trainings(RunDirectory.at(args.dir)))
    if args.format == "json":
        print("[\n" + ",\n".join(map(json.dumps, records)) + "\n]")
        return 0
    columns = dict.fromkeys(TRAINING_FIELDS) | {name: None for r in records for name in r}
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # it is data, which no locale may change
    writer = csv.writer(sys.stdout)
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(record.get(name)) for name in columns] for record in records)
    return 0


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that looks like a formula, unless an apostrophe leads it."""
    if isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS):
        return f"'{value}"
    return value
