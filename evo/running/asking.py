"""Hand out trainings for the user to run. Whatever is no training is done on the way."""

from typing import NamedTuple

from evaluators.errors import InputError
from evaluators.job import Job
from evaluators.settings import AskedSettings, UserCodeSettings
from evo.backends.devices import device_of_this_process
from evo.backends.runner import EvaluatorSpec, JobChannel, Runner
from evo.config.sections import TableSettings
from evo.core.messages import Cause, Ended
from evo.running.invocation import Invocation
from evo.running.stepwise import StepwiseSearch


class Offer(NamedTuple):
    job: Job
    channel: JobChannel


class AskedSearch(StepwiseSearch):
    def __init__(self, invocation: Invocation, jobs_stay_out: bool = False) -> None:
        """Of the config's evaluator it loads the proxies and the attributes, and nothing else."""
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
        device = "cpu" if jobs_stay_out else device_of_this_process(config.search.devices)
        self._runner = Runner(EvaluatorSpec(settings, config.context), device)
        invocation.begin()
        super().__init__(invocation, self._runner, settings.name, jobs_stay_out)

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
