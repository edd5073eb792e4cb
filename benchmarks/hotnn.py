"""HOTNN's two forms: their speed, their agreement, and how well they predict held-out results."""

import argparse
import json
import random
import time
from pathlib import Path

import numpy as np

from benchmarks import markdown
from benchmarks.arguments import available
from benchmarks.cache import RESULTS, ROOT, source_digest
from benchmarks.catalogue import Benchmark, read_finals, read_frame, select
from evo.spaces import Config, DistanceSettings, Space, SpaceSettings, build_space
from evo.spaces.builtin.nas_bench import Nb201
from fidelity.distance_regression import DistanceRegression
from fidelity.scores import normal_scores, rank_correlation

FORMS = ("separable", "full")
SAMPLE, TRAINING, SPLITS = 200, 50, 20
DARTS_SAMPLE = 30
TABLES = [
    *select(["nb201", "transnas-*-class_object", "transnas-*-autoencoder"]),
    Benchmark("nb101-20001cells", "nb101-20001cells.csv.gz", "nb101", "nb101", "val_acc"),
]


def space_of(name: str | None) -> Space:
    return build_space(SpaceSettings(name=name))


def distinct_cells(count: int) -> list[Config]:
    """Random NAS-Bench-201 cells that the full form tells apart, so that its cache merges none."""
    family = Nb201()
    cells = {}
    for cell in family.architectures():
        (graph,) = family.chain(cell)
        cells[tuple(sorted(zip(graph.operations, graph.positions, strict=True)))] = cell
    return [{"arch": str(cell)} for cell in random.Random(0).sample(list(cells.values()), count)]


def matrix_seconds(cells: list[Config], form: str) -> float:
    """CPU time for all pairs in a new space: parsing, graphs and features count; imports do not."""
    settings = DistanceSettings(form=form)
    other = space_of("nb101")
    pair = [other.sample(random.Random(seed)) for seed in range(2)]
    other.graph_distances(pair, pair, settings)
    started = time.process_time()
    space_of("nb201").graph_distances(cells, cells, settings)
    return time.process_time() - started


def speed(count: int) -> str:
    version = source_digest((ROOT / "fidelity" / "hotnn").glob("*.py"))
    path = RESULTS / "hotnn" / f"speed-{count}-{version}.json"
    if not path.exists():
        cells = distinct_cells(count)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({form: matrix_seconds(cells, form) for form in FORMS}))
    separable, full = map(json.loads(path.read_text()).get, FORMS)
    row = [f"{count} × {count}", f"{separable:.3f}", f"{full:.1f}", f"{full / separable:.0f}"]
    return markdown.table(["distinct cells", "separable, CPU s", "full, CPU s", "ratio"], [row])


def distances(space: Space, configs: list[Config]) -> list[np.ndarray]:
    """Separable, full and Hamming."""
    genomes = np.array([space.genome(config) for config in configs], dtype=object)
    hamming = (genomes[:, None] != genomes[None]).sum(axis=2)
    forms = [space.graph_distances(configs, configs, DistanceSettings(form=f)) for f in FORMS]
    return [*forms, hamming]


def agreement(separable: np.ndarray, full: np.ndarray) -> str:
    pairs = np.triu_indices(len(full), 1)
    return f"{rank_correlation(separable[pairs], full[pairs]):.2f}"


def held_out(matrix: np.ndarray, finals: np.ndarray) -> str:
    """Spearman's correlation of a GP's predictions with unseen results: mean and SD over splits."""
    correlations = []
    for seed in range(SPLITS):
        seen, unseen = np.split(np.random.default_rng(seed).permutation(len(finals)), [TRAINING])
        model = DistanceRegression(matrix[np.ix_(seen, seen)], normal_scores(finals[seen]))
        predicted, _ = model.predict(matrix[np.ix_(unseen, seen)])
        correlations.append(rank_correlation(predicted, finals[unseen]))
    return f"{np.mean(correlations):.2f} ± {np.std(correlations):.2f}"


def prediction(data: Path) -> str:
    rows = []
    for table in available(TABLES, data):
        finals = read_finals(table, data)
        picks = np.random.default_rng(0).choice(np.flatnonzero(np.isfinite(finals)), SAMPLE, False)
        configs = [{"arch": arch} for arch in read_frame(table, data)["arch"].iloc[picks]]
        matrices = distances(space_of(table.space), configs)
        scores = [held_out(matrix, finals[picks]) for matrix in matrices]
        rows.append([table.name, *scores, agreement(*matrices[:2])])
    darts, rng = space_of("darts"), random.Random(0)
    separable, full, _ = distances(darts, [darts.sample(rng) for _ in range(DARTS_SAMPLE)])
    rows.append(["darts (no table)", "–", "–", "–", agreement(separable, full)])
    return markdown.table(["table", *FORMS, "Hamming", "separable with full"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, default=Path("../shared"), help="the folder that holds tables/")
    add("--cells", type=int, default=1000, help="the side of the timed matrix")
    arguments = parser.parse_args()
    print(speed(arguments.cells), end="\n\n", flush=True)
    print(prediction(arguments.data))


if __name__ == "__main__":
    main()
