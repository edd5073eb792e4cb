"""Random search: the baseline that every other strategy must beat."""

from evo.strategies.base import Action, Strategy, Train, Turn, Wait


class RandomSearch(Strategy):
    takes_several_objectives = True

    def decide(self, turn: Turn) -> Action:
        proposals = self.breeder.random(1, turn.rng)
        if not proposals:
            return Wait("every candidate has been tried")
        return Train(turn.enrol(proposals[0]), self.problem.full_epochs)
