"""What stands in for the strategy until trials have shown their genes and their length."""

from evo.strategies.base import Action, Strategy, Train, Turn
from evo.strategies.breeding import Proposal


class Scout(Strategy):
    def decide(self, turn: Turn) -> Action:
        name = f"trial {len(self.history.candidates)}"
        why = "to meet the objective's genes, and see how many steps it has"
        return Train(turn.enrol(Proposal(name, name, {})), self.problem.full_epochs, {"why": why})
