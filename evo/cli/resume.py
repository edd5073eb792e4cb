"""`evoladder resume`."""

import argparse

from evo.cli.run import search_and_summarise
from evo.config.stored import stored_config
from evo.store.directory import RunDirectory


def run(args: argparse.Namespace) -> int:
    return search_and_summarise(stored_config(RunDirectory.at(args.dir)), args.dir, args)
