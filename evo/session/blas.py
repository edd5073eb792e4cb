"""Keep the surrogates to one core, as their matrices are small and the cores are the workers'."""

import threading
from contextlib import AbstractContextManager, nullcontext

from threadpoolctl import ThreadpoolController, threadpool_limits


def is_all_that_runs() -> bool:
    """Whether the caller is the program's only thread, but for daemons."""
    return [t for t in threading.enumerate() if not t.daemon] == [threading.current_thread()]


def one_blas_thread(has_the_process: bool) -> AbstractContextManager[object]:
    """The limit holds for a whole process, so it is set only where no code of the user's runs."""
    return threadpool_limits(1, "blas") if has_the_process else nullcontext()


class OneBlasThread:
    """The same limit, quick to set for each decision of a search that shares the user's thread."""

    def __init__(self) -> None:
        self._libraries = ThreadpoolController()

    def __call__(self) -> AbstractContextManager[object]:
        if not is_all_that_runs():
            return nullcontext()
        limit: AbstractContextManager[object] = self._libraries.limit(limits=1, user_api="blas")
        return limit
