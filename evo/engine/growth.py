"""A search whose evaluator names its own genes: its space and its rungs change as it runs."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

from evaluators.job import UNKNOWN_EPOCHS, Suggestions
from evaluators.study_messages import Cursor, StudyNews
from evo.core.candidate import Candidate
from evo.core.events import Warned
from evo.core.rows import CandidateAmendment, Setting
from evo.engine.journal import Journal
from evo.engine.protocol import Request
from evo.engine.trials import Trials
from evo.spaces import Space
from evo.spaces.genes.values import as_json
from evo.spaces.growing import SuggestedGenes
from evo.strategies.base import Strategy
from evo.strategies.breeding import Proposal


@dataclass
class Growth:
    genes: SuggestedGenes
    epochs: int
    strategy_for: Callable[[Space, int], Strategy]
    """A new one, for a space and the length of a full training."""
    identity: dict[str, Any] = field(default_factory=dict)
    """As it is stored. Its epochs and rungs follow the length."""
    trials: Trials = field(default_factory=Trials)

    def news(self, owner: tuple[int, int], since: Cursor, journal: Journal) -> StudyNews:
        return self.trials.news(owner, since, self.genes.genes, journal)

    def request(self, config: dict[str, Any], asking: Candidate) -> Request:
        """It is named so that a trial that is run again does not enqueue it twice."""
        key = as_json(config)
        return Request(f"trial {asking.id} enqueued {key}", Proposal.of(config, self.genes.space()))

    def hear(self, met: Suggestions, candidate: Candidate, journal: Journal) -> Strategy | None:
        """Give the strategy to go on with, if it must be another. Raises InputError."""
        tried = (other.config for other in journal.history.candidates if other.epoch)
        genes = self.genes.after(met, lambda: tried)
        epochs = met.epochs if met.epochs and self.epochs == UNKNOWN_EPOCHS else self.epochs
        self._amend(candidate, met, journal)
        if (genes, epochs) == (self.genes, self.epochs):
            return None
        strategy = self.strategy_for(genes.space(), epochs)
        self.genes, self.epochs = genes, epochs
        self.identity |= {"epochs": epochs, "rungs": strategy.problem.rungs}
        settings = {
            "met": asdict(genes),
            "identity": self.identity,
            "strategy_version": strategy.version,
            "strategy_state": {},
            "fits_since": journal.step,
        }
        for name, value in settings.items():
            journal.write(Setting(name, json.dumps(value)))
        return strategy

    def _amend(self, candidate: Candidate, met: Suggestions, journal: Journal) -> None:
        """A candidate's config becomes what its trial really used."""
        given, config = candidate.config, met.config
        if met.stage != "returned":  # it may yet come to these
            config = {name: given[name] for name in self.genes.free if name in given} | config
        if (key := as_json(config)) == as_json(given) and given:
            return
        unused = sorted(name for name in given if given[name] != config.get(name))
        if unused and met.stage != "failed" and candidate in journal.builder.requests.values():
            message = f"Your candidate {candidate.key} was trained as {key}"
            journal.events.append(
                Warned(f"{message}: the objective does not take its {unused[0]}.")
            )
        if journal.history.by_key.get(key, candidate) is not candidate:
            key = f"{key} #{candidate.id}"
        journal.write(CandidateAmendment(key, json.dumps(config), candidate.id))
