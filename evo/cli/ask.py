"""`evoladder ask`."""

import argparse
import json
import sys
import zlib
from collections.abc import Iterator
from contextlib import chdir, closing, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from evaluators.errors import InputError
from evaluators.integrations.command import job_as_json
from evo.config.files import read_config
from evo.config.stored import stored_config
from evo.core.messages import Assignment
from evo.engine.protocol import State
from evo.session.invocation import Invocation
from evo.session.session import explaining_shortages
from evo.session.stepwise import AskedSearch, Offer
from evo.store.directory import RunDirectory


def run(args: argparse.Namespace) -> int:
    if args.config is None and not RunDirectory.at(args.dir).database.exists():
        raise InputError(f"there is no search in {args.dir}. Start one with --config SEARCH.toml.")
    with taking_a_turn(args.dir, args) as search:
        if args.restart:
            search.take_back_all_jobs()
        search.end_overdue_jobs({out.assignment.job: out.started_s for out in search.running()})
        offer = search.next_offer()
        answer = _as_json(offer, search) if offer else _no_job(search)
    print(json.dumps(answer))
    return 0


@contextmanager
def taking_a_turn(path: Path, asking: argparse.Namespace | None = None) -> Iterator[AskedSearch]:
    """Wait for the other shells, and open the search for a moment, to ask or to tell."""
    config_file, budget = (asking.config, asking.budget) if asking else (None, None)
    directory = RunDirectory.at(path)
    config = read_config(config_file, is_asked=True) if config_file else None
    if config is None:
        stored_config(directory, is_asked=True)  # a wrong path is refused before anything is made
    with explaining_shortages(), directory.queued_access():
        config = (config or stored_config(directory, is_asked=True)).with_search(budget=budget)
        # What the user's proxies print must not pass for the answer.
        with chdir(config.folder), redirect_stdout(sys.stderr):
            invocation = Invocation(
                config, directory, keep_results=bool(asking and asking.keep_results)
            )
            search = AskedSearch(invocation, jobs_stay_out=True, only_hears=asking is None)
            with closing(search):
                yield search


def name_of(assignment: Assignment) -> str:
    """Its last part tells it from the job of that number in a search that has been set aside."""
    spec = assignment.specs[0]
    check = zlib.crc32(ascii((spec.key, spec.seed, spec.to_epoch)).encode()) & 0xFFFF
    return f"{assignment.job}.{assignment.attempt}-{check:04x}"


def _as_json(offer: Offer, search: AskedSearch) -> dict[str, Any]:
    job, assignment = offer.job, offer.channel.assignment
    save_to = search.folders.standing_draft(assignment.job, assignment.attempt)
    save_to.mkdir(parents=True, exist_ok=True)
    return {"job": name_of(assignment), "done": False} | job_as_json(job, save_to)


def _no_job(search: AskedSearch) -> dict[str, Any]:
    ending = search.ending()
    if ending and ending.state == State.FAILED:
        raise ending.error()
    out = [name_of(dispatch.assignment) for dispatch in search.running()]
    message = ending.message if ending else "Nothing can start until a job that is out is told."
    return {"job": None, "done": ending is not None, "message": message, "out": out}
