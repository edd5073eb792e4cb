"""`evoladder check`: try a config's evaluator on one candidate."""

import argparse
import random
import sys
from contextlib import chdir
from dataclasses import replace

from evaluators.check import check
from evaluators.errors import ContractError
from evaluators.settings import Context, Evaluator, EvaluatorSettings
from evo.backends.devices import load_as_the_first_worker
from evo.config.config import SearchConfig
from evo.config.doubts import refuse_doubts
from evo.config.files import read_config
from evo.session.assembly import open_benchmark, starting_requests, table_scheduler


def run(args: argparse.Namespace) -> int:
    config = read_config(args.config)
    refuse_doubts(config)
    if not isinstance(config.evaluator, EvaluatorSettings):
        table_scheduler(config, open_benchmark(config))
        print("The table opens, and fits the config.")
        return 0
    try:
        remarks = _check_one_candidate(config, config.evaluator)
    except ContractError as error:
        print(f"evoladder: {error}", file=sys.stderr)
        return 1
    print(*remarks, "The evaluator keeps the contract.", sep="\n")
    return 0


def _check_one_candidate(config: SearchConfig, settings: EvaluatorSettings) -> list[str]:
    space = config.live_space()
    start = starting_requests(config.search, space)
    candidate = (
        start[0].proposal.config if start else space.sample(random.Random(config.search.seed))
    )

    def load(device: str) -> tuple[Evaluator, Context]:
        context = replace(config.context(), device=device)
        print(f"Trying {space.key(candidate) if candidate else 'a trial'} on {device}.", flush=True)
        return settings.load(context), context

    with chdir(config.folder):
        search = config.search
        evaluator, context = load_as_the_first_worker(load, search.devices, search.gpus_per_job)
        if evaluator.account:
            print(evaluator.account, flush=True)
        return check(evaluator, space.key(candidate), candidate, context)
