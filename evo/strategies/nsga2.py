"""NSGA-II (Deb et al., 2002), steady-state, so that no worker waits for a generation."""

from dataclasses import dataclass
from typing import Any

from deap import base, tools
from pydantic import Field

from evaluators.settings import Section
from evo.core.candidate import Candidate
from evo.core.history import History
from evo.strategies.base import Action, Problem, Strategy, Train, Turn, Wait

CROSSOVER_RATE = 0.5


class Nsga2Options(Section):
    population: int = Field(12, ge=2)
    """How many survive, by their front and then by their distance from their neighbours."""


@dataclass(eq=False)
class _Individual:
    candidate: Candidate
    fitness: Any


class Nsga2(Strategy):
    Options = Nsga2Options
    options: Nsga2Options
    takes_several_objectives = True

    def __init__(self, problem: Problem, history: History, options: Any) -> None:
        super().__init__(problem, history, options)
        weights = (1.0,) * len(problem.objectives.names)
        self._fitness = type("Fitness", (base.Fitness,), {"weights": weights})
        self._population: list[_Individual] = []
        self._read = 0

    def decide(self, turn: Turn) -> Action:
        self._select_survivors()
        if len(self._population) < self.options.population:
            proposals = self.breeder.random(1, turn.rng)
        else:
            parents = [self._tournament(turn) for _ in range(2)]
            crosses = turn.rng.random() < CROSSOVER_RATE
            breed = self.breeder.offspring if crosses else self.breeder.mutants
            proposals = breed(parents, 1, turn.rng)
        if not proposals:
            return Wait("every candidate has been tried")
        return Train(turn.enrol(proposals[0]), self.problem.full_epochs)

    def _select_survivors(self) -> None:
        objectives = self.problem.objectives
        for result in self.history.results[self._read :]:
            values = objectives.values_of(candidate := result.candidate)
            if result.full and candidate.feasible and len(values) == len(objectives.names):
                newcomer = _Individual(candidate, self._fitness(objectives.point(values)))
                everyone = [*self._population, newcomer]
                self._population = tools.selNSGA2(everyone, self.options.population)
        self._read = len(self.history.results)

    def _tournament(self, turn: Turn) -> dict[str, Any]:
        """Draw two, and return the one that dominates, or else the less crowded."""
        first, second = turn.rng.sample(self._population, 2)
        for winner, loser in ((first, second), (second, first)):
            if winner.fitness.dominates(loser.fitness):
                return winner.candidate.config
        return max(first, second, key=lambda one: one.fitness.crowding_dist).candidate.config
