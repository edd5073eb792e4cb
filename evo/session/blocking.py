"""Run an invocation from synchronous code, with stop signals handled."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import anyio

from evo.backends import INLINE
from evo.engine.protocol import Ending
from evo.session.blas import is_all_that_runs
from evo.session.inline import run_inline
from evo.session.invocation import Invocation


def run_blocking(invocation: Invocation) -> Ending:
    if invocation.config.search.backend == INLINE:
        return run_inline(invocation)
    with invocation.control.catching_signals():
        is_alone = is_all_that_runs()
        if not _is_in_a_loop():
            return anyio.run(invocation.run, is_alone)
        # A notebook's loop is busy with this very call, so the search gets its own.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(anyio.run, invocation.run, is_alone).result()


def _is_in_a_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
