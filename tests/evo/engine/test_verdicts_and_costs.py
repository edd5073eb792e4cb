"""When a constraint is judged, what a failure or a repeat pays, and how a search says it ended."""

import pytest
from scheduler_bench import Bench
from test_scheduler import Climber

import evo
from evo.core.messages import Cause, Reported
from evo.engine.protocol import State, Stop


def climb(bench, **curves):
    while bench.fill():
        (spec,) = bench.running[0].specs
        for epoch in range(spec.from_epoch + 1, spec.to_epoch + 1):
            known = {name: curve(spec.config["x"], epoch) for name, curve in curves.items()}
            bench.say(0, Reported(epoch, {k: v for k, v in known.items() if v is not None}))
        bench.train(0)
        bench.end(0)
    return bench.history.candidates


@pytest.mark.parametrize(
    ("bound", "curve"),
    [
        ({"min": 0.8}, lambda x, epoch: 1.1 - 0.4 * x - 0.9 / epoch),
        ({"max": 0.3}, lambda x, epoch: 0.4 * x + 0.9 / epoch),
        ({"max": 0.5}, lambda x, epoch: x if epoch == 9 else None),
    ],
)
def test_a_metric_that_training_mends_rules_out_only_at_the_end(bound, curve):
    bench = Bench(strategy=Climber, epochs=9, budget=12, constraints={"m": bound})
    candidates = climb(bench, m=curve)
    assert {candidate.epoch for candidate in candidates} == {9}
    low, high = bound.get("min", -9), bound.get("max", 9)
    is_within = [low <= curve(candidate.config["x"], 9) <= high for candidate in candidates]
    assert [candidate.feasible for candidate in candidates] == is_within
    assert 0 < sum(is_within) < 12


def test_a_metric_that_training_leaves_alone_comes_to_rule_out_at_the_first_rung():
    bench = Bench(strategy=Climber, epochs=9, budget=12, constraints={"ms": {"max": 0.5}})
    slow = [c for c in climb(bench, ms=lambda x, epoch: x)[3:] if c.config["x"] > 0.5]
    assert {(c.epoch, c.feasible) for c in slow} == {(1, False)}
    verdicts = [candidate.breach for candidate in bench.history.candidates]
    bench.restart()
    assert [candidate.breach for candidate in bench.history.candidates] == verdicts


@pytest.mark.parametrize(("name", "jobs"), [("latancy", 1), ("Latency", 1), ("energy", 2)])
def test_a_constraint_that_nothing_reports_stops_the_search_at_once(name, jobs):
    bench = Bench(strategy=Climber, epochs=9, budget=12, constraints={name: {"max": 1}})
    climb(bench, latency=lambda x, epoch: x)
    ending = bench.scheduler.ending()
    assert (ending.state, bench.scheduler.jobs, "latency" in ending.message) == (
        "failed",
        jobs,
        True,
    )


@pytest.mark.parametrize(("seconds", "cost"), [(0, 0.1), (60, 0.6), (5000, 1.0)])
def test_a_failure_without_a_report_pays_for_its_time_up_to_its_price(seconds, cost):
    bench = Bench(epochs=10, budget=5)
    bench.fill()
    bench.now += 89
    bench.train(0, save=False)
    bench.end(0)
    bench.fill()
    bench.now += seconds - 1
    bench.end(0, Cause.ERROR)
    assert bench.attempts("cost") == [(1.0,), (pytest.approx(cost),)]


class Doubter(Climber):
    def decide(self, turn):
        best = self.history.best
        is_unsure = best and len(best.replicates) + best.repeating < 2
        return evo.Repeat(best) if is_unsure else super().decide(turn)


def test_a_repeat_has_a_fresh_seed_is_paid_for_once_and_leaves_the_best_alone():
    bench = Bench(strategy=Doubter, epochs=2, rungs=[2], budget=3)
    bench.fill()
    bench.train(0)
    bench.end(0)
    value = bench.history.best.value
    bench.fill()
    bench.train(0, until=1)
    bench.restart()
    bench.run_to_the_end(loss=-1)
    best = bench.history.best
    assert (best.value, best.replicates, bench.budget.spent) == (value, {1: -1, 2: -1}, 3)
    assert len(set(bench.attempts("seed"))) == 3


def test_a_search_that_is_stopped_as_its_last_job_ends_is_finished():
    bench = Bench(budget=1)
    bench.fill()
    bench.tell(Stop("The time is up."))
    bench.train(0)
    bench.end(0)
    assert bench.scheduler.ending().state == State.FINISHED
