"""Run the search that `fit` has sized, in this process, where the frozen features already are."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from evaluators.job import Job
from evaluators.settings import Context, Evaluator
from evaluators.trainer.export.bundle import restore
from evaluators.trainer.training.evaluator import evaluator_of
from evaluators.trainer.training.settings import TrainerSettings
from evaluators.trainer.training.setup import Setup
from evaluators.trainer.training.transfer.genes import Design, is_frozen
from evaluators.trainer.training.transfer.setup import TransferSetup
from evo.config.config import SearchConfig
from evo.core.events import Event, NewBest
from evo.engine.protocol import Ending, State
from evo.fit.contender import Contender, held_out_outputs
from evo.fit.goal import Goal
from evo.fit.weights import checked_weights
from evo.reports.wording import number
from evo.session.blocking import run_blocking
from evo.session.invocation import Invocation
from evo.store.directory import RunDirectory
from evo.store.reading import Best, read_status


@dataclass
class Search:
    config: SearchConfig
    directory: RunDirectory
    setup: Setup
    goal: Goal
    say: Callable[[str], None]
    _screened: set[tuple[str, int]] = field(default_factory=set)
    _latest: tuple[str, Contender] | None = None

    def run(self, seconds: float) -> Ending:
        assert isinstance(self.config.evaluator, TrainerSettings)
        config = replace(self.config, evaluator=self.config.evaluator.loaded_by(self._evaluator))
        invocation = Invocation(
            config.with_search(time=seconds), self.directory, callbacks=[self._announce]
        )
        ending = run_blocking(invocation)
        if invocation.control.signal:
            raise KeyboardInterrupt
        if ending.state == State.FAILED:
            raise ending.error()
        return ending

    def best(self) -> Contender | None:
        best = read_status(self.directory).best if self.directory.database.exists() else None
        if best is None:
            return None
        if self._latest is None or self._latest[0] != best.key:
            self._latest = best.key, self._contender(best)
        return self._latest[1]

    def _evaluator(self, context: Context) -> Evaluator:
        """Give the search the open data, which has been described already."""
        evaluator = replace(evaluator_of(self.setup, context), account="")
        if evaluator.scores and isinstance(self.setup, TransferSetup):
            return replace(
                evaluator, scores=partial(self._scored_aloud, self.setup, evaluator.scores)
            )
        return evaluator

    def _scored_aloud(self, setup: TransferSetup, scores: Callable[[Job], Any], job: Job) -> Any:
        found, design = scores(job), Design.of(job.config)
        if (pair := (design.backbone, design.resolution)) not in self._screened:
            self._screened.add(pair)
            value = self.goal.shown(setup.frozen_scores(design)[self.goal.metric])
            count = setup.settings.proxy_samples
            self.say(
                f"  {value:>8}  {pair[0]} at {pair[1]} px, frozen, on {count:,} training images"
            )
        return found

    def _contender(self, best: Best) -> Contender:
        weights, _ = checked_weights(self.directory, best, "start anew with --fresh")
        model = self.setup.build(best.config, seed=0)
        restore(model, weights, "Start anew with --fresh.")
        outputs = held_out_outputs(self.setup, model, best.config, self.setup.task.validation)
        epochs = 0 if is_frozen(best.config) else best.epoch
        return Contender("the search's best", self.setup, best.config, model, epochs, outputs)

    def _announce(self, event: Event) -> None:
        if isinstance(event, NewBest):
            genes = ", ".join(f"{name} {number(value)}" for name, value in event.config.items())
            self.say(f"  {self.goal.shown(event.value):>8}  {genes}")
