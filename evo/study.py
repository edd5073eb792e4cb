"""Ask and tell: the search decides what to train, and your own loop trains it."""

import sys
from collections.abc import Mapping
from contextlib import ExitStack
from types import CodeType
from typing import Any, Self
from weakref import WeakKeyDictionary

from evaluators.errors import ContractError, Diverged, InputError
from evaluators.job import Job, conclude
from evo.api import NO_EVALUATOR, SpaceLike, invocation_of
from evo.backends.runner import JobChannel
from evo.core.messages import Cause, Ended
from evo.engine.protocol import State
from evo.reports.run import Run, load
from evo.session.stepwise import AskedSearch, Offer
from evo.store.reading import Best


class Study:
    """A search that hands out its jobs. It resumes the one that `dir` holds.

    It takes the arguments of `evo.search`, without the evaluator, and needs no limit. It holds the
    directory until it is closed, and any thread may use it. The loop that tells the results stands
    for the evaluator: once that changes, a resume needs `keep_results=True`.
    """

    def __init__(self, space: SpaceLike, **settings: Any) -> None:
        self._invocation = invocation_of(
            space, NO_EVALUATOR, {"progress": False} | settings, "Study"
        )
        self._search = AskedSearch(self._invocation)
        self._out: dict[Job, JobChannel] = {}
        self._handed_out: dict[int, float] = {}
        self._over: WeakKeyDictionary[Job, str] = WeakKeyDictionary()
        self._next: Offer | None = None
        self._has_raised_its_failure = False
        self._is_closed = False
        self._callers: set[CodeType] = set()
        self._view = ExitStack()
        self._view.enter_context(self._invocation.view(self._invocation.directory))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def done(self) -> bool:
        """Whether the search is over. If it is not, and no job is out, `ask` gives a job."""
        with self._search.lock:
            if self._is_closed:
                return True
            self._check_the_caller()
            self._expire()
            if not self._out:
                self._next = self._next or self._search.next_offer()
            ending = self._search.ending()
            is_silent_failure = bool(ending and ending.state == State.FAILED)
            is_silent_failure &= not self._has_raised_its_failure
            self._raise_what_a_callback_did()
            return ending is not None and not is_silent_failure

    @property
    def run(self) -> Run:
        """The search as it now stands on disk."""
        return load(self._invocation.directory.path)

    @property
    def best(self) -> Best | None:
        return self.run.best

    def ask(self) -> Job | None:
        """The next job, or None while nothing can start until a job is told, and when done.

        Raises:
            SearchFailed: if the search cannot go on, as when its jobs keep failing.
        """
        with self._search.lock:
            self._refuse_if_closed()
            self._check_the_caller()
            self._expire()
            self._next = self._next or self._search.next_offer()
            self._raise_what_a_callback_did()
            offer, self._next = self._next, None
            if offer:
                self._hand_out(offer)
                return offer.job
            if (ending := self._search.ending()) and ending.state == State.FAILED:
                self._has_raised_its_failure = True
                raise ending.error()
            return None

    def tell(
        self, job: Job, result: object = None, *, error: BaseException | str | None = None
    ) -> None:
        """End a job, with what it reported, or else a number or a dict of metrics, or an error.

        It is on disk when this returns. A result of NaN fails the candidate.

        Raises:
            InputError: if the job is not out, or has no result. In that case it stays out.
        """
        if error is not None and result is not None:
            raise InputError("tell a result or an error, not both")
        with self._search.lock:
            channel = self._channel_of(job)
            self._take_back(job, "it has been told already")
        try:  # outside the lock, which a thread that still reports for this job may be waiting for
            ended = (
                _ending_with(job, result, channel) if error is None else _ending_by(error, channel)
            )
        except InputError:
            self._hand_out(Offer(job, channel))
            raise
        channel.close()
        self._search.hear(channel.assignment, ended)
        self._raise_what_a_callback_did()

    def add(self, config: Mapping[str, Any] | str) -> None:
        """Have a candidate of your own trained fully. Genes that you leave out are drawn."""
        self._refuse_if_closed()
        if ending := self._search.ending():
            raise InputError(f"the search is over, so nothing can be added. {ending.message}")
        self._search.add(config)

    def close(self) -> None:
        """Jobs that are out are offered again when the study is next opened. Twice is harmless."""
        channels = [*self._out.values(), *([self._next.channel] if self._next else [])]
        for channel in channels:
            channel.close()
        with self._search.lock, self._view:
            if not self._is_closed:
                self._is_closed = True
                self._search.close("The study was closed.")
        self._raise_what_a_callback_did()

    def _check_the_caller(self) -> None:
        caller = sys._getframe(2).f_code
        if caller not in self._callers:
            self._callers.add(caller)
            try:
                self._search.look_for_the_loop()
            except InputError:
                self.close()
                raise

    def _channel_of(self, job: Job) -> JobChannel:
        if not isinstance(job, Job):
            raise InputError(f"tell takes a job that ask gave, not {job!r:.60}")
        self._refuse_if_closed()
        if job not in self._out:
            why = self._over.get(job, "it is from another study, or an earlier opening of this one")
            raise InputError(f"the job for {job.key} cannot be told: {why}")
        return self._out[job]

    def _hand_out(self, offer: Offer) -> None:
        with self._search.lock:
            self._out[offer.job] = offer.channel
            self._handed_out[offer.channel.assignment.job] = self._search.now

    def _take_back(self, job: Job, why: str) -> None:
        del self._handed_out[self._out.pop(job).assignment.job]
        self._over[job] = why

    def _expire(self) -> None:
        overdue = self._search.end_overdue_jobs(self._handed_out)
        for job, channel in list(self._out.items()):
            if channel.assignment.job in overdue:
                self._take_back(job, "it passed search.timeout, and has failed")

    def _refuse_if_closed(self) -> None:
        if self._is_closed:
            raise InputError("this study is closed. Open it again to go on.")

    def _raise_what_a_callback_did(self) -> None:
        error, self._invocation.callback_error = self._invocation.callback_error, None
        if error:
            raise error


def _ending_with(job: Job, result: object, channel: JobChannel) -> Ended:
    try:
        conclude(job, result, is_of_the_last_epoch=True)
    except Diverged as error:
        return channel.ending_of(error)
    except ContractError as error:
        raise InputError(f"{error}\nThe job is still out: tell its result, or an error.") from None
    return Ended()


def _ending_by(error: BaseException | str, channel: JobChannel) -> Ended:
    if isinstance(error, KeyboardInterrupt):
        return Ended(Cause.STOPPED)
    if isinstance(error, BaseException):
        return channel.ending_of(error)
    return Ended(Cause.ERROR, str(error))
