import math
from dataclasses import replace

import pandas as pd
import pytest

from benchmarks.peers.clock import Clock, Locator, Problem
from benchmarks.protocol import CATALOGUE, TableSearch

BENCHMARK = CATALOGUE["taskset-patch32-gru128-bs128"]
FRAME = pd.DataFrame(
    {
        "gene:rate": [0.001, 0.01, 1.0, 100.0],
        "val_loss@1": [4.0, 3.0, math.nan, 8.0],
        "val_loss@4": [2.0, 1.0, math.nan, 7.0],
        "seconds@4": [10.0, 30.0, 20.0, 20.0],
    }
)


def search(script, horizon, workers=1, resumable=True):
    """Run trials that each make the listed queries; the last is repeated for ever.

    The trace has the rows that were fully trained.
    """
    benchmark = replace(BENCHMARK, resumable=resumable, horizon=horizon)
    trials, heard = iter(script), []

    def new_trial():
        for query in next(trials, script[-1]):
            heard.append((yield query))

    run = TableSearch("scripted", benchmark, 0, workers)
    return Clock(run, Problem(benchmark, FRAME), new_trial).search(), heard


@pytest.mark.parametrize(("resumable", "cost"), [(True, 1.5), (False, 1.875)])
def test_a_promotion_pays_for_added_epochs_only_where_it_resumes(resumable, cost):
    trace, heard = search([[(1, 1), (1, 4)], [(3, 4)]], horizon=2, resumable=resumable)
    assert (trace.costs, trace.values, heard) == ([cost], [1], [3, 1])


def test_work_in_flight_counts_in_the_cost():
    trace, _ = search([[(0, 4)], [(1, 4)], [(3, 4)]], horizon=2, workers=2)
    assert (trace.costs, trace.values) == ([1.0], [0])


def test_a_repeat_is_free_but_not_answered_before_the_first_query_is():
    trace, heard = search([[(1, 4)], [(1, 4)], [(0, 4)], [(3, 4)]], horizon=3, workers=2)
    assert (trace.costs, heard[:3]) == ([1.0, 3.0, 3.0], [2, 1, 1])


def test_a_failure_pays_for_what_it_ran_and_is_no_result():
    trace, heard = search([[(2, 4)], [(0, 4)]], horizon=1)
    assert (trace.costs, trace.values, heard[0]) == ([0.75], [0], math.inf)


def test_a_peer_that_only_repeats_itself_still_ends():
    trace, _ = search([[(0, 4)]], horizon=1)
    assert trace.costs == [0.5, 1.0]


def test_a_proposal_outside_the_table_moves_to_the_nearest_untried_row():
    locator = Locator(Problem(BENCHMARK, FRAME), seed=0)
    assert [locator.row({"gene:rate": rank}) for rank in (0.9, 0.91, 0.9)] == [3, 2, 3]


def test_a_run_that_failed_with_no_time_recorded_is_charged_at_the_mean_pace():
    problem = Problem(BENCHMARK, FRAME.assign(**{"seconds@4": [10.0, 30.0, math.nan, 20.0]}))
    assert problem.time(2, 4) == 0.25


def test_a_gene_that_does_not_apply_to_a_row_is_put_in_the_middle():
    problem = Problem(BENCHMARK, FRAME.assign(**{"gene:rate": [math.nan, 2, 1, math.nan]}))
    assert [row["gene:rate"] for row in problem.rows] == [0.5, 0.75, 0.25, 0.5]
