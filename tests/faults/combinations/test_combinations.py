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
        self.owner = self.key, self.last["called"]["seed"]
        self.has_failed = "failed" in self.last or self.last.get("reporting", {}).get("diverged")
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
    """Return the search's own training of each candidate, its repeats, and the last space."""
    calls, by_training = defaultdict(dict), defaultdict(list)
    for line in (folder / "record").read_text().splitlines():
        event = json.loads(line)
        if event["event"] == "started":
            space = event["space"]
            continue
        if event["event"] == "called":
            assert event["config"].keys() == space.keys() and is_inside(event["config"]["x"], space)
        calls[event["call"]][event["event"]] = event
    for call in calls.values():
        by_training[call["called"]["key"], call["called"]["seed"]].append(call)
    first, repeats = {}, []
    for training in map(Training, by_training.values()):
        if first.setdefault(training.key, training) is not training:
            repeats.append(training)
    return first, repeats, space


def is_inside(x, space):
    return space["x"]["low"] <= x <= space["x"]["high"]


def check_orders(given, run, rows, scenario):
    """Each order is recorded once, in turn, and has had its effect."""
    taken = run.orders
    assert list(zip(taken.kind, taken.details, strict=True)) == given
    obeyed = taken[taken.refusal.isna()]
    assert set(taken[taken.refusal.notna()].kind) <= {"stop"}
    stopped = [job for job in obeyed[obeyed.kind == "stop"].details if job]
    assert len(stopped) == sum(row["status"] == "abandoned" for row in rows)
    for job in stopped:
        (owner,) = {(row["key"], row["seed"]) for row in rows if row["job"] == job}
        assert [r["status"] for r in rows if (r["key"], r["seed"]) == owner][-1] == "abandoned"
    budget = scenario["search"]["budget"] + any("budget" in str(order) for order in given)
    assert run.budget == budget <= run.spent + 1e-6
    assert (0.28125 in set(run.candidates.x)) == ("add" in set(taken.kind))


def directions_of(scenario):
    return scenario["search"].get("objectives") or {"loss": scenario["direction"]}


def losses(values, scenario):
    signs = {"minimize": 1, "maximize": -1}
    return tuple(signs[way] * values[name] for name, way in directions_of(scenario).items())


def result_of(training, scenario, space):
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
    best = min(options, key=lambda it: (not it.is_feasible, losses(it.values, scenario)))
    result = options[-1] if scenario["search"]["score"] == "last" else best
    return result._replace(is_feasible=result.is_feasible and is_inside(training.x, space))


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
    status, orders = scenarios.run(scenario, folder)
    print((folder / "output").read_text())
    trainings, repeats, space = read_trainings(folder)
    run, rows = evo.load(folder / "run"), project.trainings()
    names = {row["key"]: scenarios.name_of(row["config"]) for row in rows}
    rows = [row | {"key": names[row["key"]]} for row in rows]
    check_orders(orders, run, rows, scenario)
    # An order, or a space that has lost the candidate, ends a job whatever its evaluator did.
    given_up = {
        (row["key"], row["seed"])
        for row in rows
        if row["status"] == "abandoned" or "outside the space" in str(row["error"])
    }
    trainings = {key: it for key, it in trainings.items() if it.owner not in given_up}
    repeats = [it for it in repeats if it.owner not in given_up]
    results = {key: result_of(it, scenario, space) for key, it in trainings.items() if it.is_whole}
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

    assert [names[member.key] for member in run.front] == front
    assert run.best == next(iter(run.front), None)
    for member in run.front:
        result = results[names[member.key]]
        assert (member.epoch, member.values) == (result.epoch, result.values)
        assert finite(result.metrics).items() <= member.metrics.items()
        saved = member.checkpoint and (member.checkpoint / "epochs").read_text()
        assert saved == (result.checkpoint and json.dumps(result.checkpoint))
    states = dict(run.candidates[["key", "state"]].values)
    assert {names[key] for key in states if states[key] == "full"} == {
        key for key, result in results.items() if result.is_feasible
    }

    costs = defaultdict(float)
    for row in rows:
        costs[row["key"], row["seed"]] += row["cost"]
    assert run.spent == pytest.approx(sum(costs.values()))
    for training in (*trainings.values(), *repeats):
        cost = costs[training.owner]
        if training.has_failed:  # it also pays for the time that it took
            assert 0 < cost <= len(training.calls) + 1e-9
        else:
            assert cost == pytest.approx(training.epochs_paid() / epochs)
