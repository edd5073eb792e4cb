"""What traced graph features add, where a space of cells is searched as a user's own six genes."""

import math
from functools import cache
from pathlib import Path

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from benchmarks import markdown
from benchmarks.arguments import available, data_parser, seed_range
from benchmarks.catalogue import Benchmark, read_finals, select
from benchmarks.protocol import WORKERS
from evaluators.architectures import NOTATIONS
from evaluators.networks.dense import DenseCell
from evaluators.proxies.tracing import graph_features
from evaluators.tables import Table, read_table
from evo.backends.simulated import Simulation
from evo.config.config import parse_config
from evo.running.assembly import open_benchmark, table_scheduler

TABLES = ("nb201", "transnas-micro-class_*", "transnas-micro-jigsaw")
BUDGET = 15


@cache
def traced(operations: tuple[str, ...]) -> dict[str, float]:
    """One cell stands for the network, which only repeats it."""
    return graph_features(DenseCell(operations, 2, 2, stride=1), torch.zeros(1, 2, 4, 4))


def as_genes(benchmark: Benchmark, data: Path) -> tuple[Table, Table]:
    """The table with a gene for each edge in place of its notation: without, and with features."""
    columns = dict(read_table(benchmark.path(data)).columns)
    cells = [NOTATIONS[benchmark.space](arch).operations for arch in columns.pop("arch")]
    columns |= {
        f"gene:edge{n}": np.array(ops, object) for n, ops in enumerate(zip(*cells, strict=True))
    }
    names = max(map(traced, cells), key=len)
    features = {
        f"proxy:{n}": np.array([traced(cell).get(n, math.nan) for cell in cells]) for n in names
    }
    return Table(columns), Table(columns | features)


def log_ranks(benchmark: Benchmark, table: Table, seeds: range, data: Path) -> np.ndarray:
    """Of each search's best, among all the table's results."""
    search = {"metric": benchmark.metric, "direction": "maximize", "workers": WORKERS}
    evaluator = {"table": benchmark.file, "resumable": benchmark.resumable}
    config = parse_config({"search": search, "evaluator": evaluator}, data, benchmark.name)
    opened, finals, found = open_benchmark(config, table), read_finals(benchmark, data), []
    for seed in seeds:
        scheduler = table_scheduler(config.with_search(seed=seed, budget=BUDGET), opened)
        simulation = Simulation(scheduler, opened)
        while simulation.step():
            scheduler.take_rows()
        found.append(math.log(1 + (finals > scheduler.history.best.value).sum()))
    return np.array(found)


def main() -> None:
    parser = data_parser(__doc__)
    parser.add_argument("--seeds", type=seed_range, default=range(10), help="by default 0-9")
    args = parser.parse_args()
    ranks = {}
    with threadpool_limits(1):
        for benchmark in available(select(TABLES), args.data):
            tables = as_genes(benchmark, args.data)
            ranks[benchmark.name] = [log_ranks(benchmark, t, args.seeds, args.data) for t in tables]
    ranks["all"] = list(np.mean(list(ranks.values()), axis=0))
    rows = [
        [
            name,
            *(f"{math.exp(r.mean()):.1f}" for r in pair),
            markdown.ratio(list(pair[1] - pair[0])),
        ]
        for name, pair in ranks.items()
    ]
    print(markdown.table(["table", "rank without", "rank with", "ratio"], rows))


if __name__ == "__main__":
    main()
