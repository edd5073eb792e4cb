"""`backend = "inline"`: jobs run in the caller's own thread, where a debugger can follow."""

import logging
import time
from bdb import BdbQuit
from contextlib import chdir

from evaluators.errors import InputError
from evo.backends.devices import device_of_this_process
from evo.backends.runner import EvaluatorSpec, Runner
from evo.config.sections import TableSettings
from evo.core.messages import Assignment, Cause
from evo.engine.protocol import Ending
from evo.running.faults import explaining_shortages
from evo.running.invocation import Invocation
from evo.running.provenance import Provenance
from evo.running.stepwise import StepwiseSearch
from evo.store.database import read_settings, snapshot

logger = logging.getLogger("evoladder")


def run_inline(invocation: Invocation) -> Ending:
    """No signal is caught, and no view is drawn over a debugger's prompt."""
    invocation.check_limits()
    invocation.begin()
    config = invocation.config
    if isinstance(config.evaluator, TableSettings):
        raise InputError("a table is searched on a simulated clock: remove search.backend")
    if config.search.timeout:
        logger.warning("The inline backend cannot kill a job, so search.timeout does not hold.")
    with explaining_shortages(), chdir(config.folder):
        spec, began = EvaluatorSpec(config.evaluator, config.context), time.time()
        runner = Runner(spec, device_of_this_process(config.search.devices))
        if runner.ready.account:
            logger.warning(runner.ready.account)
        search = StepwiseSearch(invocation, runner, config.evaluator.name)
        provenance = Provenance(
            runner.ready.made_of, config.folder, invocation.directory.path, began
        )
        try:
            with snapshot(invocation.directory) as db:
                rows = provenance.take_up(read_settings(db), search.history)
            search.store([] if invocation.confirmation else rows)
            while assignment := search.next_assignment():
                with chdir(config.folder):  # the job may change it
                    _run(assignment, search, runner, invocation)
                search.store(provenance.new_outputs())
        finally:
            search.close("Stopped from the keyboard.")
    ending = search.ending()
    assert ending is not None
    return ending


def _run(
    assignment: Assignment, search: StepwiseSearch, runner: Runner, invocation: Invocation
) -> None:
    channel = search.channel(assignment, search.should_stop)
    ended = runner.run_blocking(channel)
    if isinstance(channel.error, BdbQuit):
        raise KeyboardInterrupt from None
    search.hear(assignment, ended)
    if ended.cause in (Cause.ERROR, Cause.MEMORY) and not assignment.scoring:
        invocation.last_failure = channel.error
        logger.warning(f"Job {assignment.job} failed:\n{ended.error}")
