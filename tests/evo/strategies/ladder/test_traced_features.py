"""Scores named `graph:...` say which candidates are alike, and never which is better."""

import numpy as np

from evaluators.tables import Table
from evo.backends.simulated import Simulation
from evo.config.config import parse_config
from evo.session.assembly import open_benchmark, table_scheduler

RNG = np.random.default_rng(0)
GENES = RNG.permutation(400)
DEPTHS = RNG.uniform(0, 1, 400)


def searched(tmp_path, seed, graphs):
    """The gene and the proxy say nothing. The middle of a traced feature is best."""
    columns = {
        "gene:name": GENES.astype(object),
        "score@1": -((DEPTHS - 0.5) ** 2),
        "proxy:noise": np.sin(GENES * 1000.0),
        **({"proxy:graph:depth": DEPTHS} if graphs else {}),
    }
    tables = {
        "search": {"metric": "score", "direction": "maximize", "budget": 30, "seed": seed},
        "evaluator": {"table": "made up"},
    }
    config = parse_config(tables, tmp_path, "the test")
    table = open_benchmark(config, Table(columns))
    simulation = Simulation(table_scheduler(config, table), table)
    while simulation.step():
        simulation.scheduler.take_rows()
    trained = [a.row.value for a in simulation.scheduler.history.attempts if a.row.value]
    return np.mean(trained[-12:])


def test_ladder_learns_from_them_where_more_is_not_better(tmp_path):
    without, with_them = (
        np.mean([searched(tmp_path, seed, graphs) for seed in range(2)]) for graphs in (False, True)
    )
    assert without < 2 * with_them < 0
