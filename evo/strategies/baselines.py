"""The two simplest strategies: random search, and regularised evolution (Real et al., 2019)."""

from itertools import islice

from pydantic import Field

from evaluators.settings import Section
from evo.strategies.base import Action, Strategy, Train, Turn, Wait


class RandomSearch(Strategy):
    takes_several_objectives = True

    def decide(self, turn: Turn) -> Action:
        proposals = self.breeder.random(1, turn.rng)
        if not proposals:
            return Wait("every candidate has been tried")
        return Train(turn.enrol(proposals[0]), self.problem.full_epochs)


class ReaOptions(Section):
    population: int = Field(10, ge=1)
    """How many of the latest results may become parents."""
    tournament: int = Field(3, ge=1)
    """How many of them compete to be each parent."""


class RegularisedEvolution(Strategy):
    Options = ReaOptions
    options: ReaOptions

    def decide(self, turn: Turn) -> Action:
        latest_first = (
            (self.problem.objectives.goodness(result.value), result.candidate)
            for result in reversed(self.history.results)
            if result.value is not None and result.full and result.candidate.feasible
        )
        population = list(islice(latest_first, self.options.population))
        if len(population) < self.options.population:
            proposals = self.breeder.random(1, turn.rng)
        else:
            entrants = turn.rng.choices(population, k=self.options.tournament)
            _, parent = max(entrants, key=lambda entrant: entrant[0])
            proposals = self.breeder.mutants([parent.config], 1, turn.rng)
        if not proposals:
            return Wait("every candidate has been tried")
        return Train(turn.enrol(proposals[0]), self.problem.full_epochs)
