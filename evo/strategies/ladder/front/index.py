"""The history by rung, where a rung's leaders are its first few fronts."""

from collections import defaultdict

from evo.core.candidate import Candidate
from evo.core.front import Point
from evo.core.history import History, Result
from evo.strategies.base import Problem
from evo.strategies.ladder import tuning
from evo.strategies.ladder.rung_index import Rung, RungIndex
from fidelity import fronts


class FrontIndex(RungIndex):
    def __init__(self, problem: Problem, history: History) -> None:
        super().__init__(problem, history)
        self._podiums: dict[int, dict[Candidate, Point]] = defaultdict(dict)

    def leaders(self, rung: Rung) -> list[Candidate]:
        podium = self._podiums[id(rung)]
        if not (members := list(podium)):
            return []
        return [members[row] for row in fronts.leaders([*podium.values()], tuning.LEADERS)]

    def _place(self, rung: Rung, result: Result) -> None:
        objectives, podium = self.problem.objectives, self._podiums[id(rung)]
        podium[result.candidate] = objectives.point_at(result.candidate, result.epoch)
        if len(podium) > 2 * tuning.LEADERS:
            for candidate in podium.keys() - self.leaders(rung):
                del podium[candidate]
