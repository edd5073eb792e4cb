"""`evoladder status`."""

import argparse
import json
from dataclasses import asdict

from evo.reports.summary import summary
from evo.store.directory import RunDirectory
from evo.store.reading import read_status


def run(args: argparse.Namespace) -> int:
    status = read_status(RunDirectory.at(args.dir))
    print(json.dumps(asdict(status), indent=2, default=str) if args.json else summary(status))
    return 0
