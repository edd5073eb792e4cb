"""Keep the surrogates to one core, as their matrices are small and the cores are the workers'."""

import threading
from contextlib import AbstractContextManager, nullcontext

from threadpoolctl import threadpool_limits


def is_all_that_runs() -> bool:
    """Whether the caller is the program's only thread, but for daemons."""
    return [t for t in threading.enumerate() if not t.daemon] == [threading.current_thread()]


def one_blas_thread(has_the_process: bool) -> AbstractContextManager[object]:
    """The limit holds for a whole process, so it is set only where no code of the user's runs."""
    return threadpool_limits(1, "blas") if has_the_process else nullcontext()
