"""The commands that steer a search from a shell: `add`, `set`, `stop`, `ask` and `tell`."""

import argparse
import json
import re
import sys
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import chdir, closing, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from evaluators.errors import ContractError, Diverged, InputError
from evaluators.integrations.command import job_as_json
from evaluators.job import Job, JobSpec, conclude
from evo.backends.faults import ending_of
from evo.backends.runner import JobChannel
from evo.config.files import read_config
from evo.config.sections import GRACE_SECONDS
from evo.config.stored import stored_config
from evo.core.messages import Assignment, Cause, Ended, JobUpdate, Saved
from evo.engine.protocol import State
from evo.session import orders
from evo.session.invocation import Invocation
from evo.session.session import explaining_shortages
from evo.session.stepwise import AskedSearch, Offer
from evo.store.database import snapshot
from evo.store.directory import RunDirectory
from evo.store.orders import OrderQueue, recorded_orders
from evo.store.settings import stored_settings

_PATIENCE_SECONDS = 3


def add(args: argparse.Namespace) -> int:
    return _acknowledged(args, orders.add(RunDirectory.at(args.dir), orders.typed(args.config)))


def set_(args: argparse.Namespace) -> int:
    limits = orders.typed_limits(args.settings)
    return _acknowledged(args, orders.set_limits(RunDirectory.at(args.dir), limits))


def stop(args: argparse.Namespace) -> int:
    directory = RunDirectory.at(args.dir)
    _acknowledged(args, receipt := orders.stop(directory, args.job))
    if args.job is None and receipt.name:  # so that a resume can follow at once
        grace = stored_settings(directory).config.search.get("grace", GRACE_SECONDS)
        _wait_while(directory.is_in_use, grace + _PATIENCE_SECONDS)
        slow = "It is still running, and stops once its job saves or returns."
        print(slow if directory.is_in_use() else "It has stopped.")
    return 0


def _acknowledged(args: argparse.Namespace, receipt: orders.Receipt) -> int:
    """Give a running search a moment to take the order, so that a refusal can be passed on."""
    directory = RunDirectory.at(args.dir)
    queue = OrderQueue(directory)
    _wait_while(lambda: receipt.name in queue.names() and directory.is_in_use(), _PATIENCE_SECONDS)
    with snapshot(directory) as db:
        for row in recorded_orders(db):
            if row.name == receipt.name and row.refusal:
                raise InputError(f"the order is not carried out: {row.refusal}")
    print(receipt.message, flush=True)
    return 0


def _wait_while(condition: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while condition() and time.monotonic() < deadline:
        time.sleep(0.05)


def ask(args: argparse.Namespace) -> int:
    if args.config is None and not RunDirectory.at(args.dir).database.exists():
        raise InputError(f"there is no search in {args.dir}. Start one with --config SEARCH.toml.")
    with _opened(args.dir, args) as search:
        if args.restart:
            search.take_back_all_jobs()
        search.end_overdue_jobs({out.assignment.job: out.started_s for out in search.running()})
        offer = search.next_offer()
        answer = _as_json(offer, search) if offer else _no_job(search)
    print(json.dumps(answer))
    return 0


@contextmanager
def _opened(path: Path, asking: argparse.Namespace | None = None) -> Iterator[AskedSearch]:
    """Wait for the other shells, and open the search for a moment, to ask or to tell."""
    config_file, budget = (asking.config, asking.budget) if asking else (None, None)
    directory = RunDirectory.at(path)
    config = read_config(config_file, is_asked=True) if config_file else None
    if config is None:
        stored_config(directory, is_asked=True)  # a wrong path is refused before anything is made
    with explaining_shortages(), directory.queued_access():
        config = (config or stored_config(directory, is_asked=True)).with_search(budget=budget)
        if config.search.folds:
            raise InputError("`tell` cannot report folds. Use an evo.Study, or tell their mean.")
        # What the user's proxies print must not pass for the answer.
        with chdir(config.folder), redirect_stdout(sys.stderr):
            invocation = Invocation(
                config, directory, keep_results=bool(asking and asking.keep_results)
            )
            search = AskedSearch(invocation, jobs_stay_out=True, only_hears=asking is None)
            with closing(search):
                yield search
            invocation.report_callback_error()


def _job_name(assignment: Assignment) -> str:
    """Its last part tells it from the job of that number in a search that has been set aside."""
    spec = assignment.specs[0]
    check = zlib.crc32(ascii((spec.key, spec.seed, spec.to_epoch)).encode()) & 0xFFFF
    return f"{assignment.job}.{assignment.attempt}-{check:04x}"


def _as_json(offer: Offer, search: AskedSearch) -> dict[str, Any]:
    job, assignment = offer.job, offer.channel.assignment
    save_to = search.folders.standing_draft(assignment.job, assignment.attempt)
    save_to.mkdir(parents=True, exist_ok=True)
    return {"job": _job_name(assignment), "done": False} | job_as_json(job, save_to)


def _no_job(search: AskedSearch) -> dict[str, Any]:
    ending = search.ending()
    if ending and ending.state == State.FAILED:
        raise ending.error()
    out = [_job_name(dispatch.assignment) for dispatch in search.running()]
    message = ending.message if ending else "Nothing can start until a job that is out is told."
    return {"job": None, "done": ending is not None, "message": message, "out": out}


_FORMS = "a number, name=value, name@epoch=value, or a JSON object"


def tell(args: argparse.Namespace) -> int:
    if sum(map(bool, (args.results, args.error is not None, args.lost))) != 1:
        raise InputError(f"tell exactly one of: results ({_FORMS}), --error TEXT, or --lost")
    with _opened(args.dir) as search:
        assignment = _assignment(args.job, search)
        if args.results:
            search.hear(assignment, *_messages(args, assignment, search))
        else:
            search.hear(
                assignment, Ended(Cause.LOST) if args.lost else Ended(Cause.ERROR, args.error)
            )
        ending = search.ending()
    if ending and ending.state == State.FAILED:
        raise ending.error()
    return 0


def _assignment(name: str, search: AskedSearch) -> Assignment:
    if not (match := re.fullmatch(r'"?(\d+)(?:\.(\d+)(-[0-9a-f]{4})?)?"?', name.strip())):
        raise InputError(
            f"{name!r:.60} is no job. Give the `job` that ask printed, such as 7.1-c0de."
        )
    job = int(match[1])
    for dispatch in search.running():
        attempt = dispatch.assignment.attempt
        if dispatch.assignment.job == job and int(match[2] or attempt) == attempt:
            if match[3] and not _job_name(dispatch.assignment).endswith(match[3]):
                raise InputError(f"job {name} is from another search, and its result is not kept")
            return dispatch.assignment
    ended = [a.row for a in search.history.attempts if a.row.job == job]
    row = next((r for r in reversed(ended) if int(match[2] or r.attempt) == r.attempt), None)
    if row is None:
        raise InputError(f"no job {name} was asked for")
    if row.status == "interrupted":
        raise InputError(
            f"job {name} was taken back, to be offered again. This result is not kept."
        )
    if row.status == "abandoned":
        raise InputError(f"job {name} was stopped by an order. This result is not kept.")
    how = "passed search.timeout" if row.cause == Cause.TIMEOUT else "has been told already"
    raise InputError(f"job {name} {how}. It stays as it is: {row.status}.")


def _messages(
    args: argparse.Namespace, assignment: Assignment, search: AskedSearch
) -> list[JobUpdate | Ended]:
    """Nothing is heard unless all of it makes sense, so a slip can be told again."""
    (spec,), said = assignment.specs, list[JobUpdate | Ended]()
    job = Job(spec, JobChannel(assignment, search.folders, said.append, lambda: False), None, "cpu")
    reports: dict[int, dict[str, Any]] = defaultdict(dict)
    for metric, epoch, value in (told for word in args.results for told in _reports(word, spec)):
        if metric in reports[epoch]:
            raise InputError(f"{metric} is given twice for epoch {epoch}")
        reports[epoch][metric] = value
    try:
        for epoch in sorted(reports):
            job.report(epoch, reports[epoch])
        if args.converged:
            job.finish()
        conclude(job, None)
    except Diverged as error:
        return [*said, ending_of(error, search.folders)]
    except ContractError as error:
        advice = str(error).replace("call job.finish() first", "add --converged")
        raise InputError(f"{advice}\nJob {args.job} is still out.") from None
    number, last = (assignment.job, assignment.attempt), max(reports)
    epoch = last if args.saved_at is None else args.saved_at
    if not spec.from_epoch < epoch <= last:
        raise InputError(f"--saved-at must be from {spec.from_epoch + 1} to {last}")
    search.folders.take_back(*number)
    if any((draft := search.folders.standing_draft(*number)).glob("*")):
        said.append(Saved(search.folders.publish(draft, *number, epoch, 0)))
    return [*said, Ended()]


def _reports(word: str, spec: JobSpec) -> Iterator[tuple[str, int, Any]]:
    """Each metric in a word, with its epoch and value.

    In JSON a name is only a name, such as `acc@5`. So is one that the config gives.
    """
    try:
        if word.lstrip().startswith("{"):
            yield from ((name, spec.to_epoch, value) for name, value in json.loads(word).items())
            return
        for name, _, value in (part.rpartition("=") for part in word.split() or [word]):
            name = name or spec.metric
            match = None if name in spec.selecting else re.fullmatch(r"(.+)@(\d+)", name)
            metric, epoch = (match[1], int(match[2])) if match else (name, spec.to_epoch)
            yield metric, epoch, float(value)
    except ValueError:
        raise InputError(f"{word!r:.80} is not {_FORMS}") from None
