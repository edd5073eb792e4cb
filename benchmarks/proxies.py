"""The 13 proxies on full-size NAS-Bench-201 networks, beside NAS-Bench-Suite-Zero's scores.

Prints each proxy's rank correlation with the published scores and with itself on another batch,
the time of shared and separate passes, and what each proxy adds to the default set.
"""

import ast
import json
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy.stats import spearmanr
from sklearn.ensemble import ExtraTreesRegressor

from benchmarks.arguments import data_parser
from evaluators.architectures import transnas_macro, transnas_micro
from evaluators.trainer.networks import BUILDERS
from evaluators.trainer.proxies import ALL_PROXIES, DEFAULT_PROXIES
from evaluators.trainer.proxies.scores import zero_cost_scores
from evaluators.trainer.training.hardware import keep_freed_memory

BATCH = 64
TIMED_CELLS = 12
FAILED = -1e8
KNOWN_CELLS, SPLITS = 50, 8
"""A search has trained about this many cells when it relies on proxies most."""


class Scorer:
    def __init__(self, images: Path) -> None:
        arrays = np.load(images)
        pixels = torch.from_numpy(arrays["x_train"]).permute(0, 3, 1, 2) / 255
        spread, mean = torch.std_mean(pixels, (0, 2, 3), keepdim=True)
        self.inputs = ((pixels - mean) / spread).split(BATCH)
        self.targets = torch.from_numpy(arrays["y_train"]).long().split(BATCH)

    def score(self, row: int, arch: str, draw: int, names: Sequence[str]) -> dict[str, float]:
        """The scores and their CPU `seconds`. Each draw has its own batch and initial weights."""
        torch.manual_seed(2 * row + draw)
        model = BUILDERS["nb201"](arch, 3, 10).to(memory_format=torch.channels_last)
        started = time.process_time()
        scores = zero_cost_scores(
            model, self.inputs[draw], self.targets[draw], names=names, seed=2 * row + draw
        )
        return scores | {"seconds": time.process_time() - started}

    def frame(self, cells: pd.DataFrame, draw: int, names: Sequence[str]) -> pd.DataFrame:
        rows = [self.score(row, arch, draw, names) for row, arch in cells["arch"].items()]
        return pd.DataFrame(rows, cells.index)


def read_table(file: Path) -> pd.DataFrame:
    return pd.read_csv(file).rename(columns=lambda name: name.removeprefix("proxy:"))


def read_nb201(data: Path, data_set: str) -> pd.DataFrame:
    table = read_table(data / "tables" / f"nb201-{data_set}-13proxies.csv.gz")
    return table.rename(columns={"val_acc@200": "accuracy"})


def agreement(scorer: Scorer, cells: pd.DataFrame) -> pd.DataFrame:
    names = list(ALL_PROXIES)
    ours, again = (scorer.frame(cells, draw, names)[names] for draw in (0, 1))
    return pd.DataFrame(
        {
            "with published": ours.corrwith(cells[names], method="spearman"),
            "with itself": ours.corrwith(again, method="spearman"),
        }
    )


def sharing(scorer: Scorer, cells: pd.DataFrame) -> pd.Series:
    """Prints the comparison, and returns each proxy's seconds alone."""
    shared, alone = [], []
    for row, arch in cells["arch"].items():  # side by side, so that both see the same load
        shared.append(scorer.score(row, arch, 0, ALL_PROXIES))
        alone.append({name: scorer.score(row, arch, 0, [name]) for name in ALL_PROXIES})
    seconds = pd.DataFrame([{name: s["seconds"] for name, s in cell.items()} for cell in alone])
    together, apart = np.mean([cell["seconds"] for cell in shared]), seconds.mean().sum()
    difference = max(
        abs(one[name] - other[name][name]) / (abs(one[name]) or 1)
        for one, other in zip(shared, alone, strict=True)
        for name in one.keys() & ALL_PROXIES
    )
    print(
        f"All 13 take {together:.2f} s a cell shared and {apart:.2f} s separately: "
        f"{apart / together:.2f} times. Largest relative difference: {difference:.0e}.\n"
    )
    return seconds.mean()


def read_transnas(data: Path, space: str, task: str) -> pd.DataFrame:
    """Suite-Zero's earlier runs, which lack synflow and zen; the table has those."""
    notation = {"macro": transnas_macro, "micro": transnas_micro}[space]
    file = data / "formats" / f"zc_transbench101_{space}.early_subset.json"
    rows = {
        str(notation.from_naslib(ast.literal_eval(key))): {"accuracy": row["val_accuracy"]}
        | {name: row[name]["score"] for name in ALL_PROXIES if name in row}
        for key, row in json.loads(file.read_bytes())[task].items()
    }
    table = read_table(data / "tables" / f"transnas-{space}-{task}.csv.gz").set_index("arch")
    return pd.DataFrame(rows).T.replace(FAILED, np.nan).join(table[["synflow", "zen"]])


def worth(table: pd.DataFrame, names: Sequence[str]) -> dict[str, float]:
    """Rank correlation with accuracy: of the mean rank, and of trees fitted to a few networks."""
    features = table[list(names)].rank(na_option="top").to_numpy()
    accuracy = table["accuracy"].rank().to_numpy()
    learnt = []
    for split in range(SPLITS):
        order = np.random.default_rng(split).permutation(len(table))
        known, unknown = order[:KNOWN_CELLS], order[KNOWN_CELLS:2000]
        model = ExtraTreesRegressor(30, min_samples_leaf=2, random_state=split)
        model.fit(features[known], accuracy[known])
        learnt.append(spearmanr(model.predict(features[unknown]), accuracy[unknown]).statistic)
    return {"vote": spearmanr(features.mean(1), accuracy).statistic, "learnt": np.mean(learnt)}


def worth_of_sets(scorer: Scorer, cells: pd.DataFrame, data: Path) -> pd.DataFrame:
    sets = {"default": list(DEFAULT_PROXIES), "all 13": list(ALL_PROXIES)}
    for name in ALL_PROXIES:
        toggled = [other for other in ALL_PROXIES if (other in DEFAULT_PROXIES) != (other == name)]
        sets[f"{'without' if name in DEFAULT_PROXIES else 'with'} {name}"] = toggled
    tables = [read_nb201(data, name) for name in ("cifar10", "imagenet16")] + [
        read_transnas(data, space, task)
        for space in ("macro", "micro")
        for task in ("class_object", "class_scene")
    ]
    seconds = pd.DataFrame(
        {label: scorer.score(row, arch, 0, names)["seconds"] for label, names in sets.items()}
        for row, arch in cells["arch"].items()
    )
    worths = {
        label: pd.DataFrame(worth(table, names) for table in tables).mean()
        for label, names in sets.items()
    }
    return pd.DataFrame(worths).T.assign(seconds=seconds.mean())


def main() -> None:
    parser = data_parser(__doc__)
    parser.add_argument("--cells", type=int, default=50)
    args = parser.parse_args()
    images = args.data / "images" / "cifar10-4000.npz"
    if not images.is_file():
        print(f"Skipped: the CIFAR-10 sample {images} is absent.")
        return
    torch.set_num_threads(1)
    keep_freed_memory()
    scorer = Scorer(images)
    cells = read_nb201(args.data, "cifar10").sample(args.cells, random_state=0)
    table = agreement(scorer, cells)  # first, so that the timings find the heap grown
    table["seconds alone"] = sharing(scorer, cells[:TIMED_CELLS])
    print(table.round(2).to_string(), end="\n\n")
    print(worth_of_sets(scorer, cells[:TIMED_CELLS], args.data).round(3).to_string())


if __name__ == "__main__":
    main()
