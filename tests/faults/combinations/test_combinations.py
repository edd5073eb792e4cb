"""Whatever features meet, every reader agrees with the record that the evaluator kept itself.

For a long run with other seeds: `EVOLADDER_SEEDS=1000-1400 pytest tests/faults/combinations -n 2`.
"""

import json
import math
import os
from collections import defaultdict
from typing import NamedTuple

import pytest
import scenarios

import evo

FIRST_SEED, LAST_SEED = map(int, os.environ.get("EVOLADDER_SEEDS", "0-17").split("-"))


class Training:
    """All the calls for one candidate and seed, each as its events by name."""

    def __init__(self, calls):
        self.calls, self.last = calls, calls[-1]
        self.key, self.x = self.last["called"]["key"], self.last["called"]["config"]["x"]
        self.has_failed = "failed" in self.last or self.last["reporting"]["diverged"]
        self.is_whole = not self.has_failed and self.last.get("returning", {}).get("is_whole")

    def epochs_paid(self):
        """Each stretch that the search asked for counts once, however often it was begun."""
        starts, ends = {}, defaultdict(int)
        for call in self.calls:
            stretch = call["called"]["last"]
            starts.setdefault(stretch, 1 if call["called"]["in_place"] else call["called"]["first"])
            ends[stretch] = max(ends[stretch], call.get("reporting", {}).get("epoch", 0))
        return sum(ends[stretch] - start + 1 for stretch, start in starts.items())


class Result(NamedTuple):
    epoch: int
    metrics: dict
    values: dict
    is_feasible: bool
    checkpoint: list | None


def read_trainings(folder):
    """The search's own training of each key, and the repeats that it added."""
    calls, by_training = defaultdict(dict), defaultdict(list)
    for line in (folder / "record").read_text().splitlines():
        event = json.loads(line)
        calls[event["call"]][event["event"]] = event
    for call in calls.values():
        by_training[call["called"]["key"], call["called"]["seed"]].append(call)
    first, repeats = {}, []
    for training in map(Training, by_training.values()):
        if first.setdefault(training.key, training) is not training:
            repeats.append(training)
    return first, repeats


def directions_of(scenario):
    return scenario["search"].get("objectives") or {"loss": scenario["direction"]}


def losses(values, scenario):
    signs = {"minimize": 1, "maximize": -1}
    return tuple(signs[way] * values[name] for name, way in directions_of(scenario).items())


def result_of(training, scenario):
    returned, limits, options = training.last["returning"], scenario["constraints"], []
    for epoch, entry in enumerate(returned["epochs"], 1):
        metrics = entry["metrics"] | returned["afterwards"]
        known = metrics | {"size": round(10 * training.x) + 1}
        is_feasible = all(
            limit.get("min", -math.inf) <= known[name] <= limit.get("max", math.inf)
            for name, limit in limits.items()
        )
        values = {name: known[name] for name in directions_of(scenario)}
        checkpoint = returned["epochs"][:epoch] if entry["saved"] else None
        options.append(Result(epoch, metrics, values, is_feasible, checkpoint))
    if scenario["search"]["score"] == "last":
        return options[-1]
    return min(options, key=lambda it: (not it.is_feasible, losses(it.values, scenario)))


def front_of(results, scenario):
    points = {key: losses(it.values, scenario) for key, it in results.items() if it.is_feasible}

    def is_beaten(point):
        others = (other for other in points.values() if other != point)
        return any(all(a <= b for a, b in zip(other, point, strict=True)) for other in others)

    return sorted((key for key in points if not is_beaten(points[key])), key=points.get)


def finite(metrics):
    return {name: value for name, value in metrics.items() if math.isfinite(value)}


@pytest.mark.parametrize("seed", range(FIRST_SEED, LAST_SEED + 1))
def test_every_reader_agrees_with_the_evaluators_own_record(project, seed):
    scenario, folder = scenarios.draw(seed), project.folder
    print(scenario)
    status = scenarios.run(scenario, folder)
    print((folder / "output").read_text())
    trainings, repeats = read_trainings(folder)
    results = {key: result_of(it, scenario) for key, it in trainings.items() if it.is_whole}
    run, rows = evo.load(folder / "run"), project.trainings()
    epochs = scenario["search"]["epochs"]
    assert (status, run.state) == (0, "finished") or (not results and run.state == "failed")

    own = [row for row in rows if not row["replicate"]]
    failed = {row["key"] for row in own if row["status"] == "failed"}
    assert failed == {key for key, training in trainings.items() if training.has_failed}
    done = [row for row in own if row["status"] == "done"]
    whole = [row for row in done if row["converged"] or row["to_epoch"] == epochs]
    assert sorted(row["key"] for row in whole) == sorted(results)
    front = front_of(results, scenario)
    for row in whole:
        result = results[row["key"]]
        assert row.get("best_epoch", row["to_epoch"]) == result.epoch
        assert row["value"] == next(iter(result.values.values()))
        assert {name: row[name] for name in result.metrics if name in row} == finite(result.metrics)
        assert row.get("front", row["key"] in front) == (row["key"] in front)

    assert [member.key for member in run.front] == front
    assert run.best == next(iter(run.front), None)
    for member in run.front:
        result = results[member.key]
        assert (member.epoch, member.values) == (result.epoch, result.values)
        assert finite(result.metrics).items() <= member.metrics.items()
        saved = member.checkpoint and (member.checkpoint / "epochs").read_text()
        assert saved == (result.checkpoint and json.dumps(result.checkpoint))
    states = dict(run.candidates[["key", "state"]].values)
    assert {key for key in states if states[key] == "full"} == {
        key for key, result in results.items() if result.is_feasible
    }

    costs = defaultdict(float)
    for row in rows:
        costs[row["key"], row["seed"]] += row["cost"]
    assert run.spent == pytest.approx(sum(costs.values()))
    for training in (*trainings.values(), *repeats):
        cost = costs[training.key, training.last["called"]["seed"]]
        if training.has_failed:  # it also pays for the time that it took
            assert 0 < cost <= len(training.calls) + 1e-9
        else:
            assert cost == pytest.approx(training.epochs_paid() / epochs)
