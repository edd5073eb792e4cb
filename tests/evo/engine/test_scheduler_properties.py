"""Drive every strategy through results, failures, reordering and restarts."""

import json

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from scheduler_bench import Bench, loss

from evo.core.messages import Cause, Converged, Scored
from evo.strategies import STRATEGIES

MISHAPS = [Cause.ERROR, Cause.DIED, Cause.TIMEOUT, Cause.MEMORY, Cause.LOST, Cause.STOPPED]


class Search(RuleBasedStateMachine):
    def __init__(self, strategy):
        super().__init__()
        self.strategy = strategy

    @initialize(
        workers=st.integers(1, 4),
        epochs=st.sampled_from([1, 4, 9]),
        budget=st.sampled_from([2, 5, 9]),
        proxies=st.booleans(),
        saves=st.booleans(),
    )
    def begin(self, workers, epochs, budget, proxies, saves):
        self.bench = Bench(
            workers, proxies, strategy=self.strategy, epochs=epochs, budget=budget, max_failures=999
        )
        self.epochs, self.budget, self.saves = epochs, budget, saves
        self.results = {}
        self.bench.fill(finish_fits=False)

    def _some_worker(self, pick):
        return sorted(self.bench.running)[pick % len(self.bench.running)]

    def _sql(self, query):
        return self.bench.store.db.execute(query).fetchall()

    @precondition(lambda self: self.bench.running)
    @rule(pick=st.integers(0, 3), converges=st.sampled_from([False] * 5 + [True]))
    def a_job_succeeds(self, pick, converges):
        worker = self._some_worker(pick)
        assignment = self.bench.running[worker]
        if assignment.scoring:
            for spec in assignment.specs:
                self.bench.say(worker, Scored(spec.key, {"p": -loss(spec.config, 1)}))
        else:
            self.bench.train(worker, save=self.saves)
            if converges:
                self.bench.say(worker, Converged())
        self.bench.end(worker)
        self.bench.fill(finish_fits=False)

    @precondition(lambda self: self.bench.running)
    @rule(pick=st.integers(0, 3), epochs=st.integers(0, 9), cause=st.sampled_from(MISHAPS))
    def a_job_goes_wrong(self, pick, epochs, cause):
        worker = self._some_worker(pick)
        spec = self.bench.running[worker].specs[0]
        if spec.from_epoch < epochs <= spec.to_epoch:
            self.bench.train(worker, until=epochs, save=self.saves)
        self.bench.end(worker, cause)
        self.bench.fill(finish_fits=False)

    @precondition(lambda self: self.bench.fits)
    @rule()
    def a_fit_arrives(self):
        self.bench.finish_fit()
        self.bench.fill(finish_fits=False)

    # Resuming a search that has failed withdraws its failures, which is tested elsewhere.
    @precondition(lambda self: not getattr(self.bench.scheduler.ending(), "blames_jobs", False))
    @rule()
    def the_search_is_killed_and_resumed(self):
        remaining, history = self.bench.budget.remaining, self.bench.history
        self.bench.restart()
        assert self.bench.budget.remaining == pytest.approx(remaining)
        assert repr(self.bench.history.candidates) == repr(history.candidates)
        self.bench.fill(finish_fits=False)

    @rule()
    def time_passes(self):
        self.bench.now += 1

    @invariant()
    def no_job_is_lost_or_doubled(self):
        ended = self._sql(
            "SELECT job, status, value FROM attempts WHERE status IN ('done','failed')"
        )
        results = {job: outcome for job, *outcome in ended}
        assert len(results) == len(ended)
        assert results.items() >= self.results.items()
        self.results = results
        jobs = [job for (job,) in self._sql("SELECT id FROM jobs")]
        assert jobs == list(range(1, self.bench.scheduler.jobs + 1))
        batches = self._sql("SELECT id, coalesce(batch, json_array(candidate)) FROM jobs")
        awaited = [id_ for job, batch in batches if job not in results for id_ in json.loads(batch)]
        assert sorted(awaited) == sorted(self.bench.history.in_flight)
        running = self._sql("SELECT job, attempt FROM attempts WHERE status = 'running'")
        assert running == sorted((a.job, a.attempt) for a in self.bench.running.values())

    @invariant()
    def cost_is_counted_once(self):
        jobs = self._sql(
            """SELECT total(cost), max(attempts.to_epoch) - jobs.from_epoch,
                jobs.to_epoch - jobs.from_epoch, max(status = 'failed')
            FROM attempts JOIN jobs ON id = job WHERE status != 'running' GROUP BY job"""
        )
        for cost, reached, planned, failed in jobs:
            most = planned if failed else reached  # a failure also pays for its time
            assert reached - 1e-9 <= cost * self.epochs <= most + 1e-9
        assert self.bench.budget.spent == pytest.approx(sum(cost for cost, *_ in jobs))

    @invariant()
    def rungs_only_rise(self):
        assert not self._sql(
            """SELECT * FROM jobs AS early JOIN jobs AS late USING (candidate)
            WHERE early.id < late.id AND early.to_epoch >= late.to_epoch"""
        )

    @invariant()
    def the_budget_holds(self):
        assert self.bench.budget.remaining > -1

    @invariant()
    def the_search_is_busy_or_over(self):
        assert self.bench.running or self.bench.fits or self.bench.scheduler.ending()


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_invariants_hold_through_any_course_of_events(strategy):
    quick = settings(
        phases=[Phase.generate],  # shrinking a failure would take minutes
        max_examples=25,
        stateful_step_count=50,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: Search(strategy), settings=quick)
