"""`evoladder confirm`."""

import argparse
from dataclasses import replace

from evo.api import confirming
from evo.cli.run import exit_status
from evo.engine.protocol import State
from evo.reports.record import read_record
from evo.reports.wording import number, printable
from evo.running.blocking import run_blocking
from evo.running.confirmation import Confirmation
from evo.store.directory import RunDirectory


def run(args: argparse.Namespace) -> int:
    directory, confirmation = RunDirectory.at(args.dir), Confirmation(args.top, args.seeds)
    invocation = confirming(directory, confirmation)
    metric = printable(invocation.config.search.metric)
    print(f"Retraining the best {args.top} with {args.seeds} fresh seeds each.", flush=True)
    ending = run_blocking(invocation)
    results = confirmation.results(read_record(directory).history)
    print(f"{'in search':>12} {'mean':>12} {'std':>10} {'seeds':>5}  candidate, by {metric}")
    for result in results:
        mean = "-" if result.mean is None else number(result.mean)
        std = "-" if result.std is None else f"{result.std:.3g}"
        print(
            f"{number(result.searched):>12} {mean:>12} {std:>10} {len(result.values):5}"
            f"  {printable(result.key)}"
        )
    if ending.state == State.FINISHED:
        missing = sum(args.seeds - len(result.values) for result in results)
        failed = f"{missing} retrainings failed: `evoladder export` has their errors."
        ending = replace(ending, message=failed if missing else "Every retraining is done.")
    return exit_status(invocation, ending)
