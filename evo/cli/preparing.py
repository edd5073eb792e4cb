"""The commands that help to write a config: `init`, `check` and `schema`."""

import argparse
import json
import os
import random
import shlex
import sys
from contextlib import chdir
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

from evaluators import check as contract
from evaluators.errors import ContractError, InputError
from evaluators.settings import Context, Evaluator, EvaluatorSettings, resolve
from evo.backends.devices import load_as_the_first_worker
from evo.config.config import SearchConfig
from evo.config.doubts import refuse_doubts
from evo.config.files import read_config
from evo.config.reference import json_schema, markdown
from evo.session.assembly import open_benchmark, starting_requests, table_scheduler

_TEMPLATES = ("search.toml", "train.py")


def init(args: argparse.Namespace) -> int:
    folder: Path = args.folder
    if taken := [str(folder / name) for name in _TEMPLATES if os.path.lexists(folder / name)]:
        raise InputError(
            f"Nothing was written, as it would overwrite {' and '.join(taken)}. "
            "Name another folder: `evoladder init FOLDER`."
        )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in _TEMPLATES:
            with (folder / name).open("xb") as file:
                file.write((files("evo.cli") / "templates" / name).read_bytes())
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from None
    config = shlex.quote(str(folder / "search.toml"))
    print(f"Wrote {folder / 'search.toml'} and {folder / 'train.py'}. Next:")
    print(f"  evoladder run {config}    # search, as they are")
    print(f"  evoladder check {config}  # try your own training, once it is in train.py")
    return 0


def check(args: argparse.Namespace) -> int:
    config = read_config(args.config)
    refuse_doubts(config)
    for callback in config.search.callbacks:
        resolve(callback, "callback", config.folder)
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
        return contract.check(evaluator, space.key(candidate), candidate, context)


def schema(args: argparse.Namespace) -> int:
    print(markdown() if args.markdown else json.dumps(json_schema(), indent=2))
    return 0
