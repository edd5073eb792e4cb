"""Whether what a strategy asks for can be done. Nothing is written until it has passed."""

import json
import os
import traceback
from collections.abc import Container
from numbers import Integral

from evo.core.candidate import Candidate
from evo.core.history import History
from evo.strategies.base import Fit, Problem, Repeat, Score, Train, Wait


class Impossible(Exception):
    """Its message completes "the strategy ..."."""


def check_action(
    action: object, problem: Problem, history: History, fitting: Container[str]
) -> None:
    match action:
        case Train(candidate, epoch, reasons):
            _check_trainable(candidate, history, "train")
            if (
                not isinstance(epoch, Integral)
                or epoch not in problem.rungs
                or epoch <= candidate.epoch
            ):
                ahead = [rung for rung in problem.rungs if rung > candidate.epoch]
                raise Impossible(
                    f"asked for epoch {epoch!r} of {candidate.key}, whose rungs ahead are {ahead}"
                )
            as_json(reasons or {}, "a job's reasons")
        case Repeat(candidate, reasons):
            check_enrolled(candidate, history)
            if not problem.can_repeat:
                raise Impossible(
                    "asked to repeat a training, but the table has one result a candidate"
                )
            if not candidate.full:
                raise Impossible(f"asked to repeat {candidate.key}, which is not fully trained")
            as_json(reasons or {}, "a job's reasons")
        case Score(candidates):
            if not problem.has_proxies:
                raise Impossible("asked for proxies, but this search has none")
            for candidate in candidates:
                _check_trainable(candidate, history, "score")
                if candidate.epoch or candidate.proxies is not None:
                    raise Impossible(f"asked to score {candidate.key}, which is scored or trained")
            if not 0 < len(candidates) == len(set(candidates)):
                raise Impossible("asked to score no candidate, or one of them twice")
        case Fit(name):
            if not isinstance(name, str):
                raise Impossible(f"asked for a fit whose name, {name!r:.80}, is no text")
            if name in fitting:
                raise Impossible(f"asked for the fit {name!r} again, while it is in turn.fitting")
        case Wait():
            pass
        case _:
            raise Impossible(f"returned {action!r:.80}, not a Train, Repeat, Score, Fit or Wait")


def check_enrolled(candidate: object, history: History) -> None:
    if not isinstance(candidate, Candidate) or history.by_key.get(candidate.key) is not candidate:
        raise Impossible(f"named {candidate!r:.80}, which is no candidate from turn.enrol")


def as_json(value: object, what: str) -> str:
    try:
        if isinstance(value, dict):
            return json.dumps(value)
        problem = f"it is a {type(value).__name__}"
    except (TypeError, ValueError) as error:
        problem = str(error)
    raise Impossible(f"gave as {what} what is no JSON object ({problem})")


def _check_trainable(candidate: Candidate, history: History, verb: str) -> None:
    check_enrolled(candidate, history)
    if not candidate.unfinished:
        state = candidate.state if candidate.target is None else "in another job"
        raise Impossible(f"asked to {verb} {candidate.key}, which is not trainable: it is {state}")


def strategys_traceback(error: Exception) -> str:
    """Without the engine's own frames."""
    report, engine = traceback.TracebackException.from_exception(error), os.path.dirname(__file__)
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(engine)]
    return "".join(report.format()).strip()
