"""What traced graph features add, where a space of cells is searched as a user's own six genes."""

import math
from collections.abc import Iterator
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
from evaluators.tables import Table, read_table
from evaluators.trainer.networks.spaces import DenseCell
from evaluators.trainer.proxies.tracing import graph_features
from evo.backends import simulated
from evo.config.config import SearchConfig, parse_config
from evo.session.assembly import open_benchmark, table_scheduler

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


@cache
def opened(benchmark: Benchmark, data: Path) -> tuple[SearchConfig, list[simulated.Benchmark]]:
    search = {"metric": benchmark.metric, "direction": "maximize", "workers": WORKERS}
    evaluator = {"table": benchmark.file, "resumable": benchmark.resumable}
    config = parse_config({"search": search, "evaluator": evaluator}, data, benchmark.name)
    return config, [open_benchmark(config, table) for table in as_genes(benchmark, data)]


def log_ranks(benchmark: Benchmark, seed: int, data: Path) -> Iterator[float]:
    """Of the search's best among all the table's results: without, and with features."""
    config, tables = opened(benchmark, data)
    for table in tables:
        scheduler = table_scheduler(config.with_search(seed=seed, budget=BUDGET), table)
        simulation = simulated.Simulation(scheduler, table)
        while simulation.step():
            scheduler.take_rows()
        yield math.log(1 + (read_finals(benchmark, data) > scheduler.history.best.value).sum())


def main() -> None:
    parser = data_parser(__doc__)
    parser.add_argument("--seeds", type=seed_range, default=range(10), help="by default 0-9")
    parser.add_argument("--tables", nargs="+", default=["transnas-micro-*"], help="or nb201")
    args = parser.parse_args()
    benchmarks, by_seed = available(select(args.tables), args.data), []
    print(markdown.table(["seeds", "rank without", "rank with", "ratio"], []))
    for seed in args.seeds if benchmarks else ():
        with threadpool_limits(1):
            by_seed.append(np.mean([list(log_ranks(b, seed, args.data)) for b in benchmarks], 0))
        without, with_them = np.transpose(by_seed)
        ranks = " | ".join(f"{math.exp(logs.mean()):.1f}" for logs in (without, with_them))
        print(f"| {len(by_seed)} | {ranks} | {markdown.ratio(with_them - without)} |", flush=True)


if __name__ == "__main__":
    main()
