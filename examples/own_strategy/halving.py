"""Asynchronous successive halving, with new candidates bred from the leaders."""

from itertools import pairwise

import evo


class Halving(evo.Strategy):
    class Options(evo.StrategyOptions):
        keep: float = 1 / 3
        """The share of each rung that goes on."""

    def decide(self, turn):
        for rung, next_rung in reversed(list(pairwise(self.problem.rungs))):
            for candidate in self.leaders_at(rung):
                if candidate.trainable and candidate.epoch == rung:
                    return evo.Train(candidate, next_rung, {"why": f"a leader at epoch {rung}"})
        return self.start_another(turn)

    def leaders_at(self, rung):
        arrived = [c for c in self.history.candidates if rung in c.results]
        ranked = self.problem.objectives.best_first(arrived, lambda c: c.results[rung])
        return ranked[: int(self.options.keep * len(ranked))]

    def start_another(self, turn):
        first = self.problem.rungs[0]
        parents = [candidate.config for candidate in self.leaders_at(first)]
        # Only `state` outlasts a resume, and only `turn.rng` draws the same numbers after one.
        started = self.state.get("started", 0)
        if parents and started % 2:
            proposals = self.breeder.mutants(parents, 1, turn.rng)
        else:
            proposals = self.breeder.random(1, turn.rng)
        if not proposals:
            return evo.Wait("every candidate has been tried")
        self.state["started"] = started + 1
        return evo.Train(turn.enrol(proposals[0]), first)


if __name__ == "__main__":
    evo.check_strategy(Halving)
    print("Halving keeps the contract.")
