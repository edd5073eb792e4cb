"""Hand out trainings for the user to run. Whatever is no training is done on the way."""

from functools import partial
from typing import NamedTuple

from evaluators.errors import InputError
from evaluators.fingerprint import Fingerprint
from evaluators.fingerprint.program import calling_program
from evaluators.job import Job
from evaluators.settings import AskedSettings, UserCodeSettings
from evo.backends.devices import load_in_this_process
from evo.backends.runner import EvaluatorSpec, JobChannel, Runner
from evo.config.sections import TableSettings
from evo.core.messages import Cause, Ended
from evo.session.identity import Program
from evo.session.invocation import Invocation
from evo.session.stepwise import StepwiseSearch


class Offer(NamedTuple):
    job: Job
    channel: JobChannel


class AskedSearch(StepwiseSearch):
    def __init__(
        self, invocation: Invocation, jobs_stay_out: bool = False, only_hears: bool = False
    ) -> None:
        """Of the config's evaluator it loads the proxies and the attributes, and nothing else.

        One that only hears results runs none of that, so no change of code can lose a result.
        """
        config, given = invocation.config, invocation.config.evaluator
        if isinstance(given, TableSettings):
            raise InputError("a table has every result already, so there is nothing to ask for")
        if jobs_stay_out and config.stop_or_go:
            raise InputError(
                "a stop-or-go job waits for its verdict at each rung, which `ask` and `tell` "
                "cannot give. Use `evoladder run` or evo.Study, or remove search.stop_or_go."
            )
        extras = UserCodeSettings.sources(given) if isinstance(given, UserCodeSettings) else {}
        settings = AskedSettings.model_validate(extras)
        load = partial(Runner, EvaluatorSpec(settings, config.context))
        self._runner = (
            load("cpu") if jobs_stay_out else load_in_this_process(load, config.search.devices)
        )
        invocation.begin()
        self._loop = None if jobs_stay_out else calling_program(config.folder)
        program = None if only_hears else self._program_of(invocation)
        super().__init__(invocation, self._runner, settings.name, program, jobs_stay_out)

    def look_for_the_loop(self) -> None:
        """Where a study was opened elsewhere, as in another cell, its loop shows when it asks."""
        if self._loop is None:
            self._loop = calling_program(self._invocation.config.folder)
            if self._loop:
                self.identify(self._program_of(self._invocation))

    def _program_of(self, invocation: Invocation) -> Program:
        made_of = self._runner.ready.made_of | (self._loop() if self._loop else Fingerprint())
        return Program(invocation.config, invocation.directory, made_of, again=self._loop)

    def next_offer(self) -> Offer | None:
        while assignment := self.next_assignment():
            channel = self.channel(assignment)
            run = self._runner.run_blocking if assignment.scoring else self._runner.begin
            try:
                outcome = run(channel)
            except KeyboardInterrupt:  # or it would be out, with nobody to tell it
                self.hear(assignment, Ended(Cause.STOPPED))
                raise
            if isinstance(outcome, Job):
                return Offer(outcome, channel)
            self.hear(assignment, outcome)
        return None
