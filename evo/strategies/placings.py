"""Where a candidate stands among all who have stopped at its rung, for stop-or-go jobs."""

from bisect import bisect_left, insort
from collections import defaultdict

from evo.core.candidate import Candidate
from evo.core.front import Point
from evo.core.history import History
from fidelity.fronts import layers


class Placings:
    """A function of the history alone, however seldom it is asked."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._losses: dict[int, list[float]] = defaultdict(list)
        self._points: dict[int, dict[Candidate, Point]] = defaultdict(dict)
        self._read = 0

    def of(self, candidate: Candidate) -> tuple[int, int]:
        """How many did better at the rung where it stands, and how many have been there."""
        if self._history.objectives.are_several:
            return self._by_fronts(candidate)
        goodness, results = self._history.objectives.goodness, self._history.results
        for result in results[self._read :]:
            if result.value is not None and not result.full:
                insort(self._losses[result.epoch], -goodness(result.value))
        self._read = len(results)
        assert candidate.value is not None
        losses = self._losses[candidate.epoch]
        return bisect_left(losses, -goodness(candidate.value)), len(losses)

    def _by_fronts(self, candidate: Candidate) -> tuple[int, int]:
        """Those did better who are on an earlier one of the rung's successive fronts."""
        objectives, results = self._history.objectives, self._history.results
        for result in results[self._read :]:
            if result.value is not None and not result.full:
                point = objectives.point_at(result.candidate, result.epoch)
                self._points[result.epoch][result.candidate] = point
        self._read = len(results)
        rivals = self._points[candidate.epoch]
        depths = layers([*rivals.values()])
        return int((depths < depths[list(rivals).index(candidate)]).sum()), len(rivals)
