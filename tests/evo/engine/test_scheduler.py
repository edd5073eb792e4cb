"""The scheduler's rules, event by event."""

import pytest
from scheduler_bench import Bench

from evo.core.budget import PROXY_RATIO, UNTIMED_SCORES, EpochPricing, Usage
from evo.core.messages import Cause, Converged, Ended, Measured, Reported
from evo.engine.protocol import JobSaid, Stop
from evo.strategies import STRATEGIES
from evo.strategies.base import Strategy, Train


class Climber(Strategy):
    """Takes each candidate up the rungs in turn."""

    def decide(self, turn):
        paused = [c for c in self.history.candidates if c.trainable]
        candidate = paused[0] if paused else turn.enrol(self.breeder.random(1, turn.rng)[0])
        return Train(candidate, next(r for r in self.problem.rungs if r > candidate.epoch))


class Dabbler(Strategy):
    def decide(self, turn):
        return Train(turn.enrol(self.breeder.random(1, turn.rng)[0]), 1)


@pytest.fixture(autouse=True)
def _test_strategies(monkeypatch):
    monkeypatch.setitem(STRATEGIES, "climber", f"{__name__}:Climber")
    monkeypatch.setitem(STRATEGIES, "dabbler", f"{__name__}:Dabbler")


def test_a_promotion_that_resumes_pays_for_the_added_epochs():
    bench = Bench(strategy="climber", epochs=10, rungs=[2, 5, 10], budget=2)
    bench.run_to_the_end()
    expected = [(0, 2, 0.2), (2, 5, 0.3), (5, 10, 0.5)]
    assert bench.attempts("from_epoch, to_epoch, cost") == expected * 2


def test_a_promotion_that_restarts_pays_for_all():
    bench = Bench(strategy="climber", epochs=10, rungs=[2, 5, 10], budget=3.4)
    bench.run_to_the_end(save=False)
    expected = [(0, 2, 0.2), (0, 5, 0.5), (0, 10, 1.0)]
    assert bench.attempts("from_epoch, to_epoch, cost") == expected * 2
    assert not bench.history.resumes


def test_a_failure_pays_up_to_the_epoch_that_it_failed_in_and_is_not_retried():
    bench = Bench(epochs=10, budget=5)
    bench.fill()
    bench.train(0, until=3)
    bench.end(0, Cause.ERROR)
    assert bench.attempts("status, to_epoch, cost") == [("failed", 4, 0.4)]
    assert bench.fill()[0].job == 2


def test_epochs_repeated_after_a_kill_are_not_charged_again():
    bench = Bench(epochs=10, budget=1)
    bench.fill()
    bench.train(0, until=4)
    bench.say(0, Reported(6, {"loss": 9.0}))
    bench.restart()
    bench.run_to_the_end()
    assert bench.attempts("status, from_epoch, to_epoch, cost") == [
        ("interrupted", 0, 6, 0.6),
        ("done", 4, 10, 0.4),
    ]
    assert bench.history.best.curves["loss"][6] != 9.0


@pytest.mark.parametrize("converges", [False, True])
def test_a_job_that_saved_its_end_but_never_returned_trains_that_epoch_again(converges):
    bench, last = Bench(epochs=10, budget=0.1), 4 if converges else 10
    bench.fill()
    bench.train(0, until=last)
    if converges:
        bench.say(0, Converged())
    bench.restart()
    assert bench.history.best is None
    bench.run_to_the_end()
    first, second = bench.attempts("status, from_epoch, cost")
    assert (first[0], second[:2]) == ("interrupted", ("done", last - 1))
    assert first[2] + second[2] == pytest.approx(1)


def test_no_job_starts_once_the_budget_is_spent_or_in_flight():
    bench = Bench(workers=8, budget=2.5)
    assert len(bench.fill()) == 3
    assert bench.run_to_the_end().state == "finished"
    assert bench.budget.spent == 3


def test_a_budget_of_two_buys_a_full_training_of_the_best_paused():
    bench = Bench(strategy="dabbler", workers=3, epochs=9, budget=2)
    bench.run_to_the_end()
    history = bench.history
    assert history.best.epoch == 9
    rivals = [result.value for result in history.results[:6]]
    assert history.best.curves["loss"][1] <= min(rivals)


def test_a_late_word_from_an_old_attempt_is_credited_to_no_one():
    bench = Bench(epochs=3, budget=1)
    old = bench.fill()[0]
    bench.end(0, Cause.DIED)
    assert bench.fill()[0].attempt == 2
    bench.tell(JobSaid(old.job, old.attempt, Reported(3, {"loss": -1.0})))
    bench.tell(JobSaid(old.job, old.attempt, Ended()))
    assert bench.attempts("status") == [("interrupted",), ("running",)]
    assert bench.store.db.execute("SELECT * FROM metrics").fetchall() == []


def test_deaths_are_retried_a_bounded_number_of_times_even_across_restarts():
    bench = Bench(budget=5, retries=2)
    for _ in range(3):
        assert bench.fill()[0].job == 1
        bench.end(0, Cause.DIED)
        bench.restart()
    assert bench.attempts("status") == [("interrupted",), ("interrupted",), ("failed",)]


def test_out_of_memory_beside_a_neighbour_is_tried_alone_before_it_is_blamed():
    bench = Bench(workers=2, budget=9)
    bench.fill()
    bench.end(0, Cause.MEMORY)
    assert list(bench.fill()) == [1]
    bench.train(1)
    bench.end(1)
    assert [(a.job, a.attempt) for a in bench.fill().values()] == [(1, 2)]
    bench.end(0, Cause.MEMORY)
    assert bench.history.candidates[0].failed
    assert len(bench.fill()) == 2


def test_a_failure_during_shutdown_is_an_interruption():
    bench = Bench(budget=5)
    bench.fill()
    bench.tell(Stop("Stopped."))
    assert bench.scheduler.ending() is None
    bench.end(0, Cause.ERROR)
    assert not bench.fill()
    assert bench.attempts("status") == [("interrupted",)]
    assert bench.scheduler.ending().state == "interrupted"


def test_the_cap_evicts_the_least_promising_checkpoints_and_never_the_best():
    bench = Bench(budget=30, checkpoint_limit=1000)
    bench.run_to_the_end(size=100)
    kept = {job for (job,) in bench.store.db.execute("SELECT job FROM checkpoints")}
    ranked = [job for job, _ in sorted(bench.attempts("job, value"), key=lambda row: row[1])]
    assert len(kept) <= 10
    assert set(ranked[:8]) <= kept  # eviction leaves nine, and one is the running job's
    tight = Bench(budget=5, checkpoint_limit=1)
    tight.run_to_the_end(size=100)
    assert tight.checkpoints("job, size") == [(tight.history.best.attempts[-1].job.id, 100)]


def test_the_best_is_the_best_feasible_one_or_none():
    bench = Bench(budget=3, constraints={"latency": {"max": 5}})
    for latency, value in [(9, 0.1), (4, 0.5), (7, 0.2)]:
        bench.fill()
        bench.train(0, latency=latency, loss=value)
        bench.end(0)
    assert bench.history.best.value == 0.5
    hopeless = Bench(budget=2, constraints={"latency": {"max": 5}})
    assert "meets the constraints" in hopeless.run_to_the_end(latency=9).message


def test_a_misspelt_constraint_stops_the_search_and_loses_nothing():
    bench = Bench(budget=9, constraints={"latncy": {"max": 5}})
    assert "Did you mean 'latency'?" in bench.run_to_the_end(latency=1).message
    assert (bench.attempts("status"), bench.history.best) == ([("done",)], None)
    bench.config = Bench(budget=9, constraints={"latency": {"max": 5}}).config
    bench.restart()
    assert bench.history.best.id == 0


def test_test_metrics_are_stored_but_never_reach_a_strategy():
    bench = Bench(budget=1)
    key = bench.fill()[0].specs[0].key
    bench.say(0, Measured(key, {"size": 1.0, "test_size": 2.0}))
    bench.run_to_the_end(test_loss=0.5)
    for _ in range(2):
        best = bench.history.best
        assert (list(best.curves), list(best.attributes)) == (["loss"], ["size"])
        bench.restart()
    assert bench.store.db.execute("SELECT value FROM metrics WHERE name = 'test_loss'").fetchall()


@pytest.mark.parametrize("strategy", ["ladder", "mpenas", "hotnas", "rea", "random"])
def test_starting_candidates_are_trained_fully_first_and_only_once(strategy):
    mine = {"x": 0.25, "kind": "b"}
    bench = Bench(strategy=strategy, epochs=9, budget=4, start=[mine])
    first = bench.fill()[0].specs[0]
    assert (first.config, first.to_epoch) == (mine, 9)
    bench.train(0)
    bench.end(0)
    bench.restart()
    bench.run_to_the_end()
    assert bench.attempts("key").count((first.key,)) == 1


@pytest.mark.parametrize("strategy", ["ladder", "mpenas", "hotnas", "rea", "random"])
def test_a_space_smaller_than_the_budget_ends_cleanly_with_nothing_trained_twice(strategy):
    genes = {"x": {"choices": [0.1, 0.3, 0.9]}, "kind": {"choices": ["a", "b"]}}
    bench = Bench(strategy=strategy, workers=2, epochs=9, budget=50, genes=genes)
    assert bench.run_to_the_end().state == "finished"
    assert len({key for (key,) in bench.attempts("key")}) == 6
    assert bench.budget.spent <= 6 + 1e-9
    assert bench.history.best.config["x"] == 0.3


def test_proxies_are_allowed_under_a_fifth_of_worker_time():
    pricing = EpochPricing(full_epochs=10)
    assert pricing.affordable_scores(Usage(), budget=10, ratio=PROXY_RATIO) == UNTIMED_SCORES
    usage = Usage(2, 200, scoring_seconds=10, scored=10, fastest_unit_seconds=100)
    scoring_seconds = 10 + pricing.affordable_scores(usage, budget=10, ratio=PROXY_RATIO)
    assert 0.15 < scoring_seconds / (scoring_seconds + 1000) < 0.2
