"""`evoladder tell`."""

import argparse
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from evaluators.errors import ContractError, Diverged, InputError
from evaluators.job import Job, JobSpec, conclude
from evo.backends.faults import ending_of
from evo.backends.runner import JobChannel
from evo.cli.ask import name_of, taking_a_turn
from evo.core.messages import Assignment, Cause, Ended, JobUpdate, Saved
from evo.engine.protocol import State
from evo.session.stepwise import AskedSearch

_FORMS = "a number, name=value, name@epoch=value, or a JSON object"


def run(args: argparse.Namespace) -> int:
    if sum(map(bool, (args.results, args.error is not None, args.lost))) != 1:
        raise InputError(f"tell exactly one of: results ({_FORMS}), --error TEXT, or --lost")
    with taking_a_turn(args.dir) as search:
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
            if match[3] and not name_of(dispatch.assignment).endswith(match[3]):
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
