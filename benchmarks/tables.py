"""How tables and imports scale: python -m benchmarks.tables [open] [import] [decide]

The tables hold random figures, and the large sources hold the real samples' under other
architectures' names. They show time and memory, and nothing about search quality. Each measurement
has a fresh process.
"""

import argparse
import bz2
import itertools
import json
import multiprocessing
import pickle
import random
import statistics
import struct
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from evaluators.architectures import nb101, nb201
from evaluators.tables import Lookup, Table, read_table
from evaluators.tables.formats import write_table
from evaluators.tables.importers import Selection, Source, convert, tfrecord
from evaluators.tables.importers.pickles import load_pickle
from evo.backends.simulated import Simulation
from evo.config.config import parse_config
from evo.session.assembly import open_benchmark, table_scheduler

NB101_CELLS = 423_624
REPEATS = 3
STRATEGIES = ("ladder", "rea")


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def timed(function: Callable[..., Any], *arguments: Any) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds, and the process's peak megabytes (Linux)."""
    wall, cpu = time.perf_counter(), time.process_time()
    function(*arguments)
    peak = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    return time.perf_counter() - wall, time.process_time() - cpu, int(peak) * 1024 / 1e6


def nb201_cells() -> list[str]:
    return [str(nb201.Cell(ops)) for ops in itertools.product(nb201.OPERATIONS, repeat=6)]


def nb101_cells(count: int) -> list[str]:
    """Distinct notations with seven nodes and nine edges. Some are the same network."""
    nodes = [(nb101.INPUT,), *[nb101.OPERATIONS] * 5, (nb101.OUTPUT,)]
    labellings = list(itertools.product(*nodes))
    pairs = itertools.combinations(range(nb101.MAX_NODES), 2)
    wirings = [
        edges
        for edges in itertools.combinations(pairs, nb101.MAX_EDGES)
        if len({source for source, _ in edges}) == len({target for _, target in edges}) == 6
    ]
    cells = random.Random(0).sample(list(itertools.product(labellings, wirings)), count)
    return [str(nb101.Cell(*cell)) for cell in cells]


def open_for_search(path: Path) -> None:
    Lookup(read_table(path), "val_acc", resumable=True).digest  # noqa: B018


def open_with_pandas(path: Path) -> None:
    import pandas as pd

    (pd.read_parquet if path.suffix == ".parquet" else pd.read_csv)(path)


def opening(folder: Path, args: argparse.Namespace) -> Iterator[str]:
    cells = {"arch": np.array(nb201_cells(), dtype=object)}
    rng = np.random.default_rng(0)
    for metric in ("val_acc", "val_loss", "train_acc", "train_loss"):
        cells |= {f"{metric}@{e}": rng.uniform(0, 100, 15_625).round(5) for e in range(1, 201)}
    yield "| 15,625 × 200 × 4 | reader | wall s | CPU s | peak MB |\n|---|---|---|---|---|"
    for path in (folder / "curves.parquet", folder / "curves.csv"):
        write_table(Table(cells), path)
        for name, reader in (("evoladder", open_for_search), ("pandas", open_with_pandas)):
            runs = [in_fresh_process(timed, reader, path) for _ in range(REPEATS)]
            wall, cpu, peak = map(statistics.median, zip(*runs, strict=True))
            yield f"| {path.suffix} | {name} | {wall:.2f} | {cpu:.2f} | {peak:.0f} |"


def enlarge_nats(samples: Path, times: int, out: Path) -> None:
    files = sorted((samples / "NATS-tss-v1_0-3ffb9-simple").glob("0*.pbz2"))
    originals = [load_pickle(bz2.BZ2File(file)) for file in files]
    out.mkdir()
    for index, arch in enumerate(nb201_cells()[: times * len(originals)]):
        records = originals[index % len(originals)]
        renamed = {schedule: record | {"arch_str": arch} for schedule, record in records.items()}
        (out / f"{index:06}.pickle.pbz2").write_bytes(bz2.compress(pickle.dumps(renamed)))


def enlarge_nb101(samples: Path, times: int, out: Path) -> None:
    by_cell: dict[str, list[Any]] = {}
    with (samples / "ecnas_energy_4V9E.tfrecord").open("rb") as file:
        for record in map(json.loads, tfrecord.payloads(file)):
            by_cell.setdefault(record[0], []).append(record)
    cells = nb101_cells(min(times * len(by_cell), NB101_CELLS))
    with out.open("wb") as file:
        for arch, records in zip(cells, itertools.cycle(by_cell.values())):
            cell = arch.replace("+", ",").split(":")
            for name, epochs, _, _, metrics in records:
                payload = json.dumps([name, epochs, *cell, metrics]).encode()
                for part in (struct.pack("<Q", len(payload)), payload):
                    file.write(part + struct.pack("<I", tfrecord.checksum(part)))


def import_file(format_name: str, source: Path, out: Path) -> None:
    write_table(convert(format_name, Source(source), Selection()).table, out)


def importing(folder: Path, args: argparse.Namespace) -> Iterator[str]:
    if not (samples := args.data / "formats").is_dir():
        yield f"Skipped imports: the official files' samples are not in {samples}."
        return
    yield "| format | × sample | rows | source MB | table MB | CPU s | peak MB |"
    yield "|---|---|---|---|---|---|---|"
    plans = [("nats", enlarge_nats, args.nats), ("nb101", enlarge_nb101, args.nb101)]
    for name, enlarge, factors in plans:
        for times in factors:
            source, out = folder / f"{name}-{times}", folder / "imported.parquet"
            enlarge(samples, times, source)
            _, cpu, peak = in_fresh_process(timed, import_file, name, source, out)
            sizes = f"{Source(source).size() / 1e6:,.1f} | {out.stat().st_size / 1e6:.1f}"
            rows = len(read_table(out))
            yield f"| {name} | {times:,} | {rows:,} | {sizes} | {cpu:.1f} | {peak:.0f} |"


def decide(path: Path) -> list[str]:
    """CPU time for opening the table, and then for each training job that a search starts."""
    search = {"metric": "val_acc", "direction": "maximize", "budget": 40}
    evaluator = {"table": path.name, "resumable": False}
    data = {"search": search, "space": {"name": "nb101"}, "evaluator": evaluator}
    config = parse_config(data, path.parent, "the benchmark")
    started = time.process_time()
    benchmark = open_benchmark(config)
    figures = [f"{time.process_time() - started:.1f}"]
    for strategy in STRATEGIES:
        pace = []
        for seed in range(REPEATS):  # the median leaves out what only the first search loads
            started = time.process_time()
            scheduler = table_scheduler(config.with_search(strategy=strategy, seed=seed), benchmark)
            jobs = len(Simulation(scheduler, benchmark).run())
            pace.append(1000 * (time.process_time() - started) / jobs)
        figures.append(f"{statistics.median(pace):.2f} (first search {pace[0]:.2f})")
    return figures


def deciding(folder: Path, args: argparse.Namespace) -> Iterator[str]:
    yield f"| rows | opening, CPU s | {' | '.join(f'{s}, CPU ms a job' for s in STRATEGIES)} |"
    yield "|---" * (2 + len(STRATEGIES)) + "|"
    archs = np.array(nb101_cells(NB101_CELLS), dtype=object)
    rng = np.random.default_rng(0)
    for rows in (4_000, 40_000, NB101_CELLS):
        cells = {f"val_acc@{epoch}": rng.uniform(0, 100, rows) for epoch in (4, 12, 36, 108)}
        write_table(Table({"arch": archs[:rows]} | cells), path := folder / "nb101.parquet")
        yield f"| {rows:,} | {' | '.join(in_fresh_process(decide, path))} |"


PARTS = {"open": opening, "import": importing, "decide": deciding}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--data", type=Path, default=Path("../shared"))
    for name in ("nats", "nb101"):
        parser.add_argument(
            f"--{name}", type=int, nargs="*", default=[1, 10, 100], help="multiples of the sample"
        )
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)!r}")
    for part in args.parts:
        with tempfile.TemporaryDirectory() as folder:
            for line in PARTS[part](Path(folder), args):
                print(line, flush=True)
        print()


if __name__ == "__main__":
    main()
