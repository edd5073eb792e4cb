"""`evoladder export`."""

import argparse
import json

from evaluators.errors import InputError
from evo.cli.spreadsheet import row_printer
from evo.store.directory import RunDirectory
from evo.store.reading import TRAINING_FIELDS, read_trainings


def run(args: argparse.Namespace) -> int:
    # Read first: a slow pipe must not keep the database's snapshot open.
    records = list(read_trainings(RunDirectory.at(args.dir)))
    if args.front:
        if records and "front" not in records[0]:
            raise InputError("--front needs a search with several objectives")
        records = [record for record in records if record["front"]]
    if args.format == "json":
        print("[\n" + ",\n".join(map(json.dumps, records)) + "\n]")
        return 0
    columns = dict.fromkeys(TRAINING_FIELDS) | {name: None for r in records for name in r}
    print_row = row_printer()
    print_row(columns)
    for record in records:
        print_row(record.get(name) for name in columns)
    return 0
