"""`backend = "inline"`: jobs run in the caller's own thread, where a debugger can follow."""

import logging
from bdb import BdbQuit
from contextlib import chdir
from functools import partial

from evaluators.errors import InputError
from evo.backends.devices import load_in_this_process
from evo.backends.runner import EvaluatorSpec, Runner
from evo.config.sections import TableSettings
from evo.core.messages import Assignment, Cause
from evo.engine.protocol import Ending
from evo.session.faults import explaining_shortages
from evo.session.identity import Program
from evo.session.invocation import Invocation
from evo.session.stepwise import StepwiseSearch

logger = logging.getLogger("evoladder")


def run_inline(invocation: Invocation) -> Ending:
    """No signal is caught, and no view is drawn over a debugger's prompt."""
    invocation.check_limits()
    invocation.begin()
    config = invocation.config
    if isinstance(config.evaluator, TableSettings):
        raise InputError("a table is searched on a simulated clock: remove search.backend")
    if config.search.timeout:
        raise InputError(
            "the inline backend cannot kill a job: remove search.timeout, or search.backend"
        )
    with explaining_shortages(), chdir(config.folder):
        spec = EvaluatorSpec(config.evaluator, config.context)
        runner = load_in_this_process(partial(Runner, spec), config.search.devices)
        if runner.ready.account:
            logger.warning(runner.ready.account)
        program = Program.loaded(config, invocation.directory, runner.ready, is_here=True)
        search = StepwiseSearch(invocation, runner, config.evaluator.name, program)
        try:
            while assignment := search.next_assignment():
                with chdir(config.folder):  # the job may change it
                    _run(assignment, search, runner, invocation)
        finally:
            search.close("Stopped from the keyboard.")
    ending = search.ending()
    assert ending is not None
    return ending


def _is_from_the_keyboard(error: BaseException | None) -> bool:
    """Libraries catch Ctrl-C, and raise an error of their own in its place."""
    is_it = isinstance(error, BdbQuit | KeyboardInterrupt)
    return is_it or (error is not None and _is_from_the_keyboard(error.__context__))


def _run(
    assignment: Assignment, search: StepwiseSearch, runner: Runner, invocation: Invocation
) -> None:
    channel = search.channel(assignment, search.should_stop)
    ended = runner.run_blocking(channel)
    if _is_from_the_keyboard(channel.error):
        raise KeyboardInterrupt from None
    search.hear(assignment, ended)
    if ended.cause in (Cause.ERROR, Cause.MEMORY) and not assignment.scoring:
        invocation.last_failure = channel.error
        logger.warning(f"Job {assignment.job} failed:\n{ended.error}")
