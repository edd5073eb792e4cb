"""`evoladder schema`."""

import argparse
import json

from evo.config.reference import json_schema, markdown


def run(args: argparse.Namespace) -> int:
    print(markdown() if args.markdown else json.dumps(json_schema(), indent=2))
    return 0
