"""`evoladder status`."""

import argparse
import json
from dataclasses import asdict

from evo.reports.advice import quick_advice
from evo.reports.summary import summary
from evo.store.directory import RunDirectory
from evo.store.reading import read_status


def run(args: argparse.Namespace) -> int:
    directory = RunDirectory.at(args.dir)
    status = read_status(directory)
    advice = quick_advice(directory, status)
    if args.json:
        print(json.dumps(asdict(status) | asdict(advice), indent=2, default=str))
    else:
        print(summary(status, advice))
    return 0
