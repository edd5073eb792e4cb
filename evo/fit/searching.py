"""Run the search that `fit` has sized, in this process, where the frozen features already are."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from evaluators.trainer.export.bundle import restore
from evaluators.trainer.training.setup import Setup
from evaluators.trainer.training.transfer.genes import is_frozen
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

logger = logging.getLogger("evoladder")


@dataclass
class Search:
    config: SearchConfig
    directory: RunDirectory
    setup: Setup
    goal: Goal
    say: Callable[[str], None]
    _latest: tuple[str, Contender] | None = None

    def run(self, seconds: float) -> Ending:
        config = self.config.with_search(time=seconds)
        invocation = Invocation(config, self.directory, callbacks=[self._announce])
        account = self.setup.task.description()

        def is_news(record: logging.LogRecord) -> bool:
            return record.getMessage() != account

        logger.addFilter(is_news)
        try:
            ending = run_blocking(invocation)
        finally:
            logger.removeFilter(is_news)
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
